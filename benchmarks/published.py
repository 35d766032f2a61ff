"""The published returns on the continuous tasks, and ours at the same numbers of updates.

The values are read from the figure of Delgrange, Nowé and Pérez, "Wasserstein Auto-encoded MDPs"
(ICLR 2023), which plots the VAE-MDP's returns.
"""

from typing import NamedTuple

import numpy as np
from matplotlib.ticker import EngFormatter

from benchmarks.harness import Row
from vae_mdp.report.canvas import ALERT, CONTROLLER, Canvas, panels


class Span(NamedTuple):
    """The published median return between two numbers of updates."""

    first: int
    last: int
    median: float


RETURNS = {
    "pendulum": [
        Span(50_000, 50_000, -765),
        Span(100_000, 100_000, -595),
        Span(150_000, 150_000, -306),
        Span(200_000, 200_000, -188),
        Span(310_000, 400_000, -158),
    ],
    "lunarlander": [
        Span(10_000, 100_000, -64),
        Span(110_000, 500_000, 16),
        Span(510_000, 900_000, 64),
        Span(910_000, 1_000_000, 117),
    ],
}
_PUBLISHED_INTERVAL = 10_000


def _curve(run: Row) -> tuple[list[int], list[float]]:
    history = run["history"]
    return [entry["step"] for entry in history], [entry["return"] for entry in history]


def median_return(run: Row, span: Span) -> float:
    """A run's median over a span, interpolated at the published curve's own steps."""
    steps = range(span.first, span.last + 1, _PUBLISHED_INTERVAL)
    return float(np.median(np.interp(steps, *_curve(run))))


def comparison(seeds: dict[str, list[Row]]) -> list[dict[str, str]]:
    """One row per published span, for the tasks that have runs."""
    rows = []
    for task, spans in RETURNS.items():
        for span in spans if seeds[task] else ():
            ours = [median_return(run, span) for run in seeds[task]]
            rows.append(
                {
                    "Task": task,
                    "Updates": " to ".join(f"{end:,}" for end in sorted({span.first, span.last})),
                    "Published": f"{span.median:.0f}",
                    "Ours": f"{np.median(ours):.0f}",
                    "By seed": ", ".join(f"{found:.0f}" for found in ours),
                }
            )
    return rows


def overlay(seeds: dict[str, list[Row]]) -> Canvas:
    """Each seed's returns, drawn over the published ones."""
    figure, axes = panels(len(RETURNS))
    for axis, (task, spans) in zip(axes, RETURNS.items(), strict=True):
        steps = [end for span in spans for end in (span.first, span.last)]
        medians = np.repeat([span.median for span in spans], 2)
        axis.plot(steps, medians, "o--", color=ALERT, label="published median")
        for index, run in enumerate(seeds[task]):
            label = None if index else "ours, one line per seed"
            axis.plot(*_curve(run), color=CONTROLLER, alpha=0.7, label=label)
        axis.set(title=task, xlabel="Gradient updates", ylabel="Return")
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes[0].legend(frameon=False)
    return figure
