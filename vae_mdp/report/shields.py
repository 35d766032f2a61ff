"""Where a shield intervenes, and what its safety costs."""

import numpy as np

from vae_mdp.report.canvas import ALERT, CONTROLLER, MUTED, TEACHER, Canvas, panels, plain
from vae_mdp.safety.shield.verdict import StoredShield
from vae_mdp.tasks.signature import Signature


def shield_figure(shield: StoredShield) -> Canvas:
    """Its overrides among the observations, and the safety of each candidate against its return."""
    assert shield.certificate.signature
    figure, (where, trade) = panels(2, height=3.8)
    names = Signature.from_dict(shield.certificate.signature).column_names
    columns = _telling_columns(shield.rows, shield.overridden)
    for overridden, colour, label in ((False, MUTED, "passed"), (True, ALERT, "overridden")):
        x, *y = shield.rows[shield.overridden == overridden][:, columns].T
        heights = y[0] if y else np.full(len(x), float(overridden))
        where.scatter(x, heights, 7, colour, alpha=0.3 + overridden / 2, linewidths=0, label=label)
    labels = [*(plain(names[column]) for column in columns), "overridden"]
    where.set(xlabel=labels[0], ylabel=labels[1])
    where.legend(markerscale=2)

    points = np.array([[one["return"], 1 - one["failures"]] for one in shield.record["candidates"]])
    trade.plot(*_frontier(points).T, color=MUTED, linewidth=1)
    trade.scatter(*points[1:].T, 14, MUTED, label="candidates")
    trade.scatter(*points[0], 60, TEACHER, marker="s", label="no shield")
    trade.scatter(
        *points[shield.record["chosen"]], 140, CONTROLLER, marker="*", label="chosen", zorder=3
    )
    trade.axvline(shield.record["floor"], color=ALERT, linestyle=":", label="floor")
    trade.set(xlabel="Mean return", ylabel="Share of episodes with no failure")
    trade.legend()
    return figure


def _telling_columns(rows: np.ndarray, overridden: np.ndarray) -> list[int]:
    """The two columns in which the overridden steps stand out most, in their own order."""
    scaled = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-12)
    picked = scaled[overridden] if overridden.any() else scaled
    distance = np.hypot(picked.mean(axis=0), picked.std(axis=0) - scaled.std(axis=0))
    return sorted(np.argsort(-distance, kind="stable")[:2].tolist())


def _frontier(points: np.ndarray) -> np.ndarray:
    """The points that no other beats in both return and safety."""
    ordered = points[np.lexsort((-points[:, 1], -points[:, 0]))]
    return ordered[ordered[:, 1] >= np.maximum.accumulate(ordered[:, 1])]
