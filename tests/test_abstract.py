"""Latent models of a user's own policy, held against exact solutions."""

import dataclasses
import json
import os
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import vae_mdp
from tests.toys import as_flags, played
from vae_mdp import InputError
from vae_mdp._support.journal import Journal
from vae_mdp.cli.main import main
from vae_mdp.latent.nearby_actions import NearbyActions
from vae_mdp.latent.provoking import provoke
from vae_mdp.latent.risk import View, fit_risk
from vae_mdp.latent.risk_coding import levels
from vae_mdp.logic.parser import parse
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.recording import Recording
from vae_mdp.sampling.sampler import resuming
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.task import signature_of

pytestmark = pytest.mark.usefixtures("few_replays")

SAFE, HORIZON = 'P>=0.5 [G !"fell"]', 8
TINY = {"fitting_episodes": 8, "episodes": 8, "workers": 1}


class Slope(gymnasium.Env):
    """It slides up or down by one, and falls at 4. Braking, action 1, halves the chance of up."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)

    def show(self):
        return np.float32([self.at])

    def info(self):
        return {"at": self.at}

    def up(self, action):
        return 0.25 if action else 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 1
        return self.show(), self.info()

    def step(self, action):
        self.at = max(0, self.at + (1 if self.np_random.random() < self.up(action) else -1))
        return self.show(), float(self.at < 4), self.at == 4, False, self.info()


def task_of(env=Slope, **changes):
    given = {"events": {"fell": lambda step: step.terminated}, "properties": [SAFE]}
    return vae_mdp.Task(env, horizon=HORIZON, reward_range=(0, 1), **given | changes)


def falling(ups, steps=HORIZON):
    """The exact chance, given that of going up from each of the four places."""
    chances = np.eye(5)[4]
    for _ in range(steps):
        chances[:4] = ups * chances[1:] + (1 - np.array(ups)) * chances[[0, 0, 1, 2]]
    return chances[1]


def braking_from(place):
    return lambda observations: (observations[:, 0] >= place).astype(int)


def predicted(run, text, **options):
    return run.check(text, **options).to_dict()["properties"][text]["predicted"]


TASK, LATE = task_of(), braking_from(3)


@pytest.fixture(scope="module", autouse=True)
def briefly():
    """Shorter recordings, and reports whose figures are built but not drawn."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("vae_mdp.runs.recording._MOST_STEPS", 300)
        patched.setattr("vae_mdp.report.page._image", lambda figure: "")
        patched.setattr("vae_mdp.report.page._automaton", lambda run: None)
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abstract")
    return vae_mdp.abstract(TASK, LATE, folder, fitting_episodes=300, episodes=600, workers=1).path


@pytest.fixture
def path(made, tmp_path):
    return shutil.copytree(made, tmp_path / "moved")


def test_the_models_and_the_certificate_are_those_of_the_policy_itself(made):
    run, ups = vae_mdp.load(made), [0.5, 0.5, 0.5, 0.25]
    exact = [falling(ups, steps) for steps in range(HORIZON + 1)]
    answers = [predicted(run, f'P=? [F<={steps} "fell"]') for steps in range(HORIZON + 1)]
    error, claim = run.certificate.model_error["refined"], run.certificate.properties[SAFE]
    assert abs(np.subtract(answers, exact)).max() <= min(error.upper, 0.05)
    assert claim.lower < 1 - exact[-1] < claim.upper
    assert predicted(run, 'P=? [F "fell"]', engine="storm") == pytest.approx(answers[-1])
    # The provoked episodes took both actions everywhere, and the policy takes one.
    count = RunFolder(made).abstraction.count
    assert len(count.choices) == np.count_nonzero(~count.stopped)
    assert predicted(run, 'P=? [F "end"]', model="count") == pytest.approx(exact[-1], abs=0.06)


def test_the_free_bits_rise_with_the_risk(made):
    coding = RunFolder(made).coding
    codes = coding.encode(np.arange(4.0)[:, None], np.zeros((4, 0), bool))
    assert codes[0] <= codes[1] < codes[2] < codes[3]
    assert len(list((made / "risks").iterdir())) == 1


def test_nothing_speaks_of_a_controller_and_its_parts_are_refused(path):
    run = vae_mdp.load(path, TASK)
    files = [*run.export(path / "m.prism"), *run.export(path / "m.dot"), run.report()]
    texts = [repr(run), run.certificate.details(), repr(run.check('Pmax=? [F "fell"]'))]
    texts += [file.read_text().replace("--teacher", "") for file in files]
    assert not any("controller" in text or "teacher" in text.lower() for text in texts)
    assert "policy_action" in run.latent_env().reset(seed=0, return_info=True)[1]
    states = json.loads((path / "m.states.json").read_text())["states"]
    assert {(x["mean"][0] == 3, *x["action"]) for x in states if not x["end"]} == {(0, 0), (1, 1)}
    for refused, message in [
        (lambda: run.controller, "no controller"),
        (run.tf_policy, "no controller"),
        (lambda: run.model, "no VAE model"),
        (lambda: run.export(path / "m.c"), "for a distilled controller"),
        (lambda: run.check(model="network"), "no network model"),
        (lambda: vae_mdp.distill(TASK, LATE, path), "run of abstract"),
        (lambda: vae_mdp.abstract(TASK, LATE, path, fitting_episodes=300), "finished"),
    ]:
        with pytest.raises(InputError, match=message):
            refused()


def test_whatever_plays_needs_the_runs_own_policy(path):
    run = vae_mdp.load(path, TASK)
    for playing in (run.certify, run.refine, run.explore, lambda: run.shield(SAFE)):
        with pytest.raises(InputError, match="pass policy= to load, or --teacher"):
            playing()
    with pytest.raises(InputError, match=r"not the run's policy.*another action"):
        vae_mdp.load(path, TASK, braking_from(2))
    with pytest.raises(InputError, match="not the run's policy"):
        run.shield(SAFE, braking_from(4))
    place = np.array(3)
    run = vae_mdp.load(path, TASK, braking_from(place))
    assert run.certificate.number == 1
    place -= 1
    with pytest.raises(InputError, match="not the run's policy"):
        run.certify()


def test_a_certificate_is_not_quoted_for_another_task_even_with_no_policy(path):
    other = task_of(events={"fell": lambda step: step.next_observation[:, 0] >= 3})
    assert vae_mdp.load(path, TASK).certificate.number == 1
    assert vae_mdp.load(path, other).certificate is None
    assert vae_mdp.load(path, other, LATE).certify(episodes=10, workers=1).number == 2
    assert vae_mdp.load(path, other).certificate.number == 2
    assert vae_mdp.load(path, TASK).certificate is None


def test_the_tracker_follows_a_replayed_episode(made):
    run, text = vae_mdp.load(made, TASK, LATE), 'P=? [F "fell"]'
    seed = run.certificate.properties[SAFE].failures[0].seed
    episode, tracker = run.replay(seed, properties=text), run.tracker()
    tracker.reset(episode["observations"][0])
    for observation in episode["observations"][1:-1]:
        tracker.step(observation)
    assert episode["ended"]
    assert tracker.predict(text) == pytest.approx(episode["predicted"][text][-2], abs=1e-6)


@pytest.mark.long
def test_a_shield_and_a_monitor_are_about_the_runs_policy(path):
    run = vae_mdp.load(path, TASK, LATE)
    shield = run.shield('P>=0.9 [G !"fell"]', exploring_episodes=300, episodes=300, workers=1)
    monitor = run.monitor(SAFE, 1, 0.3, training_episodes=300, episodes=100, workers=1)
    assert shield.certificate.baseline == monitor.certificate.policy == run.certificate.policy
    assert shield([[2]], [0]) == 1


def test_a_risk_with_a_deadline_gives_bits_of_the_observation_alone():
    signature = signature_of(TASK)
    prop, episodes = parse('P>=0.5 [F<=6 "fell"]', signature), played(TASK, range(300))
    risk = fit_risk(episodes, prop, View.of(signature, prop), np.random.default_rng(0))
    above = (levels(risk, episodes, 15)(np.arange(4.0)[:, None]) > 0).sum(axis=1)
    assert risk.view.memory
    assert above[0] > above[3]


def test_a_policy_that_no_seed_fixes_is_known_by_its_samples(monkeypatch):
    def braking(share):
        return policy_for(lambda obs: [os.urandom(1)[0] < 256 * share for _ in obs], TASK)

    monkeypatch.setattr("vae_mdp.runs.recording._SAMPLED_STEPS", 0)
    recording = Recording.of(TASK, braking(0.1), 20).knowing(TASK, braking(0.1))
    assert recording.difference(TASK, braking(0.1)) is None
    assert "episodes differ" in recording.difference(TASK, braking(0.9))


class Throttle(Slope):
    action_space = spaces.Box(-2, 2, (1,))

    def up(self, action):
        assert abs(action[0]) <= 2
        return 0.5 + action[0] / 8


def test_continuous_actions_are_explored_around_the_policys_own(tmp_path):
    task = task_of(Throttle, properties=[])
    run = vae_mdp.abstract(task, lambda obs: np.ones((len(obs), 1)), tmp_path, **TINY)
    run.explore(1200, workers=1)
    least = falling([0.375] * 4)  # The action 1, less the bounds' radius.
    assert predicted(run, 'Pmin=? [F "fell"]', model="explored") == pytest.approx(least, abs=0.06)
    assert run.optimal_policy('Pmin=? [F "fell"]', workers=1)([[2], [3]]).tolist() == [[-1], [-1]]


class Masked(Slope):
    def action_masks(self):
        return [True, self.at != 2]

    def up(self, action):
        assert self.action_masks()[action]
        return super().up(action)


def every_other_step(first=0):
    def new_episode():
        steps = iter(range(first, 99))
        return lambda observation, info: int(next(steps) % 2 and info["at"] != 2)

    return vae_mdp.Agent(new_episode)


@pytest.mark.long
def test_a_policy_with_memory_keeps_to_its_masks_while_it_is_explored(tmp_path):
    task, text = task_of(Masked), 'Pmin=? [F "fell"]'
    run = vae_mdp.abstract(task, every_other_step(), tmp_path, **TINY)
    with pytest.raises(InputError, match="not the run's policy"):
        vae_mdp.load(tmp_path, task, every_other_step(1))
    run.explore(1000, workers=1)
    least = falling([0.25, 0.25, 0.5, 0.25])
    assert predicted(run, text, model="explored") == pytest.approx(least, abs=0.03)
    best = run.optimal_policy(text, workers=1)
    assert best([[2], [3]], [0, 0], [[1, 0], [1, 1]]).tolist() == [0, 1]
    with pytest.raises(InputError, match="masks="):
        best([[2]], [0])
    assert not vae_mdp.certify(task, best, episodes=20, workers=1).void


class Screen(Slope):
    observation_space = spaces.Box(0, 255, (80, 80), np.uint8)

    def show(self):
        return np.full((80, 80), self.at, np.uint8)


@pytest.mark.long
def test_signals_stand_in_for_an_image(tmp_path):
    def policy(images):
        return (images[:, 0, 0] == 3).astype(int)

    task = task_of(Screen, labels={"low": lambda images: images[:, 0, 0] == 0})
    with pytest.raises(InputError, match="signals="):
        vae_mdp.abstract(task, policy, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    task = dataclasses.replace(task, signals={"at": lambda step: step.info["at"]})
    vae_mdp.abstract(task, policy, tmp_path, **TINY | {"fitting_episodes": 30})
    run, text = vae_mdp.load(tmp_path, task, policy), 'P=? [F "fell"]'
    episode, tracker = run.replay(3, properties=text), run.tracker()
    images = [np.full((80, 80), at) for at in (1, episode["signals"]["at"][1])]
    tracker.reset(images[0])
    with pytest.raises(InputError, match="signals= with at"):
        tracker.step(images[1])
    tracker.step(images[1], signals={"at": images[1][0, 0]})
    assert tracker.predict(text) == pytest.approx(episode["predicted"][text][1], abs=1e-6)
    assert run.explore(60, workers=1)["choices"] >= 8
    run.export(tmp_path / "m.drn", model="explored")
    assert json.loads((tmp_path / "m.states.json").read_text())["columns"] == ["at", "first state"]
    with pytest.raises(InputError, match="made of signals"):
        run.optimal_policy('Pmin=? [F "fell"]')


class Spoken(Slope):
    action_space = spaces.Dict({"brake": spaces.Discrete(2)})

    def up(self, action):
        return 1 - action["brake"]


def test_actions_that_are_objects_and_a_failure_that_cannot_be_provoked(tmp_path):
    task = task_of(Spoken)
    run = vae_mdp.abstract(task, lambda obs: {"brake": LATE(obs)}, tmp_path, **TINY)
    assert "carry no risk" in repr(run)
    assert predicted(run, 'P=? [F "fell"]') == 0
    with pytest.raises(InputError, match="no other action to explore"):
        run.explore()
    with pytest.raises(InputError, match="not the run's policy"):
        vae_mdp.load(tmp_path, task, lambda obs: {"brake": braking_from(2)(obs)})


def test_changes_to_several_choices_wrap_around_and_keep_to_the_masks():
    actions = NearbyActions(Actions.of(spaces.MultiDiscrete([2, 3], start=[0, 5])))
    own, masks = np.array([[1.0, 5.0]]), np.array([[1, 1, 1, 0, 1]], bool)
    assert actions.rows(np.arange(actions.count), own).tolist() == [[1, 5], [0, 5], [1, 6], [1, 7]]
    assert actions.allowed(own, masks).tolist() == [[True, True, False, True]]


@pytest.mark.long
def test_an_interrupted_run_goes_on_to_the_same_models_with_its_own_policy(tmp_path, monkeypatch):
    calls = {"left": np.inf}
    stepping = Slope.step

    def step(self, action):
        calls["left"] -= 1
        if calls["left"] < 0:
            raise KeyboardInterrupt
        return stepping(self, action)

    whole = vae_mdp.abstract(TASK, LATE, tmp_path / "whole", **TINY | {"fitting_episodes": 20})
    monkeypatch.setattr(Slope, "step", step)
    learn = vae_mdp.runs.abstracting.learn_risks

    def learn_briefly(sampler, *arguments):
        sampler.choose_way(range(99), is_long=True)
        calls["left"] = 150
        return learn(sampler, *arguments)

    def attempt(policy=LATE, seed=0):
        return vae_mdp.abstract(
            TASK, policy, tmp_path / "cut", seed, **TINY | {"fitting_episodes": 20}
        )

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("vae_mdp.runs.abstracting.learn_risks", learn_briefly)
        attempt()
    calls["left"] = np.inf
    with pytest.raises(InputError, match="has not finished"):
        vae_mdp.load(tmp_path / "cut")
    with pytest.raises(InputError, match="not the run's policy"):
        attempt(braking_from(2))
    with pytest.raises(InputError, match="seed was 0, and is now 1"):
        attempt(seed=1)
    first, second = (RunFolder(run.path).refined.to_arrays() for run in (whole, attempt()))
    np.testing.assert_equal(first, second)
    assert not (tmp_path / "cut" / "unfinished").exists()


def test_noise_that_the_task_rejects_is_given_up_also_when_the_work_resumes(tmp_path):
    class Fragile(Throttle):
        def up(self, action):
            assert action[0] < -1
            return 0.0

    task = task_of(Fragile)
    policy = policy_for(lambda obs: np.full((len(obs), 1), -2.0), task)
    prop, found = parse(SAFE, signature_of(task)), []
    for _ in range(2):
        with resuming(task, policy, 1, "", Journal(tmp_path, "provoke")) as sampler:
            with pytest.warns(UserWarning, match="is given up.*AssertionError"):
                found.append(provoke(sampler, [prop], range(120)).noises)
            sampler.memo.save()
    assert 0 < found[0].max() < 0.35
    np.testing.assert_equal(*found)


@pytest.mark.long
def test_vae_bits_tell_the_risk_among_larger_distractions(tmp_path):
    class Cluttered(Slope):
        observation_space = spaces.Box(-9, 9, (7,))

        def show(self):
            return np.float32([self.at, *self.np_random.uniform(-9, 9, 2).repeat(3)])

    settings = TINY | {"fitting_episodes": 150, "encoder": "vae", "vae_bits": 2, "vae_updates": 600}
    with pytest.raises(InputError, match='encoder="vae" cannot take this task'):
        vae_mdp.abstract(task_of(Spoken), LATE, tmp_path, **settings)
    run = vae_mdp.abstract(task_of(Cluttered), every_other_step(), tmp_path, **settings)
    rows = np.random.default_rng(0).uniform(-9, 9, (200, 3)).repeat([1, 3, 3], axis=1)
    rows[:, 0] = np.repeat([0, 3], 100)
    safe, risky = RunFolder(tmp_path).coding.encode(rows, np.zeros((200, 0), bool)).reshape(2, -1)
    assert np.mean(safe[:, None] == risky) < 0.05  # Two bits of the distractions would give 0.25.
    assert run.certificate.policy.description == "agent new_episode"
    assert run.certificate.latent_bits == 3


@pytest.mark.long
def test_the_commands_take_the_policy_as_teacher(tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(
        f"from {__name__} import *\nEARLY, BARE = braking_from(2), task_of(properties=[])"
    )
    run = [f"--run_dir={tmp_path / 'run'}", f"--task={file}:BARE"]
    own = [*run, f"--teacher={file}:LATE"]
    assert main(["abstract", *own, "--seed=3", *as_flags(TINY)]) == 0
    for command in ("certify", "refine", "explore"):
        assert main([command, *own, "--episodes=12", "--workers=1"]) == 0
    assert main(["replay", *own, "--seed=1"]) == 0
    assert main(["check", run[0], '--property=P=? [F "fell"]']) == 0
    assert "controller" not in capsys.readouterr().out
    assert main(["certify", *run]) == main(["certify", *run, f"--teacher={file}:EARLY"]) == 2
    assert "not the run's policy" in capsys.readouterr().err
