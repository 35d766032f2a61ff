"""What each kind of stored file must hold, so that damage shows when it is read and no later.

The layout of JSON data mirrors it: a dict has the keys that must be there, a list of one layout
stands for any number of items, a tuple for one item each, and a type for a single value.

The layout of an array is a text such as "index edges <states": a key of `_DTYPE_KINDS`, a name for
the size of each axis, and perhaps that of a size that its entries stay below. One name means one
size throughout a file.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_DTYPE_KINDS = {"index": "iu", "integer": "iu", "number": "iuf", "boolean": "b", "text": "U"}
_NUMBER = int | float


def check_data(value: Any, layout: Any, name: str = "its content") -> None:
    """Raise a KeyError, TypeError or ValueError unless JSON data has this layout."""
    if isinstance(layout, dict) and isinstance(value, dict):
        for key, part in layout.items():
            check_data(value[key], part, repr(key))
    elif isinstance(layout, list | tuple) and isinstance(value, list):
        parts = layout * len(value) if isinstance(layout, list) else layout
        for item, part in zip(value, parts, strict=True):
            check_data(item, part, f"an item of {name}")
    elif isinstance(layout, dict | list | tuple) or not isinstance(value, layout):
        raise TypeError(f"{name} cannot be {value!r:.40}")


def check_arrays(arrays: Mapping[str, np.ndarray], layout: Mapping[str, str], **sizes: int) -> None:
    """Raise a KeyError or ValueError unless the arrays have this layout, and these known sizes."""
    for name, text in layout.items():
        described, _, limit = text.partition("<")
        array, (entries, *axes) = arrays[name], described.split()
        kinds = _DTYPE_KINDS[entries] + ("" if array.size else "f")  # NumPy's type for [].
        if array.dtype.kind not in kinds:
            raise ValueError(f"{name} cannot have the type {array.dtype}")
        shape = tuple(map(sizes.setdefault, axes, array.shape))
        if array.ndim != len(axes) or array.shape != shape:
            raise ValueError(
                f"the shape {array.shape} of {name} fits neither the rest nor run.json"
            )
        if entries == "number" and np.isnan(array).any():
            raise ValueError(f"{name} has a NaN")
        if (entries == "index" and (array < 0).any()) or (limit and (array >= sizes[limit]).any()):
            raise ValueError(f"{name} has an index that is out of range")


def _mdp(prefix: str, states: str = "states") -> dict[str, str]:
    """The arrays of a latent MDP. Each of a file's MDPs has its own choices and edges."""
    return {
        f"{prefix}.action_count": "index",
        f"{prefix}.codes": f"index {states}",
        f"{prefix}.start": f"number {states}",
        f"{prefix}.choices": f"index {prefix}_choices",
        f"{prefix}.rewards": f"number {prefix}_choices",
        f"{prefix}.policy": f"number {prefix}_choices",
        f"{prefix}.data": f"number {prefix}_edges",
        f"{prefix}.indices": f"index {prefix}_edges <{states}",
        f"{prefix}.indptr": f"index {prefix}_starts",
    }


def _forest(prefix: str) -> dict[str, str]:
    return {
        f"{prefix}.columns": "integer nodes",
        f"{prefix}.thresholds": "number nodes",
        f"{prefix}.children": "index nodes",
    }


def _numbers(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _NUMBER)


SIGNATURE = {
    "observations": dict,
    "actions": dict,
    "label_names": [str],
    "event_names": [str],
    "observation_names": list | None,
    "horizon": int,
    "reward_range": (_NUMBER, _NUMBER),
    "return_range": list | None,
    "discount": _NUMBER,
}
RUN = {
    **dict.fromkeys(("builtin_task", "env", "teacher_sha256"), str | None),
    **dict.fromkeys(("objective", "versions"), dict),
    "recipe": dict | None,
    "properties": [str],
    "signature": SIGNATURE,
    "config": {"latent_bits": int},
}
ABSTRACT_RUN = {
    **{key: RUN[key] for key in ("builtin_task", "env", "versions", "properties", "signature")},
    "policy": {"description": str, "sha256": str | None},
    "config": dict,
}
CODING_HEADER = {
    "risks": [{"property": str, **_numbers("episodes", "provoked", "failures", "bits")}]
}
_VALIDATION = {
    **_numbers("step", "return", "latent_states_used", "transition_loss", "reward_loss"),
    **_numbers("distortion", "rate", "elbo"),
    "codes": [int],
    "visits": [int],
}
TRAINING = {
    **_numbers("latent_states", "best_step"),
    "returns": {"controller": [_NUMBER], "teacher": [_NUMBER], "random": [_NUMBER]},
    "transition_loss": _numbers("count", "network"),
    "log_loss": _numbers("network", "stay_put", "ignore_state"),
    "value_error": _numbers("latent", "label_lookup"),
    "history": [_VALIDATION],
}
CHECKPOINT_HEADER = {
    "best_step": int,
    "record_returns": [_NUMBER],
    "step": int,
    "history": [_VALIDATION],
    "extra_networks": dict,
    "kept": dict,
    "best_affine": bool,
}
CHECKPOINT = {
    **dict.fromkeys(("parameters", "momentum", "variance", "best"), "number parameters"),
    **dict.fromkeys(("feature_mean", "feature_scale"), "number features"),
    **dict.fromkeys(("reward_mean", "reward_scale", "value_mean", "value_scale"), "number one"),
    "recent.steps": "index recent",
    "recent.affine": "boolean recent",
    "recent.parameters": "number recent parameters",
}
COUNTED = {
    **_mdp("count"),
    "mass_cut": "number",
    **dict.fromkeys(("regions.codes", "regions.visits"), "index states"),
    **dict.fromkeys(("regions.mean", "regions.low", "regions.high"), "number states columns"),
    "samples.observations": "number steps columns",
    "samples.codes": "index steps",
    "samples.actions": "number steps action",
    **dict.fromkeys(("samples.observed", "samples.predicted"), "number steps"),
    "samples.final_observations": "number ends columns",
    "samples.final_codes": "index ends",
}
LATENT = COUNTED | _mdp("network", "most_visited")  # It may keep only some of the states.
VISITED = {"observations": "number steps columns", "codes": "index steps"}
_WITH_EVENTS = {**_mdp("mdp"), "event_names": "text events", "events": "boolean states events"}
REFINED = {
    **_WITH_EVENTS,
    **_forest("map.forest"),
    "map.patterns": "boolean patterns facts",
    "map.roots": "index roots",
    "map.memory": "text memory",
    "map.waits": "boolean patterns memory",
    "map.states": "index nodes <states",
    "map.last_clock": "index",
    "map.bits": "index ends",
    "visits": "number states",
    "means": "number states first_columns",
}
REFINED_FIGURES = _numbers("error", "value_error", "lookup_error", "states", "held_out_episodes")
EXPLORED = {
    **_WITH_EVENTS,
    **_forest("forest"),
    "roots": "index roots",
    "cells": "index states <nodes",
    "counts": "number mdp_choices",
    "episodes": "index",
}
SHIELD_STEPS = {"rows": "number steps columns", "overridden": "boolean steps"}
SHIELD_RECORD = {
    **_numbers("max_return_loss", "overridden", "overridden_episodes", "floor"),
    "property": str,
    "chosen": int,
    "candidates": [_numbers("failures", "return", "overridden")],
}
_TRIAL = {"state": str, "curve": [_NUMBER], "score": _NUMBER | None, "measured": dict}
TUNING = {
    "asked": {"searched": [str]},
    "scale": (_NUMBER, _NUMBER),
    "seconds": _NUMBER,
    "trials": [_TRIAL],
}
SEARCH = {
    "record": {
        **_numbers("episodes", "most_episodes", "provoking_episodes", "pilot_episodes", "found"),
        "property": str,
        "policy": {"description": str, "sha256": str | None, "is_the_runs": bool},
        "first_found_after": int | None,
        "risk": {"episodes": int, "provoked": int, "stored": bool, "learnt": bool},
        "redraws": bool,
        "estimates": [_NUMBER],
        "failures": [{"seed": int | str, "step": int}],
    },
    "signature": SIGNATURE,
    "episodes": [{"steps": int, "return": _NUMBER, "events": [list], "rewards": [_NUMBER]}],
}
_EXAMPLE = {
    "seed": int | str,
    "first_step": int,
    "observations": [list],
    "labels": [list],
    "actions": [list],
}


def check_certificate(content: dict[str, Any]) -> None:
    """Check what the types of a certificate's fields do not say. A lost key must pass nothing."""
    check_data(content, {"policy": dict})
    if "independence" in content:
        check_data(content, {"void": str | None, "signature": SIGNATURE, "kept_paths": dict})
    for claim in content["properties"].values():
        if "episodes_to_decide" in claim:
            check_data(claim, {"verdict": str})
        examples: list[dict] = [claim["counterexample"], *claim.get("examples", {}).values()]
        for example in filter(None, examples):
            check_example(example)


def check_example(example: dict[str, Any]) -> None:
    """Check one episode that is kept as plain data."""
    check_data(example, _EXAMPLE)
    by_state = ("observations", "labels", "events", "latent_states")
    lengths = {len(np.array(example[key], float)) for key in by_state if key in example}
    if lengths != {len(np.array(example["actions"], float)) + 1}:
        raise ValueError(f"the parts of episode {example['seed']} differ in length")
