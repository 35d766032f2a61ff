"""A task whose default properties are about signals, in everything that a run does."""

import dataclasses

import numpy as np
import pytest

import vae_mdp
from tests.planning_toys import Ice, ice_task, untrained_run
from tests.toys import BRIEF, SIGN, played, sign_teacher
from vae_mdp import InputError, Signal
from vae_mdp.logic.parser import parse_all
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.training.failures import Expectations

ABOUT_SIGNALS = [
    "P>=0.95 [G (slip < 1)]",
    "P=? [F (slip > 0)]",
    "P>=0.01 [total(slip) <= 1]",
    "mean(total(slip)) <= 4",
    "quantile(0.5, least(reward)) =?",
]
PLAIN = 'P=? [F "odd"]'
ICE = dataclasses.replace(
    ice_task(),
    signals={"slip": Signal(lambda step: step.info["slipped"], range=(0, 1))},
    properties=[*ABOUT_SIGNALS, PLAIN],
    name="thin ice",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = untrained_run(ICE, tmp_path_factory.mktemp("ice"))
    assert run.refine(episodes=90, workers=1)["left_out"] == ABOUT_SIGNALS
    return run


@pytest.fixture(scope="module")
def certificate(run):
    return run.certify(episodes=200, workers=1)


def test_models_predict_nothing_about_signals(run):
    assert list(run.replay(0, properties=ICE.properties)["predicted"]) == [PLAIN]
    tracker = run.tracker()
    tracker.reset(0)
    for text in ABOUT_SIGNALS:
        with pytest.raises(InputError, match=r'the signal "slip"|is a statistic'):
            tracker.predict(text)
    run.explore(24, workers=1)
    with pytest.raises(InputError, match='do not know the signal "slip"'):
        run.optimal_policy("Pmin=? [F slip > 0]")


def test_an_export_names_what_it_leaves_out(run, tmp_path):
    with pytest.warns(UserWarning, match="do not know the signal") as warned:
        written = run.export(tmp_path / "model.drn")
    assert all(text in " ".join(str(one.message) for one in warned) for text in ABOUT_SIGNALS)
    assert written[1].read_text().count("Left out: latent models do not know the signal") == 5
    assert run.export(tmp_path / "model.dot")[0].read_text().startswith("digraph")


@pytest.mark.parametrize("task", [ICE, None])
def test_check_quotes_only_what_was_declared(run, certificate, task):
    loaded = vae_mdp.load(run.path, task)
    answers = loaded.check().to_dict()["properties"]
    for text in ABOUT_SIGNALS:
        claim, guarantee = certificate.properties[text], answers[text]["guarantee"]
        assert answers[text]["predicted"] is None
        assert (guarantee["lower"], guarantee["upper"]) == (claim.lower, claim.upper)
    assert answers["mean(total(slip)) <= 4"]["verdict"] == "holds"
    for text in ("P>=0.1 [G slip < 2]", "mean(greatest(slip)) <= 2"):
        later = loaded.check(text)
        assert later.to_dict()["properties"][text]["guarantee"] is None
        assert "must be declared beforehand" in repr(later)
        assert not later.passed


def test_a_certificate_is_not_quoted_for_another_definition_of_a_signal(run, certificate):
    doubled = {"slip": Signal(lambda step: 2 * step.info["slipped"], range=(0, 2))}
    assert certificate.task == "thin ice"
    assert vae_mdp.load(run.path, dataclasses.replace(ICE, name="renamed")).certificate
    assert vae_mdp.load(run.path, dataclasses.replace(ICE, signals=doubled)).certificate is None


def test_the_report_draws_comparisons(run, certificate):
    figures = run.figures()
    curves = figures[f"over time {ABOUT_SIGNALS[1]}"].axes[0].lines
    assert [curve.get_label() for curve in curves] == ["200 real episodes"]
    assert f"counterexample {ABOUT_SIGNALS[0]}" in figures
    assert "mean(total(slip))" in run.report().read_text()


@pytest.mark.parametrize("path", ["G (slip < 1)", "G !(slip > 0)", "greatest(slip) < 1"])
def test_a_shield_keeps_a_comparison(run, path):
    shield = run.shield(f"P>=0.95 [{path}]", exploring_episodes=400, episodes=200, workers=1)
    assert shield(np.arange(4), np.full(4, Ice.RUN)).tolist() == [Ice.RUN] * 3 + [Ice.WALK]
    assert shield.passed


def test_a_shield_refuses_a_statistic(run):
    with pytest.raises(InputError, match=r"mean\(total\(slip\)\) <= 4 is a statistic"):
        run.shield("mean(total(slip)) <= 4")


def test_training_looks_at_the_episodes_that_go_against_a_comparison(run):
    asked, actor = parse_all(ICE.properties[::2], signature_of(ICE)), run.controller.act
    episodes = played(ICE, range(100), actor)
    slips = episodes.events[:, 0].reshape(100, 6).sum(axis=1)
    failed = Expectations.of(ICE, asked, actor, range(10)).failed(episodes)
    assert failed.T.tolist() == [(slips > 0).tolist(), (slips > 1).tolist()]


@pytest.mark.long
def test_distilling_certifies_comparisons_and_statistics(tmp_path):
    texts = ["P>=0.99 [G reward > 0]", "P=? [total(reward) >= 4]", "cvar(0.5, total(reward)) =?"]
    task = dataclasses.replace(SIGN, properties=texts, signals={"paid": lambda step: step.reward})
    run = vae_mdp.distill(task, sign_teacher, tmp_path, replay="local", **BRIEF)
    assert list(run.certificate.properties) == texts
