"""The controller as one C99 file."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
import numpy as np

from vae_mdp._support.mlp import GELU_CUBIC, GELU_LINEAR, LEAKY_SLOPE, Mlp
from vae_mdp.tasks.spaces import Observations
from vae_mdp.vae.controller import LatentPolicy

_FORMULAS = {
    "identity": "x",
    "relu": "x > 0 ? x : 0",
    "leaky_relu": f"x > 0 ? x : {LEAKY_SLOPE!r} * x",
    "tanh": "tanh(x)",
    "elu": "x > 0 ? x : exp(x) - 1",
    "gelu": f"x * (1 + tanh(x * ({GELU_LINEAR!r} + {GELU_CUBIC!r} * (x * x)))) / 2",
    "silu": "x * (1 + tanh(x / 2)) / 2",
}
_WITHOUT_MATH_LIBRARY = {"identity", "relu", "leaky_relu"}


def c_source(policy: LatentPolicy) -> bytes:
    """The source of `vae_mdp_act`, which takes the certified controller's decisions."""
    values = {"policy": policy, "signature": policy.signature, "networks": policy.networks}
    return from_template("controller.c.jinja", **values)


def from_template(name: str, **values: Any) -> bytes:
    """A C file from one of this package's templates.

    A template may filter `numbers` and a `literal`, ask whether a dict of networks `needs_math`,
    and import the macros of network.c.jinja.
    """
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"numbers": _numbers, "literal": _literal}
    environment.globals |= {
        "activations_of": _activations_of,
        "feature_tables": _feature_tables,
        "needs_math": _needs_math,
        "width_of": _width_of,
    }
    return environment.get_template(name).render(**values).encode()


def _activations_of(networks: Mapping[str, Mlp]) -> dict[str, str]:
    used = {"identity"} | {net.activation for net in networks.values() if len(net.layers) > 1}
    return {name: _FORMULAS[name] for name in sorted(used)}


def _needs_math(networks: Mapping[str, Mlp]) -> bool:
    return not _activations_of(networks).keys() <= _WITHOUT_MATH_LIBRARY


def _width_of(networks: Mapping[str, Mlp]) -> int:
    return max(max(kernel.shape) for net in networks.values() for kernel, _ in net.layers)


def _feature_tables(space: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's column, whether it is one-hot, and if so its category."""
    columns, categories = space.feature_map
    return columns, (~np.isnan(categories)).astype(int), np.nan_to_num(categories)


def _numbers(values: Iterable[float]) -> str:
    """A C array's initialiser. Python's repr reads back as the same double."""
    text = ", ".join(map(repr, np.ravel(np.asarray(values)).tolist()))
    return "{\n" + textwrap.indent(textwrap.fill(text, 96, break_on_hyphens=False), "    ") + "}"


def _literal(text: str) -> str:
    """A C string. Octal escapes keep any name from ending it or forming a trigraph."""
    plain = set(b"_-[] .,0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
