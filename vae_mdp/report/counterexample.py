"""A counterexample as a trace plot."""

from typing import Any

import numpy as np

from vae_mdp.report.canvas import ALERT, CONTROLLER, Canvas, panels, plain
from vae_mdp.tasks.task import Signature

_MOST_COLUMNS = 8


def trace_plot(example: dict[str, Any], signature: Signature) -> Canvas:
    names = signature.label_names
    heights = [3, 1.2, 0.4 + 0.3 * len(names)]
    figure, (observed, acted, labelled) = panels(
        1, 3, sum(heights) / 3.3, sharex=True, height_ratios=heights
    )
    rows = np.array(example["observations"])[:, :_MOST_COLUMNS]
    steps = example["first_step"] + np.arange(len(rows))
    for column, name in zip(rows.T, signature.observations.column_names, strict=False):
        observed.plot(steps, column, marker="." if len(rows) < 30 else "", label=plain(name))
    observed.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    observed.set(ylabel="Observation", title=f"Seed {example['seed']}")
    acted.step(steps[:-1], example["actions"], where="post")
    acted.set_ylabel("Action")
    for row, holds in enumerate(np.array(example["labels"], bool).T):
        labelled.barh(row, 1, 0.7, steps[holds] - 0.5, color=CONTROLLER, antialiased=False)
    labelled.set_yticks(range(len(names)), [plain(name[:30]) for name in names])
    labelled.set(
        xlabel="Step (a bar means that the label holds)", ylim=(max(1, len(names)) - 0.5, -0.5)
    )
    for axis in (observed, acted, labelled):
        axis.axvline(steps[-1], color=ALERT, linestyle="--")
    return figure
