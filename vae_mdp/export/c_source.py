"""The controller as one C99 file."""

import textwrap
from collections.abc import Iterable
from importlib import resources

import jinja2
import numpy as np

from vae_mdp.latent.controller import LatentPolicy


def c_source(policy: LatentPolicy) -> bytes:
    networks = {name: getattr(policy, name) for name in ("encoder", "policy", "decoder")}
    networks = {name: network for name, network in networks.items() if network}
    columns, categories = policy.signature.observations.feature_map
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"numbers": _numbers, "literal": _literal}
    template = resources.files(__package__).joinpath("controller.c.jinja").read_text("utf-8")
    return (
        environment.from_string(template)
        .render(
            policy=policy,
            signature=policy.signature,
            networks=networks,
            width=max(max(kernel.shape) for net in networks.values() for kernel, _ in net.layers),
            columns=columns,
            one_hot=~np.isnan(categories) * 1,
            categories=np.nan_to_num(categories),
        )
        .encode()
    )


def _numbers(values: Iterable[float]) -> str:
    """Python's repr reads back as the same double."""
    text = ", ".join(map(repr, np.ravel(np.asarray(values)).tolist()))
    return "{\n" + textwrap.indent(textwrap.fill(text, 96, break_on_hyphens=False), "    ") + "}"


def _literal(text: str) -> str:
    """Octal escapes keep any name from ending its string or forming a trigraph."""
    plain = set(b"_-[] .,0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
