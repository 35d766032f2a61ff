"""The two files beside an exported model: its properties, and what its states stand for."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import storage
from vae_mdp.export.explicit import ExplicitModel, exported_names
from vae_mdp.export.queries import Restated, Test, Total, Value
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.codes import positions
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.regions import Regions
from vae_mdp.latent.values import columns_of
from vae_mdp.logic.formulas import And, Atom, Constant, Formula, Not, Or, Until
from vae_mdp.logic.quantities import NET

HEADER = "// Written by vae-mdp export, which replaces this file as long as this line is its first."
_HEAD_BYTES = 1 << 22  # More than the names of the columns take.


def is_exported(path: Path) -> bool:
    """Whether an export wrote this .props or .states.json file, so that the next may replace it."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.suffix == ".props":
        return head.startswith(HEADER.encode())
    return bool(re.match(rb'\{\s*"format": \d+,.*"exported_labels": ', head, re.DOTALL))


def properties_file(model: ExplicitModel, horizon: int, restated: Sequence[Restated]) -> bytes:
    """The .props file, in the syntax that PRISM and Storm share."""
    lines = [
        HEADER,
        f"// An episode has at most {horizon} steps. State 0, labelled init, only draws",
        "// the first observation, so every bound is one step longer here.",
    ]
    if model.nondeterministic:
        lines.append("// On an MDP, a threshold with no min or max must hold under every policy.")
    if NET in model.rewards:
        lines.append(f'// The reward "{NET}" can be negative. Storm sums it; PRISM may refuse it.')
    for question in restated:
        lines += ["", f"// {question.text!a}"]
        lines += [f"// Left out: {question.left_out}."] if question.left_out else []
        lines += [f"{_query(query, model.exported_names)};" for query in question.queries]
    return "\n".join([*lines, ""]).encode()


def state_map(
    mdp: LatentMdp,
    coding: Coding,
    regions: Regions,
    meanings: Sequence[Mapping[str, Any]] | None = None,
) -> bytes:
    """The .states.json file. `meanings`, one for each state, add to what its code tells."""
    described = _code_meanings(mdp, coding, regions)
    if meanings:
        described = list(map(_combined, described, meanings))
    signature, columns = mdp.signature, columns_of(mdp)
    names = [name for name in signature.label_names + signature.event_names if name in columns]
    holding = np.array([columns[name] for name in names]).reshape(len(names), mdp.size).T.tolist()
    codes, ended = mdp.codes.tolist(), mdp.ended.tolist()
    states = [
        {
            "state": state + 1,
            "code": codes[state],
            "labels": list(itertools.compress(names, holding[state])),
            "end": ended[state],
            **meaning,
        }
        for state, meaning in enumerate(described)
    ]
    content = {
        "format": storage.FORMAT,
        "columns": signature.column_names,
        "exported_labels": {name: exported_names(mdp)[name] for name in names},
    }
    # One state a line: indenting every number is ten times slower.
    rows = ",\n".join(map(json.dumps, states))
    return f'{json.dumps(content)[:-1]}, "states": [\n{rows}\n]}}\n'.encode()


def _code_meanings(mdp: LatentMdp, coding: Coding, regions: Regions) -> list[dict[str, Any]]:
    """The usual action in each state, and the observations seen with its code."""
    latent_actions, _, actions = coding.usual_actions(mdp, regions)
    seen = {key: getattr(regions, key).tolist() for key in ("visits", "mean", "low", "high")}
    rows = positions(regions.codes, mdp.codes).tolist()
    return [
        {
            "latent_action": None if stopped else int(latent_actions[state]),
            "action": None if stopped else actions[state],
            **{key: values[row] if row >= 0 else None for key, values in seen.items()},
        }
        for state, (row, stopped) in enumerate(
            zip(rows, mdp.stopped | (latent_actions < 0), strict=True)
        )
    ]


def _combined(of_code: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A state's own meaning, with every key that the states of the counted model have."""
    if of_code["mean"] is None and "mean_observation" in own:  # Only later episodes met this code.
        of_code |= {key: [*own["mean_observation"].values()] for key in ("mean", "low", "high")}
    return {**of_code, **own, "action": of_code["action"]}


def _query(query: Value | Test, names: Mapping[str, str]) -> str:
    if isinstance(query, Value):
        return _operator(query.subject, f"{query.optimum}=?", names)
    asked = f"{query.requirement.comparison}{query.requirement.threshold!r}"
    text = " & ".join(_operator(subject, asked, names) for subject in query.subjects)
    return f"!({text})" if query.denied else text


def _operator(subject: Formula | Total, asked: str, names: Mapping[str, str]) -> str:
    if isinstance(subject, Total):
        return f'R{{"{subject.structure}"}}{asked} [C<={subject.steps}]'
    return f"P{asked} [{_text(subject, names)}]"


def _text(formula: Formula, names: Mapping[str, str]) -> str:
    match formula:
        case Atom(name):
            return f'"{names[name]}"'
        case Constant(value):
            return str(value).lower()
        case Not(Until() as until):
            return f"!({_text(until, names)})"
        case Not(part):
            return f"(!{_text(part, names)})"
        case And(parts) | Or(parts):
            sign = " & " if isinstance(formula, And) else " | "
            return f"({sign.join(_text(part, names) for part in parts)})"
        case Until(constraint, target, first, last):
            bound = f"[{first},{last}]" if first else f"<={last}"
            operator = "F" if constraint == Constant(True) else f"{_text(constraint, names)} U"
            return f"{operator}{bound} {_text(target, names)}"
    return '"init"'
