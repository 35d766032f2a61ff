"""A monitor as C99 or ONNX. Both compute in float64, like the certified one."""

import json

import numpy as np

from vae_mdp.export.c_source import from_template
from vae_mdp.export.onnx_graph import Graph, features_of, outputs_of
from vae_mdp.latent.risk import LARGEST_SIGNAL
from vae_mdp.safety.monitor import LARGEST_OBSERVATION, Alarm


def c_source(alarm: Alarm) -> bytes:
    """The source of `vae_mdp_monitor`."""
    largest = LARGEST_SIGNAL if alarm.signals else LARGEST_OBSERVATION
    return from_template("monitor.c.jinja", alarm=alarm, largest=largest)


def onnx_bytes(alarm: Alarm) -> bytes:
    """The ONNX file, from "observations" or "signals" to an "alarm" and a "risk" for each row."""
    graph, name = Graph(), "signals" if alarm.signals else "observations"
    rows = graph.input(name, np.float64, [alarm.space.size])
    # NaN fails every comparison.
    if alarm.signals:
        is_usable = graph("Equal", rows, rows)
        rows = graph("Min", graph("Max", rows, -LARGEST_SIGNAL), LARGEST_SIGNAL)
    else:
        is_usable = graph("Less", graph("Abs", rows), LARGEST_OBSERVATION)
    usable = graph("Greater", graph("ReduceMin", graph.cast(is_usable, np.float64), axes=[1]), 0.0)
    risks = outputs_of(graph, alarm.network, features_of(graph, alarm.space, rows))
    sounds = graph("Or", graph("Not", usable), graph("Greater", risks, alarm.threshold))
    graph.output("alarm", graph("Reshape", sounds, [-1]), np.bool_, [])
    risks = graph("Where", usable, risks, np.nan)
    graph.output("risk", graph("Reshape", risks, [-1]), np.float64, [])
    return graph.serialized({name: json.dumps(alarm.names), "threshold": repr(alarm.threshold)})


WRITERS = {"c": c_source, "onnx": onnx_bytes}
