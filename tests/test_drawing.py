"""The picture of a latent chain: what is kept, its probabilities, and real Graphviz."""

import dataclasses
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import vae_mdp
from tests.toys import ROOT, chain_model
from vae_mdp.export import drawing
from vae_mdp.export.sketch import ELSEWHERE, START, sketch
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.regions import Regions
from vae_mdp.logic.parser import parse_all


def edges_by_state(drawn):
    state = dict(enumerate(place.state for place in drawn.places)) | {START: "in", ELSEWHERE: "out"}
    return {
        (state[e.source], state[e.target]): (round(e.probability, 9), e.is_direct)
        for e in drawn.edges
    }


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter() if node.tag.endswith("}text")]


def test_edges_pass_through_states_that_are_not_drawn():
    """0 and 2 are busy. 1 lies between them, and leads to the trap 3 a fifth of the time."""
    matrix = [[0.9, 0.1, 0, 0], [0, 0.5, 0.4, 0.1], [0.01, 0, 0.99, 0], [0, 0, 0, 1]]
    assert edges_by_state(sketch(chain_model(matrix, {}, horizon=100), [], 2)) == {
        ("in", 0): (1, True),
        (0, 0): (0.9, True),
        (0, 2): (0.08, False),
        (0, "out"): (0.02, False),
        (2, 2): (0.99, True),
        (2, 0): (0.01, True),
    }


def test_each_hazard_is_drawn_with_its_way_in_however_rare():
    matrix = np.zeros((40, 40))
    matrix[:36, :36] = np.random.default_rng(0).dirichlet(np.ones(36), 36)
    matrix[[5, 9], [36, 37]] = 1e-6
    matrix[[36, 37, 38, 39], [38, 39, 0, 0]] = 1
    mdp = chain_model(matrix / matrix.sum(1, keepdims=True), {"hot": [38], "cold": [39]})
    drawn = sketch(mdp, parse_all('P>=0.9 [G !"hot" & !"cold"]', mdp.signature), 8)
    edges, states = edges_by_state(drawn), {place.state for place in drawn.places}
    assert {place.state for place in drawn.places if place.role == "hazard"} == {38, 39}
    assert edges[36, 38] == edges[37, 39] == (1, True)
    assert {source for source, target in edges if source != target} == states | {"in"}
    assert {target for source, target in edges if source != target} == states


def test_states_that_share_a_code_are_drawn_as_one():
    clocked = chain_model(np.eye(5)[[1, 2, 3, 4, 4]], {"goal": [4]}, horizon=5)
    mdp = dataclasses.replace(clocked, codes=clocked.codes[[0, 0, 0, 0, 4]])
    edges = edges_by_state(sketch(mdp, [], 12))
    assert (edges[0, 0], edges[0, 4]) == ((0.75, True), (0.25, True))


def test_users_text_stays_text():
    label, column = "<b>a</b> &amp; \\N é", 'x"]; evil [\\l'
    mdp = chain_model([[0.999, 0.001], [0, 1]], {label: [1]})
    signature = dataclasses.replace(mdp.signature, observation_names=(column,))
    regions = Regions.of(mdp.codes, np.array([[0.5], [2.0]]))
    mdp = dataclasses.replace(mdp, signature=signature)
    found = texts(drawing.svg(mdp, Coding(signature), regions, []))
    assert {label, f"{column} = 0.5", "action 0", "start"} <= set(found)
    assert "0.999" in [text.strip() for text in found]


def test_a_run_exports_its_picture(tmp_path, monkeypatch):
    run = vae_mdp.load(shutil.copytree(ROOT / "tests/data/format1", tmp_path / "run"))
    (path,) = run.export(tmp_path / "chain.svg")
    assert any("safe_angle" in text for text in texts(path.read_text()))
    with pytest.raises(vae_mdp.InputError, match="no kind mdp"):
        run.export(tmp_path / "chain.dot", kind="mdp")
    monkeypatch.setenv("PATH", "")
    assert run.export(tmp_path / "chain.dot")[0].read_text().startswith("digraph")
    with pytest.raises(vae_mdp.InputError, match="needs Graphviz"):
        run.export(tmp_path / "chain.svg")
