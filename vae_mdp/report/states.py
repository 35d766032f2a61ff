"""Figures and a table that explain the latent states."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import FancyArrowPatch

from vae_mdp.latent import values
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.models import LatentModels
from vae_mdp.latent.samples import Samples
from vae_mdp.report.canvas import CONTROLLER, MUTED, Canvas, panels, plain
from vae_mdp.report.limits import affordable_steps

MAIN_STATES = 16
LEAST_EDGE = 0.1

# The palette without its two greys, which stand for all the other states.
_COLOURS = np.delete(np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2])), [7, 17], axis=0)
_OTHER = (0.82, 0.82, 0.82, 1.0)
_ARROW: dict[str, Any] = {
    "connectionstyle": "arc3,rad=0.15",
    "arrowstyle": "-|>",
    "mutation_scale": 13,
    "shrinkA": 17,
    "shrinkB": 17,
    "color": MUTED,
}


def main_states(abstraction: LatentModels) -> np.ndarray:
    """The most visited states of the counted model."""
    return np.argsort(-abstraction.regions.visits, kind="stable")[:MAIN_STATES]


def state_space(abstraction: LatentModels, samples: Samples) -> Canvas:
    """Held-out observations, coloured by latent state and by action."""
    signature = abstraction.count.signature
    figure, (by_state, by_action) = panels(2, height=4, sharex=True, sharey=True)
    across, up = _telling_columns(samples)
    points = samples.observations[:, across], samples.observations[:, up]
    colours = np.tile(_OTHER, (len(samples.codes), 1))
    for colour, code in zip(
        _COLOURS, abstraction.count.codes[main_states(abstraction)], strict=False
    ):
        colours[samples.codes == code] = colour
    by_state.scatter(*points, 7, colours, linewidths=0)
    if signature.actions.discrete:
        for index, action in enumerate(np.unique(samples.actions)[: len(_COLOURS)]):
            x, y = (part[samples.actions[:, 0] == action] for part in points)
            by_action.scatter(x, y, 7, color=_COLOURS[index], linewidths=0, label=f"{action:g}")
        by_action.legend(title="action", markerscale=2, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        dots = by_action.scatter(*points, 7, samples.actions[:, 0], cmap="coolwarm", linewidths=0)
        figure.colorbar(dots, label="action[0]")
    names = [plain(name) for name in signature.column_names]
    by_state.set(title="By latent state", xlabel=names[across], ylabel=names[up])
    by_action.set(title="By action", xlabel=names[across])
    return figure


def graph(abstraction: LatentModels) -> Canvas:
    """The main states of the counted chain on a ring. It needs no Graphviz."""
    figure, (axis,) = panels(1, height=5.2)
    main = main_states(abstraction)
    edges = abstraction.count.chain[main][:, main].toarray()
    angles = np.pi / 2 - 2 * np.pi * np.argsort(_tour(edges)) / len(main)
    places = np.column_stack([1.7 * np.cos(angles), np.sin(angles)])
    # As shares of the exits: a state that mostly stays put would otherwise show no way out.
    edges = np.where(np.eye(len(main)), edges, edges / (1 - edges.diagonal()).clip(1e-12)[:, None])
    for source, target in np.argwhere(edges >= LEAST_EDGE):
        chance = edges[source, target]
        if source == target:
            axis.text(
                *places[source] * [1.2, 1.26],
                f"stays {chance:.0%}",
                ha="center",
                va="center",
                size=8,
            )
        else:
            ends = places[source], places[target]
            axis.add_patch(FancyArrowPatch(*ends, linewidth=0.3 + 3 * chance, **_ARROW))
    axis.scatter(*places.T, 950, "white", edgecolors=_COLOURS[: len(main)], linewidths=4, zorder=2)
    for place, code in zip(places, abstraction.count.codes[main], strict=True):
        axis.text(*place, str(code), ha="center", va="center", size=8)
    axis.set(xlim=(-2.3, 2.3), ylim=(-1.4, 1.4))
    axis.set_axis_off()
    return figure


def predictions(samples: Samples) -> Canvas:
    """Latent values against the returns that really followed."""
    figure, (paired, errors) = panels(2)
    paired.scatter(
        samples.predicted, samples.observed, 6, color=CONTROLLER, alpha=0.25, linewidths=0
    )
    paired.axline((samples.observed[0], samples.observed[0]), slope=1, color=MUTED, linewidth=1)
    paired.set(xlabel="Latent value", ylabel="Observed discounted return")
    errors.hist((samples.observed - samples.predicted).round(6), 41, color=CONTROLLER)
    errors.set(xlabel="Observed minus predicted", ylabel="Steps")
    return figure


def table(abstraction: LatentModels, coding: Coding) -> list[dict[str, Any]]:
    """One row for each main state: its labels, its mean observation, its action and its value."""
    model, regions, main = abstraction.count, abstraction.regions, main_states(abstraction)
    signature, codes = model.signature, model.codes[main]
    worth = values.with_steps_left(
        values.returns(model, signature.discount), affordable_steps(model)
    )
    actions = coding.usual_actions(model, regions).rows
    return [
        {
            "code": int(code),
            "colour": "#{:02x}{:02x}{:02x}".format(*(255 * colour[:3]).astype(int)),
            "share": regions.visits[state] / regions.visits.sum(),
            "labels": np.array(signature.label_names, str)[model.labels[state]].tolist(),
            "observation": regions.mean[state].tolist(),
            "stopped": model.stopped[state],
            "action": actions[state],
            "value": worth[state],
        }
        for state, code, colour in zip(main, codes, _COLOURS, strict=False)
    ]


def _telling_columns(samples: Samples) -> tuple[int, int]:
    """The two columns that the latent state explains best, skipping flags and near copies."""
    rows, groups = samples.observations, np.unique(samples.codes, return_inverse=True)[1]
    scaled = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-12)
    explained = np.array(
        [np.mean((np.bincount(groups, c) / np.bincount(groups))[groups] ** 2) for c in scaled.T]
    )
    explained *= [1.0 if len(np.unique(column)) > 2 else 0.01 for column in rows.T]
    first = int(explained.argmax())
    shared = (scaled[:, first] @ scaled / len(rows)) ** 2
    second = int((explained * (1 - shared)).argmax())
    return min(first, second), max(first, second)


def _tour(edges: np.ndarray) -> list[int]:
    """An order that follows the likeliest edges, so that most arrows join neighbours."""
    order = [0]
    while left := [state for state in range(len(edges)) if state not in order]:
        order.append(
            max(left, key=lambda state: edges[order[-1], state] + edges[state, order[-1]] / 2)
        )
    return order
