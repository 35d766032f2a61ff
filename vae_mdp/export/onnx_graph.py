"""The controller as an ONNX graph. It computes in float64, like the certified one."""

import json
from typing import Any

import numpy as np

from vae_mdp._support.mlp import GELU_CUBIC, GELU_LINEAR, LEAKY_SLOPE, Mlp
from vae_mdp.errors import import_extra
from vae_mdp.tasks.spaces import Observations
from vae_mdp.vae.controller import LatentPolicy

_OPSET = 17
_IR_VERSION = 8
NO_DISCRETE_ACTION = np.iinfo(np.int64).min  # Not -1, which is a valid index in Python.


def onnx_bytes(policy: LatentPolicy) -> bytes:
    """The ONNX file that takes the certified controller's decisions.

    A row with a NaN or infinite input gets the latent state -1, and an action of NaN, or of the
    least value of its type if that is an integer.
    """
    graph, signature = Graph(), policy.signature
    rows = graph.input("observations", np.float64, [signature.observations.size])
    labels = graph.input("labels", np.bool_, [policy.layout.label_count])
    uniform = None if policy.greedy else graph.input("uniform", np.float64, [1])
    valid = all_finite(graph, graph("Concat", rows, uniform, axis=1) if uniform else rows)
    bits = _bits(graph, policy, rows, labels)
    signs = graph("Sub", graph("Mul", bits, 2.0), 1.0)
    chosen = _latent_action(graph, policy, signs, uniform)
    dtype, shape = signature.actions.spec["dtype"], signature.actions.spec["shape"]
    action = _decoded(graph, policy, signs, chosen, rows)
    action = graph("Where", valid, action, _no_action(np.dtype(dtype)))
    graph.output("action", graph("Reshape", graph.cast(action, dtype), [-1, *shape]), dtype, shape)
    code = graph("MatMul", graph.cast(bits, np.int64), 1 << np.arange(policy.layout.bits))
    code = graph("Where", graph("Reshape", valid, [-1]), code, -1)
    graph.output("latent_state", code, np.int64, [])
    names = {"labels": signature.label_names, "observations": signature.observations.column_names}
    return graph.serialized({key: json.dumps(value) for key, value in names.items()})


class Graph:
    """Call it with an operator and its inputs: names of earlier results, or constants."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"value{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, value: str, dtype: Any) -> str:
        """The value in another NumPy type."""
        return self("Cast", value, to=self._type(dtype))

    def input(self, name: str, dtype: Any, shape: list[int]) -> str:
        """Declare an input of shape [batch, *shape]."""
        self._inputs.append(self._described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        """Declare a value to be an output of shape [batch, *shape]."""
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._described(name, dtype, shape))

    def serialized(self, metadata: dict[str, str]) -> bytes:
        """The finished file."""
        helper = self._onnx.helper
        graph = helper.make_graph(
            self._nodes, "controller", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _described(self, name: str, dtype: Any, shape: list[int]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *shape])

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def features_of(graph: Graph, space: Observations, rows: str) -> str:
    """What networks read of observation rows: `Observations.features`."""
    columns, categories = space.feature_map
    copied = np.isnan(categories)
    if copied.all():
        return rows
    picked = graph("Gather", rows, columns, axis=1)
    matches = graph.cast(graph("Equal", picked, categories), np.float64)
    return graph("Add", graph("Mul", picked, copied.astype(float)), matches)


def all_finite(graph: Graph, values: str) -> str:
    """Whether each row is finite, [batch, 1]. NaN fails every comparison."""
    finite = graph.cast(graph("Less", graph("Abs", values), np.inf), np.float64)
    return graph("Greater", graph("ReduceMin", finite, axes=[1]), 0.0)


def _bits(graph: Graph, policy: LatentPolicy, rows: str, labels: str) -> str:
    """The code's bits as 0 and 1, [batch, bits]. The episode goes on, so the end bit is 0."""
    layout, features = policy.layout, features_of(graph, policy.signature.observations, rows)
    free = graph("Greater", outputs_of(graph, policy.encoder, features), 0.0)
    padding = [0, 0, 0, layout.hard_bits - layout.label_count]
    hard = graph("Pad", graph.cast(labels, np.float64), padding)
    return graph("Concat", hard, graph.cast(free, np.float64), axis=1)


def outputs_of(graph: Graph, network: Mlp, values: str) -> str:
    """A network's outputs for the inputs `values`."""
    for depth, (kernel, bias) in enumerate(network.layers):
        if depth:
            values = _activated(graph, network.activation, values)
        values = graph("Add", graph("MatMul", values, kernel), bias)
    return values


def _activated(graph: Graph, activation: str, x: str) -> str:
    """An activation, spelt out in the operators that ONNX Runtime has in float64."""
    if activation == "tanh":
        return graph("Tanh", x)
    if activation == "elu":
        below = graph("Sub", graph("Exp", graph("Min", x, 0.0)), 1.0)
        return graph("Add", graph("Max", x, 0.0), below)
    if activation in ("relu", "leaky_relu"):
        return graph("Max", x, 0.0 if activation == "relu" else graph("Mul", x, LEAKY_SLOPE))
    slope: Any = 0.5
    if activation == "gelu":
        slope = graph("Add", graph("Mul", graph("Mul", x, x), GELU_CUBIC), GELU_LINEAR)
    gate = graph("Add", graph("Tanh", graph("Mul", x, slope)), 1.0)
    return graph("Mul", graph("Mul", x, gate), 0.5)


def _latent_action(graph: Graph, policy: LatentPolicy, signs: str, uniform: str | None) -> str:
    """The latent policy's choice, [batch, 1]: its mode, or its quantile at `uniform`."""
    logits = outputs_of(graph, policy.policy, signs)
    if uniform is None:
        return graph("ArgMax", logits, axis=1)
    totals = graph("CumSum", graph("Softmax", logits, axis=1), 1)
    passed = graph.cast(graph("LessOrEqual", totals, uniform), np.int64)
    return graph("Min", graph("ReduceSum", passed, [1]), policy.action_count - 1)


def _no_action(dtype: np.dtype) -> Any:
    """NaN, or else the least value of the type, which for an unsigned one may be an action."""
    if dtype.kind == "f":
        return np.nan
    return np.int64(np.iinfo(dtype).min if dtype.kind == "i" else 0)


def _decoded(graph: Graph, policy: LatentPolicy, signs: str, chosen: str, rows: str) -> str:
    """The action rows, in float64 if they are continuous and otherwise in int64."""
    actions = policy.signature.actions
    if policy.decoder is None:
        return graph("Add", chosen, actions.start)
    columns = graph("Add", graph("Mul", chosen, actions.size), np.arange(actions.size))
    heads, (low, high) = outputs_of(graph, policy.decoder, signs), actions.bounds
    if actions.factored:
        shape = [-1, policy.action_count * actions.size, actions.choices.shape[1]]
        heads = graph("ArgMax", graph("Reshape", heads, shape), axis=2, keepdims=0)
    head = graph("GatherElements", heads, columns, axis=1)
    if actions.factored:
        return graph("Add", head, low)
    if policy.gain:
        width = len(policy.gain_columns) + 1
        gains = graph("Reshape", outputs_of(graph, policy.gain, signs), [-1, actions.size, width])
        inputs = graph("Pad", graph("Gather", rows, policy.gain_columns, axis=1), [0, 0, 0, 1], 1.0)
        products = graph("Mul", gains, graph("Unsqueeze", inputs, [1]))
        head = graph("Add", head, graph("ReduceSum", products, [2], keepdims=0))
    return graph("Min", graph("Max", head, low), high)
