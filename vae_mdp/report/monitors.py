"""A monitor's risk along two episodes, and the inputs that drive it."""

import numpy as np

from vae_mdp.report import limits
from vae_mdp.report.canvas import ALERT, CONTROLLER, MUTED, Canvas, panels, plain
from vae_mdp.safety.monitor import StoredMonitor

_LONGEST_NAME = 24


def monitor_figure(monitor: StoredMonitor) -> Canvas:
    """The risk along a failing and a safe episode, and the inputs with the largest shares in it."""
    assert monitor.certificate.monitor
    figure, (failing, safe, drivers) = panels(3, height=3.4)
    record, threshold = monitor.record, monitor.alarm.threshold
    for name, axis in {"failing": failing, "safe": safe}.items():
        risks, end = monitor.examples[name], record["example_steps"][name]
        steps, sounds = np.arange(end - len(risks), end), monitor.alarm.sounds(risks)
        axis.plot(steps, risks, color=CONTROLLER, linewidth=0.8)
        axis.scatter(steps[sounds], risks[sounds], 8, ALERT, zorder=3, label="alarm")
        axis.axhline(threshold, color=ALERT, linestyle=":", label="threshold")
        axis.set(xlabel="Step", title=f"A {name} episode")
    end, lead = record["example_steps"]["failing"], monitor.certificate.monitor.lead
    failing.axvspan(end - lead + 0.5, end, color=MUTED, alpha=0.25, linewidth=0, label="too late")
    failing.set_ylabel("Risk")
    if record["example_is_provoked"]:
        failing.set_title("A provoked failure")
    failing.legend(fontsize="small")
    both = [*failing.get_ylim(), *safe.get_ylim()]
    for axis in (failing, safe):
        axis.set_ylim(min(both), max(both))

    largest = sorted(record["drivers"], key=lambda pair: pair[1])[-limits.COLUMNS :]
    names = [plain(name[:_LONGEST_NAME]) for name, _ in largest]
    drivers.barh(range(len(names)), [share for _, share in largest], color=CONTROLLER)
    drivers.set_yticks(range(len(names)), names)
    drivers.set(xlabel="Share in the risk", title="What drives it")
    return figure
