"""Figures of training: the paper's Figures 1 to 3, for one run or for several seeds."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import EngFormatter

from vae_mdp.report.canvas import CONTROLLER, MUTED, TEACHER, Canvas, panels, plain

Training = Mapping[str, Any]  # The content of training.json.

_CURVES = {
    "distortion": "Distortion",
    "rate": "Rate",
    "elbo": "ELBO",
    "transition_loss": "Transition loss $L_P$",
    "reward_loss": "Reward loss $L_R$",
    "return": "Return",
}
_BANDS = 200  # With more rows than pixels, even the most visited state could go undrawn.


def curves(runs: Sequence[Training]) -> Canvas:
    """The median over runs that share a config, with their interquartile range."""
    figure, axes = panels(3, 2, height=2.5, sharex=True)
    steps = [entry["step"] for entry in runs[0]["history"]]
    for axis, (key, title) in zip(axes, _CURVES.items(), strict=True):
        series = [[entry[key] for entry in run["history"]] for run in runs]
        low, middle, high = np.percentile(series, [25, 50, 75], axis=0)
        axis.plot(steps, middle, ".-", color=CONTROLLER, label="controller")
        axis.fill_between(steps, low, high, color=CONTROLLER, alpha=0.25, linewidth=0)
        axis.set_title(title)
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    teacher = np.median([np.mean(run["returns"]["teacher"]) for run in runs])
    axes[-1].axhline(teacher, color=TEACHER, linestyle="--", label="teacher")
    axes[-1].legend(frameon=False)
    figure.supxlabel("Gradient updates", fontsize="medium")
    return figure


def state_use(run: Training, title: str = "") -> Canvas:
    """The visits in each validation. Where states are many, neighbours share a band and add up."""
    figure, axes = panels(1)
    axis, history = axes[0], run["history"]
    codes = np.unique(np.concatenate([entry["codes"] for entry in history]))
    per_band = -(-len(codes) // _BANDS)
    edges = [*range(0, len(codes), per_band), len(codes)]
    shares = np.zeros((len(edges) - 1, len(history)))
    for column, entry in enumerate(history):
        visits = np.array(entry["visits"])
        bands = np.searchsorted(codes, entry["codes"]) // per_band
        np.add.at(shares[:, column], bands, visits / visits.sum())
    steps = [0, *(entry["step"] for entry in history)]
    mesh = axis.pcolormesh(steps, edges, shares, cmap="Blues", norm=LogNorm(1e-4, 1))
    used = f"{history[-1]['latent_states_used']:,} states in the last validation"
    axis.set(title=plain(f"{title}\n{used}".strip()), xlabel="Gradient updates")
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axis.set_ylabel("Latent states, in order of code")
    figure.colorbar(mesh, ax=axes, label="Share of steps")
    return figure


def replay_histograms(runs: Mapping[str, Training]) -> Canvas:
    """The paper's histogram of sampled codes, one column per named run.

    The upper row is the batch as it was drawn, which the paper plots. The lower one undoes the
    priorities, and so shows what the encoder does with the teacher's own transitions.
    """
    figure, axes = panels(len(runs), 2, height=2.4, sharex=True, sharey=True)
    cells = itertools.product(("as_drawn", "corrected"), runs.items())
    for axis, (kind, (name, run)) in zip(axes, cells, strict=True):
        shares = np.array([entry["histograms"][kind] for entry in run["history"]]).T
        steps = [0, *(entry["step"] for entry in run["history"])]
        mesh = axis.pcolormesh(
            steps, range(len(shares) + 1), shares, cmap="Blues", norm=LogNorm(1e-3, 1)
        )
        axis.set_title(plain(f"{name}, {kind.replace('_', ' ')}"), fontsize="medium")
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("Gradient updates", fontsize="medium")
    figure.supylabel("Sampled code, in 32 ranges", fontsize="medium")
    figure.colorbar(mesh, ax=axes, label="Share of the batch")
    return figure


def returns(training: Training) -> Canvas:
    """The held-out returns of teacher and controller, as histograms and seed by seed."""
    figure, (spread, paired) = panels(2)
    controller, teacher = (np.array(training["returns"][key]) for key in ("controller", "teacher"))
    bins = np.histogram_bin_edges([controller, teacher], 30)
    for name, found, colour in (
        ("teacher", teacher, TEACHER),
        ("controller", controller, CONTROLLER),
    ):
        spread.hist(found, bins, color=colour, alpha=0.6, label=f"{name}, mean {found.mean():.1f}")
    spread.set(xlabel="Return", ylabel="Episodes")
    spread.legend(frameon=False)
    paired.scatter(teacher, controller, 14, color=CONTROLLER, alpha=0.5, linewidths=0)
    paired.axline((teacher[0], teacher[0]), slope=1, color=MUTED, linewidth=1)
    paired.set(xlabel="Teacher's return", ylabel="Controller's return, same seed")
    return figure
