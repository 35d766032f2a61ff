"""The search for rare failures, against exact rates, and the replay of what it finds."""

import contextlib
import dataclasses
import functools
import json
import random
import shlex
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom

import vae_mdp
from benchmarks import noisy, rare
from tests.planning_toys import ice_task, untrained_run
from tests.toys import ROOT, played
from vae_mdp._support import storage
from vae_mdp.pac.examples import example_of
from vae_mdp.policies.policy import RowPolicy
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.search import Search
from vae_mdp.runs.searching import SearchRequest, make_search
from vae_mdp.runs.store import Store
from vae_mdp.safety.search.splitting import Climb, split
from vae_mdp.safety.search.starts import worst_starts
from vae_mdp.sampling.copies import branched, checked_seed
from vae_mdp.sampling.runner import Runner, Way
from vae_mdp.tasks.task import signature_of

SAFE = 'P>=0.99 [G !"full"]'


def searched(task, policy, text, episodes, folder, workers=1):
    """With no run around it, whose report would take longer than the search."""
    request = SearchRequest.of(task, policy_for(policy, task), text, episodes)
    describe = functools.partial(example_of, codes=None)
    return Search(make_search(Store(folder), request, 0, workers, describe, True))


@pytest.mark.parametrize("scores", [[0, 1, 2, 3], [0, 2, 1, 1]])
def test_splitting_is_unbiased_with_ties_jumps_early_ends_and_any_score(scores):
    # From 0 to 3, an episode goes up, goes down, ends, or jumps to the failure at 4.
    moves, chances, horizon = (1, -1, None, 4), (0.3, 0.5, 0.19, 0.01), 7
    chain = 0.3 * np.eye(5, k=1) + 0.5 * np.eye(5, k=-1)
    chain[0, 0], chain[:, 4], chain[4] = 0.5, chain[:, 4] + 0.01, np.eye(5)[4]
    exact = np.linalg.matrix_power(chain, horizon)[:2, 4] @ (0.9, 0.1)
    dice, generator, scores = random.Random(0), np.random.default_rng(0), [*scores, np.inf]

    def climb(state, step):
        rungs = [(step, scores[state], state)]
        for move in dice.choices(moves, chances, k=horizon - step):
            if move is None or state == 4:
                break
            step, state = step + 1, min(max(state + move, 0), 4)
            if scores[state] > rungs[-1][1]:
                rungs.append((step, scores[state], state))
        return Climb(0, *np.array(rungs, float).T)

    def copies(parents):
        return [climb(int(one.marks[0]), int(one.steps[0])) for one in parents]

    weights, estimates = np.repeat([0.9, 0.1], 6) / 6, []
    for _ in range(1200):
        climbs = [climb(start, 0) for start in [0] * 6 + [1] * 6]
        estimates.append(split(climbs, weights, copies, 50, 0.05, generator).sum())
    error = np.std(estimates) / np.sqrt(len(estimates))
    assert abs(np.mean(estimates) - exact) < 3 * error < 0.15 * exact


@pytest.mark.parametrize("sign", [1, -1])
def test_ranked_starts_are_unbiased_even_in_the_wrong_order(sign):
    generator, estimates = np.random.default_rng(0), []
    for _ in range(400):
        starts = generator.random(400)
        picked, weights = worst_starts(sign * np.column_stack([starts, starts]), 40, generator)
        assert len(set(picked)) == 40
        estimates.append(weights[starts[picked] > 0.98].sum())
    assert np.mean(estimates) == pytest.approx(0.02, abs=3 * np.std(estimates) / 20)
    assert (np.std(estimates) < np.sqrt(0.02 * 0.98 / 40) / 2) == (sign == 1)


class Sources(gymnasium.Env):
    """Shows a draw from each kind of generator, and the action."""

    observation_space = gymnasium.spaces.Box(0, 1, (6,), np.float64)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, uses_global=True):
        self.uses_global = uses_global

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.parts = {"wind": random.Random(seed).random}
        self.terrain, self.level = np.random.default_rng(7), np.random.default_rng(seed % 100)
        return np.zeros(6), {}

    def step(self, action):
        fresh = (
            self.np_random.random(),
            self.parts["wind"](),
            np.random.rand() if self.uses_global else 0,
        )
        drawn = [*fresh, action[0], self.terrain.random(), self.level.random()]
        return np.array(drawn), 0.0, False, False, {}


def with_its_own_generator():
    generator = np.random.default_rng(np.random.randint(2**31))
    return lambda observation, info: generator.random(1)


@pytest.mark.parametrize("is_agent", [False, True])
def test_a_copy_follows_its_parent_and_then_redraws_all_that_is_random(is_agent):
    task = vae_mdp.Task(Sources, horizon=6, reward_range=(0, 1))
    policy = RowPolicy.uniform(signature_of(task))
    policy = policy_for(vae_mdp.Agent(with_its_own_generator), task) if is_agent else policy
    child = branched(3, 2, 1)
    with contextlib.closing(Runner(task, policy)) as runner:
        seeds = [3, child, branched(child, 4, 2), checked_seed("3+2:1")]
        parent, copy, grandchild, again = (x.observations for x in runner.play(seeds, Way()))
    for old, new, step in (parent, copy, 2), (copy, grandchild, 4):
        assert (old == new)[: step + 1].all()
        assert (old != new)[step + 1 :, :4].all()
    assert (parent == grandchild)[:, 4:].all()  # Another terrain would be another task.
    assert (again == copy).all()


@pytest.mark.parametrize("lag", [0, 1, 3])
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_generators_with_one_seed_still_give_the_same_numbers_in_a_copy(make, lag):
    class Echo(Sources):
        def reset(self, *, seed=None, options=None):
            self.voices = make(seed), make(seed), make(seed + 1)
            for _ in range(lag):
                self.voices[0].random()
            return np.zeros(6), {}

        def step(self, action):
            return np.tile([one.random() for one in self.voices], 2), 0.0, False, False, {}

    task = vae_mdp.Task(Echo, horizon=12, reward_range=(0, 1))
    seeds = [3, branched(3, 2, 1), branched(branched(branched(3, 2, 1), 3, 2), 7, 3)]
    with contextlib.closing(Runner(task, RowPolicy.uniform(signature_of(task)))) as runner:
        parent, *copies = (x.observations[1:] for x in runner.play(seeds, Way()))
        assert (runner.play(seeds, Way(3))[2].observations[1:] == copies[1]).all()
    for copy in copies:
        assert (copy[: 12 - lag, 0] == copy[lag:, 1]).all()
        assert (copy[:2, :3] == parent[:2, :3]).all()
        assert (copy[2:, [0, 2]] != parent[2:, [0, 2]]).all()
        assert not np.isin(copy[:, 2], copy[:, 0]).any()


def test_a_batch_plays_the_same_copies():
    task = vae_mdp.Task(lambda: Sources(False), horizon=6, reward_range=(0, 1))
    seeds = [branched(3, 2, 1), 3, branched(branched(4, 0, 2), 5, 3)]
    with contextlib.closing(Runner(task, RowPolicy.uniform(signature_of(task)))) as runner:
        plain, batch = (runner.play(seeds, way).observations for way in (Way(), Way(4)))
        assert runner.episodes == 7  # The trial, and no batch that fell back to the plain loop.
    assert (plain == batch).all()


@pytest.mark.parametrize("text", ["7", "7+3", "7+3:0", "7+5:1+3:2", "99999999999+1:1", "7+1:1;ls"])
def test_a_malformed_seed_is_refused(text):
    with pytest.raises(vae_mdp.InputError, match="seed must"):
        checked_seed(text)


class Counted(rare.Queue):
    """Counts the episodes that take a step, gives up at one of them, and renders."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    episodes, fatal = 0, None

    def reset(self, *, seed=None, options=None):
        self.is_new = True
        return super().reset(seed=seed)

    def step(self, action):
        Counted.episodes, self.is_new = Counted.episodes + self.is_new, False
        if Counted.episodes == Counted.fatal:
            raise OSError("the simulator is gone")
        return super().step(action)

    def render(self):
        return np.full((4, 4, 3), 20 * self.jobs, np.uint8)


QUEUE = dataclasses.replace(rare.queue_task(10, 14), env=Counted)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = untrained_run(QUEUE, tmp_path_factory.mktemp("search") / "run")
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("vae_mdp.report.page._image", lambda figure: "")
        patched.setattr(Counted, "episodes", 0)
        return run, run.search(SAFE, 3000, workers=1), Counted.episodes


def test_it_estimates_a_rare_failure_that_no_action_provokes(finished):
    _, found, counted = finished
    figures, exact = found.to_dict(), rare.queue_rate(10, 14)
    assert exact < 1e-4
    assert exact / 3 < found.estimate < exact * 3
    assert found.estimate == pytest.approx(np.mean(found.estimates))
    assert figures["episodes"] <= counted <= 3000
    assert figures["risk"] == {"episodes": 300, "provoked": 275, "stored": False, "learnt": False}
    assert "independent repeats gave" in repr(found)
    assert "no guarantee" in repr(found)


def test_each_failure_is_possible_and_replays(finished, tmp_path):
    run, found, _ = finished
    for failure in found.failures:
        jobs = np.ravel(failure["observations"])
        assert jobs.max() >= 10
        assert ((abs(np.diff(jobs)) == 1) | (jobs[1:] == 0)).all()
    failure = json.loads(json.dumps(found.failures[0]))
    assert (
        vae_mdp.load(run.path, QUEUE).replay(failure["seed"], video=tmp_path / "a.gif") == failure
    )
    with Image.open(tmp_path / "a.gif") as video:
        video.seek(video.n_frames - 1)
        assert video.convert("L").getpixel((0, 0)) == 20 * failure["observations"][-1][0]
    alone = vae_mdp.replay(QUEUE, rare.idle, failure["seed"])
    assert alone["observations"] == failure["observations"]
    assert f"--seed={failure['seed']}" in (run.path / "report.html").read_text()


def test_a_failure_does_not_replay_as_another_episode(finished):
    class Calm(rare.Queue):
        def step(self, action):
            return 0, 0.0, False, False, {}

    run, found, _ = finished
    with pytest.raises(vae_mdp.InputError, match="give another episode"):
        vae_mdp.load(run.path, dataclasses.replace(QUEUE, env=Calm)).replay(
            found.failures[0]["seed"]
        )


def test_a_search_opens_without_its_task_and_damage_is_named(finished, tmp_path):
    run, found, _ = finished
    path = shutil.copytree(run.path, tmp_path / "moved") / "searches/0001.npz"
    (stored,) = vae_mdp.load(tmp_path / "moved").searches
    assert (stored.to_dict(), stored.failures) == (found.to_dict(), found.failures)
    header, _ = storage.read_arrays(path)
    header["episodes"][0]["observations"].pop()
    storage.write_arrays(path, header, {})
    with pytest.raises(vae_mdp.InputError, match=r"0001\.npz is truncated or damaged"):
        _ = vae_mdp.load(tmp_path / "moved").searches


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((SAFE, 10), "episodes must lie"),
        (([SAFE],), "one property"),
        (("mean(total(reward)) =?",), "statistic"),
    ],
)
def test_bad_arguments_are_refused(finished, arguments, complaint):
    with pytest.raises(vae_mdp.InputError, match=complaint):
        finished[0].search(*arguments)


def test_it_resumes_to_the_same_result_and_then_reuses_its_risk(tmp_path, monkeypatch):
    task = dataclasses.replace(rare.queue_task(7, 8), env=Counted)
    whole = searched(task, rare.idle, SAFE, 800, tmp_path / "whole")
    monkeypatch.setattr(Counted, "episodes", 0)
    monkeypatch.setattr(Counted, "fatal", 600)
    with pytest.raises(vae_mdp.RunError, match="the simulator is gone"):
        searched(task, rare.idle, SAFE, 800, tmp_path)
    Counted.episodes, Counted.fatal = 0, None
    resumed = searched(task, rare.idle, SAFE, 800, tmp_path)
    assert (resumed.to_dict(), resumed.failures) == (whole.to_dict(), whole.failures)
    assert Counted.episodes < 550
    assert not (tmp_path / "unfinished").exists()
    assert "266 earlier episodes" in repr(searched(task, rare.idle, SAFE, 300, tmp_path))

    Counted.episodes, Counted.fatal = 0, 200
    with pytest.raises(vae_mdp.RunError, match="the simulator is gone"):
        searched(task, rare.idle, SAFE, 300, tmp_path)
    stricter = dataclasses.replace(task, labels={"full": lambda jobs: jobs >= 4})
    with pytest.raises(vae_mdp.InputError, match=r"has changed: .*the label 'full'"):
        searched(stricter, rare.idle, SAFE, 300, tmp_path)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ('P>=0.9 [G !"slipped"]', 1 - 0.875**5),
        pytest.param('P<=0.1 [F<=1 "odd"]', 0.75, marks=pytest.mark.long),
    ],
)
def test_a_common_failure_gets_its_rate_too(text, exact, tmp_path):
    found = searched(ice_task(), lambda tiles: np.ones(len(tiles), int), text, 1500, tmp_path)
    assert found.estimate == pytest.approx(exact, abs=0.05)


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("P>=0.9 [total(up) <= 11]", binom.sf(11, 14, 0.3)),
        ("P>=0.9 [F<=9 (up < 1)]", 0.3**9),
    ],
)
def test_totals_and_deadlines(text, exact, tmp_path):
    class Arrivals(rare.Queue):
        def step(self, action):
            before = self.jobs
            return *super().step(action)[:4], {"up": self.jobs > before}

    task = vae_mdp.Task(Arrivals, {}, 14, (0, 1), signals={"up": lambda step: step.info["up"]})
    assert exact / 3 < searched(task, rare.idle, text, 4000, tmp_path).estimate < exact * 3 < 1e-4


@pytest.mark.long
def test_starts_are_ranked_where_nothing_else_is_random(tmp_path):
    task, exact = rare.braking_task(5.7), rare.braking_rate(5.7)
    found = searched(task, rare.brake, task.properties[0], 900, tmp_path)
    assert exact / 3 < found.estimate < exact * 3 < 1 / 900
    gap, speed = rare.Braking(5.7).reset(seed=found.failures[0]["seed"])[0]
    assert gap < 4 * speed
    assert "only starts were ranked" in repr(found)


@pytest.mark.long
def test_long_episodes_get_a_foresight_from_provoked_ones_even_with_a_stored_risk(tmp_path):
    task, text = dataclasses.replace(noisy.ledge, horizon=500), noisy.ledge.properties[0]
    first, second = (searched(task, noisy.ledge_teacher, text, 300, tmp_path) for _ in range(2))
    assert [one.to_dict()["risk"]["stored"] for one in (first, second)] == [False, True]
    assert second.to_dict()["provoking_episodes"] == 100
    plain = played(task, range(256), policy_for(noisy.ledge_teacher, task)).terminated.mean()
    assert [first.estimate, second.estimate] == pytest.approx([plain, plain], abs=0.1)


def test_finding_nothing_proves_nothing(tmp_path):
    found = searched(rare.queue_task(9, 5), rare.idle, SAFE, 300, tmp_path)
    assert (found.failures, found.estimate) == ([], 0)
    assert "proves nothing" in repr(found)


@pytest.mark.parametrize("from_jobs", [0, 4])
def test_randomness_that_no_seed_fixes_is_refused(from_jobs, tmp_path):
    class Hidden(rare.Queue):
        def step(self, action):
            is_hidden = self.jobs >= from_jobs
            return (
                super().step(action)[0],
                is_hidden * random.SystemRandom().random(),
                False,
                False,
                {},
            )

    task = dataclasses.replace(rare.queue_task(10, 12), env=Hidden)
    with pytest.raises(vae_mdp.InputError, match="the seed must fix each one"):
        searched(task, rare.idle, SAFE, 2000, tmp_path)
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.long
def test_the_commands_on_a_policy_of_ones_own_with_workers(tmp_path):
    brief = {"fitting_episodes": 100, "episodes": 20, "workers": 1}
    run = vae_mdp.abstract(noisy.ledge, noisy.ledge_teacher, tmp_path / "run", **brief)
    here = shutil.copytree(run.path, tmp_path / "here")

    def command(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "vae_mdp", *arguments], capture_output=True, text=True, cwd=ROOT
        )
        assert done.returncode == 0, done.stderr
        return done

    text = noisy.ledge.properties[0]
    given = "--task=benchmarks/noisy.py:ledge", "--teacher=benchmarks/noisy.py:ledge_teacher"
    done = command(
        "search",
        f"--run_dir={run.path}",
        *given,
        f"--property={text}",
        "--episodes=300",
        "--workers=2",
    )
    assert "Searching" in done.stderr
    found = searched(noisy.ledge, noisy.ledge_teacher, text, 300, here)
    assert (run.searches[0].estimates, found.to_dict()["risk"]["stored"]) == (found.estimates, True)
    table = command(*shlex.split(done.stdout.partition("Replay a failure: vae-mdp")[2])).stdout
    assert "fell" in table.splitlines()[-2]
