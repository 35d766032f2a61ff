"""A shield as C99 or ONNX, which take the same decisions as it does in Python."""

import json

import numpy as np

from vae_mdp.export.c_source import from_template
from vae_mdp.export.onnx_graph import NO_DISCRETE_ACTION, Graph, all_finite, outputs_of
from vae_mdp.latent.cells import Forest
from vae_mdp.logic.memory import Memory
from vae_mdp.policies.masks import choice_counts
from vae_mdp.safety.shield.cell_rule import CellRule
from vae_mdp.safety.shield.correction import Correction
from vae_mdp.safety.shield.rule import Rule
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.signature import Signature


def c_source(rule: Rule, signature: Signature) -> bytes:
    """The source of `vae_mdp_shield`."""
    return from_template(
        "shield.c.jinja",
        rule=rule,
        signature=signature,
        cells=rule.choice if isinstance(rule.choice, CellRule) else None,
        choices=sum(choice_counts(signature.actions)),
    )


def onnx_bytes(rule: Rule, signature: Signature) -> bytes:
    """The ONNX file. "overridden" is 1, 0, or -1 in a row whose inputs cannot be used."""
    graph, space = Graph(), signature.actions
    dtype, shape = space.spec["dtype"], space.spec["shape"]
    rows = graph.input("observations", np.float64, [signature.observations.size])
    given = graph.input("proposed_action", dtype, shape)
    proposed = graph("Reshape", graph.cast(given, np.float64), [-1, space.size])
    mask = graph.input("mask", np.bool_, [sum(choice_counts(space))]) if rule.masked else None
    seen, state = _remembering(graph, rule.memory, rows) if rule.memory else (rows, None)
    if isinstance(rule.choice, Correction):
        overridden, other = _corrected(graph, rule.choice, space, seen, proposed)
    else:
        overridden, other = _safest(graph, rule.choice, space, seen, proposed, mask)
    action, valid = (
        graph("Where", overridden, other, proposed),
        _valid(graph, space, rows, proposed),
    )
    if space.continuous:
        action = graph("Where", valid, action, np.nan)
    else:
        nothing = NO_DISCRETE_ACTION if space.discrete else -1
        action = graph("Where", valid, graph.cast(action, np.int64), nothing)
    graph.output("action", graph("Reshape", graph.cast(action, dtype), [-1, *shape]), dtype, shape)
    status = graph("Where", valid, graph.cast(overridden, np.int64), -1)
    graph.output("overridden", graph("Reshape", status, [-1]), np.int64, [])
    names: dict[str, object] = {"observations": signature.column_names}
    if rule.memory and state:
        graph.output("next_state", state, np.int64, [2])
        names["atoms"] = rule.memory.atoms
    return graph.serialized({key: json.dumps(value) for key, value in names.items()})


WRITERS = {"c": c_source, "onnx": onnx_bytes}


def _remembering(graph: Graph, memory: Memory, rows: str) -> tuple[str, str]:
    """The rows with the memory's features after them, and the next state."""
    state = graph.input("state", np.int64, [2])
    automaton, clocks = (graph("Gather", state, [column], axis=1) for column in (0, 1))
    automaton = graph("Where", graph("Equal", clocks, 0), memory.initial, automaton)
    patterns = graph("Mul", clocks, 0)
    if memory.atoms:
        truths = graph.cast(graph.input("atoms", np.bool_, [len(memory.atoms)]), np.int64)
        patterns = graph("MatMul", truths, 1 << np.arange(len(memory.atoms))[:, None])
    letters = _looked_up(graph, memory.letters, graph("Min", clocks, 1), patterns)
    automaton = _looked_up(graph, memory.successors, automaton, letters)
    parts = [rows]
    if memory.steps_left.size:
        parts.append(graph("Gather", memory.steps_left, graph("Reshape", automaton, [-1])))
    if memory.has_clock:
        parts.append(graph.cast(clocks, np.float64))
    after = graph("Concat", automaton, graph("Add", clocks, 1), axis=1)
    return graph("Concat", *parts, axis=1), after


def _looked_up(graph: Graph, table: np.ndarray, rows: str, columns: str) -> str:
    places = graph("Add", graph("Mul", rows, table.shape[1]), columns)
    return graph("Gather", table.ravel().astype(np.int64), places)


def _safest(
    graph: Graph, rule: CellRule, space: Actions, rows: str, proposed: str, mask: str | None
) -> tuple[str, str]:
    """Whether to override, [batch, 1], and with what. Risks are whole, so float64 adds exactly."""
    by_tree = graph("Gather", rule.risks, _leaves(graph, rule.cells, rows))
    risks = graph("ReduceSum", graph.cast(by_tree, np.float64), [1], keepdims=0)
    own = graph("GatherElements", risks, _leaves(graph, rule.bins.tree, proposed), axis=1)
    if mask:
        needed = graph(
            "Gather", graph.cast(mask, np.float64), rule.bins.mask_columns(space), axis=1
        )
        allowed = graph("Greater", graph("ReduceMin", needed, axes=[2], keepdims=0), 0.0)
        risks = graph("Where", allowed, risks, np.inf)
    excess = graph("Sub", own, graph("ReduceMin", risks, axes=[1]))
    safest = graph("Gather", rule.bins.actions, graph("ArgMin", risks, axis=1, keepdims=0))
    return graph("Greater", excess, float(rule.tolerance)), safest


def _corrected(
    graph: Graph, rule: Correction, space: Actions, rows: str, proposed: str
) -> tuple[str, str]:
    """Whether to override, [batch, 1], and with what."""
    pushes, (low, high) = outputs_of(graph, rule.network, rows), space.bounds
    limited = graph("Min", graph("Max", pushes, -1.0), 1.0)
    start = graph("Min", graph("Max", proposed, low), high)
    moved = graph("Add", start, graph("Mul", limited, space.centre_and_radius[1]))
    moved = graph.cast(graph("Min", graph("Max", moved, low), high), space.spec["dtype"])
    moved = graph.cast(moved, np.float64)
    length = graph("ReduceSum", graph("Mul", pushes, pushes), [1])
    change = graph("ReduceMax", graph("Abs", graph("Sub", moved, proposed)), axes=[1])
    is_long = graph("Greater", length, float(rule.tolerance**2))
    return graph("And", is_long, graph("Greater", change, 0.0)), moved


def _valid(graph: Graph, space: Actions, rows: str, proposed: str) -> str:
    """[batch, 1] Whether a row is finite and, if actions are choices, proposes one of them."""
    finite = all_finite(graph, graph("Concat", rows, proposed, axis=1))
    if space.continuous:
        return finite
    low, high = (bound.astype(float) for bound in space.bounds)
    beyond = graph("Max", graph("Sub", low, proposed), graph("Sub", proposed, high))
    return graph("And", finite, graph("LessOrEqual", graph("ReduceMax", beyond, axes=[1]), 0.0))


def _leaves(graph: Graph, forest: Forest, rows: str) -> str:
    """Each row's leaf number in each tree, [batch, trees]. A leaf leads to itself."""
    is_leaf, trees = forest.columns < 0, forest.tree_count
    tables = (
        forest.columns.clip(min=0),
        np.where(is_leaf, np.inf, forest.thresholds),
        np.where(is_leaf, np.arange(forest.size), forest.children),
    )
    columns, thresholds, children = (graph("Identity", table) for table in tables)
    shape = graph("Concat", graph("Shape", rows, end=1), [trees], axis=0)
    nodes, level = graph("Expand", np.arange(trees), shape), np.arange(trees)
    while (level := level[~is_leaf[level]]).size:
        values = graph("GatherElements", rows, graph("Gather", columns, nodes), axis=1)
        above = graph.cast(graph("Greater", values, graph("Gather", thresholds, nodes)), np.int64)
        nodes = graph("Add", graph("Gather", children, nodes), above)
        level = np.concatenate([forest.children[level], forest.children[level] + 1])
    return graph("Gather", forest.leaf_numbers, nodes)
