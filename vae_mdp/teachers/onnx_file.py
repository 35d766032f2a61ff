"""A teacher in an ONNX file, the route from Stable-Baselines3 and PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp.errors import InputError, import_extra
from vae_mdp.tasks.task import Signature
from vae_mdp.teachers.inputs import Input, feeding, recurrent


def load_onnx(path: Path, signature: Signature) -> Callable[[np.ndarray], np.ndarray]:
    """The action is the output with `action` in its name, or else the first."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except Exception as error:  # onnxruntime's errors share no other base.
        raise InputError(f"{path} is not a readable ONNX model: {error}") from error
    if cells := {node.op_type for node in graph.node} & {"LSTM", "GRU", "RNN"}:
        raise recurrent(f"{path} contains {', '.join(sorted(cells))}")
    inputs = [_described(tensor) for tensor in session.get_inputs()]
    names = [tensor.name for tensor in session.get_outputs()]
    output = next((name for name in names if "action" in name.lower()), names[0])
    actions = signature.actions

    def run(arrays: list[np.ndarray]) -> np.ndarray:
        feed = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
        return session.run([output], feed)[0]

    outputs_of = feeding(run, inputs, signature.observations)

    def act(rows: np.ndarray) -> np.ndarray:
        outputs = outputs_of(rows)
        are_scores = actions.discrete and outputs.shape[1] == actions.count > 1
        return outputs.argmax(axis=1) + actions.start if are_scores else outputs

    return act


def _described(tensor: Any) -> Input:
    element = tensor.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(length if isinstance(length, int) else None for length in tensor.shape)
    return Input(tensor.name, shape, "float32" if element == "float" else element)
