"""A policy's latent chain as a picture, in Graphviz's language and as SVG."""

import html
import shutil
import subprocess
from collections.abc import Sequence

import numpy as np

from vae_mdp.errors import InputError, RunError
from vae_mdp.export.sketch import ELSEWHERE, START, Edge, Place, Sketch, sketch
from vae_mdp.latent.abstraction import Coding, UsualActions
from vae_mdp.latent.codes import positions
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.regions import Regions
from vae_mdp.latent.values import columns_of
from vae_mdp.logic.properties import Property

PLACES = 12
_MOST_COLUMNS = 4  # Of an observation or an action, in one node.
_LAYOUT_SECONDS = 60
_RED = "#b2182b"
_STYLES = {
    "hazard": f'fillcolor="#fddbc7" color="{_RED}"',
    "goal": 'fillcolor="#d1e5f0" color="#2166ac"',
    "": 'fillcolor="#f7f7f7" color="#555555"',
}


def dot(
    mdp: LatentMdp,
    coding: Coding,
    regions: Regions,
    properties: Sequence[Property],
    size: int = PLACES,
) -> str:
    """Draw the main states of a model's chain, in Graphviz's language.

    Args:
        mdp: Its states are drawn as one where they share a code and their events.
        coding: Gives each state's action.
        regions: Gives each state's observations.
        properties: Each plain F, G or U marks hazards or goals, which are drawn with a way in.
        size: The number of states to draw. Hazards and goals may need more.
    """
    drawn, actions = sketch(mdp, properties, size), coding.usual_actions(mdp, regions)
    lines = [
        "digraph latent {",
        '  graph [fontname="Helvetica" fontsize=9 nodesep=0.3 ranksep=0.25 pad=0.15 labeljust=l]',
        '  node [fontname="Helvetica" fontsize=9 shape=box style="rounded,filled" margin=0.07]',
        '  edge [fontname="Helvetica" fontsize=9 arrowsize=0.6 color="#555555"]',
        f"  label=<{_caption(drawn, mdp)}>",
        '  start [shape=plaintext style="" label=<<b>start</b>> height=0.2]',
    ]
    for index, place in enumerate(drawn.places):
        text = "<br/>".join(_description(place, mdp, actions, regions))
        borders = 2 if place.is_last else 1
        lines.append(f"  s{index} [label=<{text}> {_STYLES[place.role]} peripheries={borders}]")
    if any(edge.target == ELSEWHERE for edge in drawn.edges):
        lines.append(
            '  elsewhere [style="rounded,dashed" label="other states,\\nwith no way back"]'
        )
    lines += [_arrow(edge, drawn.places) for edge in drawn.edges]
    return "\n".join([*lines, "}", ""])


def svg(
    mdp: LatentMdp,
    coding: Coding,
    regions: Regions,
    properties: Sequence[Property],
    size: int = PLACES,
) -> str:
    """The picture of `dot`, laid out by Graphviz. It is one <svg> element, so a page can hold it.

    Raises:
        InputError: Graphviz is not installed.
        RunError: Graphviz failed.
    """
    if not (program := shutil.which("dot")):
        raise InputError(
            "the format svg needs Graphviz's program dot, which is not installed: install the "
            "package graphviz with apt, brew or conda, or export the format dot"
        )
    source = dot(mdp, coding, regions, properties, size)
    try:
        done = subprocess.run(
            [program, "-Tsvg"],
            input=source,
            capture_output=True,
            encoding="utf-8",
            timeout=_LAYOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"Graphviz found no layout within {_LAYOUT_SECONDS} seconds") from None
    if done.returncode:
        raise RunError(f"Graphviz failed: {done.stderr.strip()}")
    return done.stdout[done.stdout.index("<svg") :]


def _description(
    place: Place, mdp: LatentMdp, actions: UsualActions, regions: Regions
) -> list[str]:
    """The lines in a node, as Graphviz's HTML."""
    names = [_escaped(name) for name, held in columns_of(mdp).items() if held[place.state]]
    lines = [f"<b>{', '.join(names[i : i + 2])}</b>" for i in range(0, len(names), 2)]
    code = mdp.codes[[place.state]]
    lines += _observations(code, regions, mdp.signature.column_names)
    if not place.is_last:
        lines += _action(actions, np.flatnonzero(mdp.codes == code))
        return [*lines, f'<font color="#666666">{_number(100 * place.share)}% of steps</font>']
    return lines if mdp.ended[place.state] else [*lines, "<i>time runs out</i>"]


def _observations(code: np.ndarray, regions: Regions, names: Sequence[str]) -> list[str]:
    """The means of the numbers in which this code differs most from the rest."""
    (row,) = positions(regions.codes, code)
    if row < 0:
        return []
    offsets = regions.mean - np.average(regions.mean, axis=0, weights=regions.visits)
    spread = np.sqrt(np.average(offsets**2, axis=0, weights=regions.visits))
    unusual = np.argsort(-abs(offsets[row]) / np.where(spread > 0, spread, 1), kind="stable")
    is_exact = regions.low[row] == regions.high[row]
    return [
        f"{_escaped(names[column])} = {regions.low[row, column]:.6g}"
        if is_exact[column]
        else f"{_escaped(names[column])} \N{ALMOST EQUAL TO} {_number(regions.mean[row, column])}"
        for column in np.sort(unusual[:_MOST_COLUMNS])
    ]


def _action(actions: UsualActions, states: np.ndarray) -> list[str]:
    """A line on what is done in the states of one code, if that is known and is the same in all."""
    action, chance = actions.rows[states[0]], actions.chances[states].min()
    if action is None or np.ptp(actions.latent[states]):
        return []
    numbers = [str(x) if isinstance(x, int) else _number(x) for x in action]
    shown = ", ".join(numbers[:_MOST_COLUMNS]) + (", ..." if numbers[_MOST_COLUMNS:] else "")
    return [f"<i>action {shown}{f' (chance {_chance(chance)})' if chance < 1 else ''}</i>"]


def _arrow(edge: Edge, places: Sequence[Place]) -> str:
    nodes = {START: "start", ELSEWHERE: "elsewhere"}
    source, target = (nodes.get(end, f"s{end}") for end in (edge.source, edge.target))
    style = [f'label=" {_chance(edge.probability)} "', f"penwidth={0.6 + edge.probability:.2f}"]
    if not edge.is_direct:
        style.append("style=dashed")
    was_safe = edge.source == START or places[edge.source].role != "hazard"
    if was_safe and edge.target >= 0 and places[edge.target].role == "hazard":
        style.append(f'color="{_RED}" fontcolor="{_RED}"')
    return f"  {source} -> {target} [{' '.join(style)}]"


def _caption(drawn: Sketch, mdp: LatentMdp) -> str:
    share, roles = sum(place.share for place in drawn.places), {p.role for p in drawn.places}
    lines = [
        f"{len(drawn.places)} of {drawn.total:,} latent states, with {_number(100 * share)}% of "
        "all steps. Observations are means. Minor edges are left out."
    ]
    if len(np.unique(mdp.codes)) < mdp.size:
        lines.append(f"The model's {mdp.size:,} refined states are merged by code.")
    if not all(edge.is_direct for edge in drawn.edges):
        lines.append("A dashed edge may pass through states that are not drawn.")
    notes = {
        "Red breaks a property.": "hazard" in roles,
        "Blue is a target.": "goal" in roles,
        "Episodes stop at a double border.": any(place.is_last for place in drawn.places),
    }
    legend = [note for note, applies in notes.items() if applies]
    return "".join(f'{line}<br align="left"/>' for line in [" ", *lines, " ".join(legend)] if line)


def _chance(probability: float) -> str:
    """Two digits, or as many as it takes not to show 1 for something less."""
    texts = (f"{probability:.{digits}g}" for digits in range(2, 8))
    return next((text for text in texts if text != "1"), "1")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 10 <= abs(value) < 1e7 else f"{value:.2g}"


def _escaped(text: str) -> str:
    """Graphviz reads markup in a label, and also sequences such as \\N."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return html.escape(printable).replace("\\", "\\\\")
