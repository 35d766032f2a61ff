"""An explicit model as the bytes of a DRN, PRISM, JANI or UMB file."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vae_mdp.errors import import_extra
from vae_mdp.export.explicit import Choice, ExplicitModel

_REWARDS = ("gain", "cost")


def drn(model: ExplicitModel) -> bytes:
    choices, labels = list(model.choices), [["init"]] + [[] for _ in model.choices[1:]]
    for name, states in model.labels.items():
        for state in states:
            labels[state].append(name)
    # Storm knows a label or a reward only through a state that has it, so one unreachable state
    # holds the rest.
    unused = [name for name, states in model.labels.items() if not states]
    unpaid = [not any(getattr(c, name) for _, c in _numbered(model)) for name in _REWARDS]
    if unused or any(unpaid):
        choices.append([Choice("stay", [(len(choices), 1.0)], *map(float, unpaid))])
        labels.append(unused)
    lines = [
        f"@type: {_type(model).upper()}",
        "@parameters",
        "",
        "@reward_models",
        " ".join(_REWARDS),
    ]
    lines += ["@nr_states", str(len(choices)), "@nr_choices", str(sum(map(len, choices))), "@model"]
    for state, own in enumerate(choices):
        lines.append(" ".join(["state", str(state), *labels[state]]))
        for choice in own:
            lines.append(f"\taction {choice.action} [{choice.gain!r}, {choice.cost!r}]")
            lines += [f"\t\t{target} : {chance!r}" for target, chance in choice.successors]
    return _encoded(lines)


def prism(model: ExplicitModel) -> bytes:
    commands = [(f"[{c.action}] state={state}", c) for state, c in _numbered(model)]
    lines = [_type(model), "", "module latent", f"  state : [0..{len(model.choices) - 1}] init 0;"]
    for guard, choice in commands:
        updates = (f"{chance!r}:(state'={target})" for target, chance in choice.successors)
        lines.append(f"  {guard} -> {' + '.join(updates)};")
    lines += ["endmodule", ""]
    for name, states in model.labels.items():
        tests = [f"state={state}" for state in states] or ["false"]
        lines.append(f'label "{name}" = {_balanced(tests, "({}|{})".format)};')
    for name in _REWARDS:
        paid = [f"  {guard} : {getattr(c, name)!r};" for guard, c in commands if getattr(c, name)]
        lines += ["", f'rewards "{name}"', *(paid or ["  [start] true : 0;"]), "endrewards"]
    return _encoded(lines)


def jani(model: ExplicitModel) -> bytes:
    edges = [_jani_edge(state, choice) for state, choice in _numbered(model)]
    actions = sorted({edge["action"] for edge in edges})
    bounds = {"lower-bound": 0, "upper-bound": len(model.choices) - 1}
    transient = [(name, "bool", False) for name in model.labels] + [
        (r, "real", 0) for r in _REWARDS
    ]
    labelling = [
        {"ref": name, "value": _balanced([_jani_is(s) for s in states] or [False], _jani_or)}
        for name, states in model.labels.items()
    ]
    location = {"name": "only", "transient-values": labelling}
    document = {
        "jani-version": 1,
        "name": "latent",
        "type": _type(model),
        "actions": [{"name": action} for action in actions],
        "variables": [
            {
                "name": "state",
                "type": {"kind": "bounded", "base": "int", **bounds},
                "initial-value": 0,
            },
            *(
                {"name": n, "type": t, "transient": True, "initial-value": v}
                for n, t, v in transient
            ),
        ],
        "automata": [
            {
                "name": "latent",
                "locations": [location],
                "initial-locations": ["only"],
                "edges": edges,
            }
        ],
        "system": {
            "elements": [{"automaton": "latent"}],
            "syncs": [{"synchronise": [action], "result": action} for action in actions],
        },
    }
    return _encoded([json.dumps(document, ensure_ascii=False)])


def umb(model: ExplicitModel) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.umb")
        import_extra("stormpy.io", "storm").export_to_umb(in_storm(model), str(path))
        return path.read_bytes()


def in_storm(model: ExplicitModel) -> Any:
    stormpy = import_extra("stormpy", "storm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.drn")
        path.write_bytes(drn(model))
        return stormpy.build_model_from_drn(str(path))


def _type(model: ExplicitModel) -> str:
    return "mdp" if model.nondeterministic else "dtmc"


def _numbered(model: ExplicitModel) -> list[tuple[int, Choice]]:
    return [(state, choice) for state, own in enumerate(model.choices) for choice in own]


def _encoded(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def _balanced(terms: Sequence[Any], join: Callable[[Any, Any], Any]) -> Any:
    """A chain of thousands of disjunctions would overflow a recursive parser."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return join(_balanced(terms[:middle], join), _balanced(terms[middle:], join))


def _jani_is(state: int) -> dict[str, Any]:
    return {"op": "=", "left": "state", "right": state}


def _jani_or(left: Any, right: Any) -> dict[str, Any]:
    return {"op": "\N{LOGICAL OR}", "left": left, "right": right}


def _jani_edge(state: int, choice: Choice) -> dict[str, Any]:
    destinations = [
        {
            "location": "only",
            "probability": {"exp": chance},
            "assignments": [{"ref": "state", "value": target}],
        }
        for target, chance in choice.successors
    ]
    return {
        "location": "only",
        "action": choice.action,
        "guard": {"exp": _jani_is(state)},
        "assignments": [{"ref": name, "value": getattr(choice, name)} for name in _REWARDS],
        "destinations": destinations,
    }
