"""Spaces that only certifying takes: images, texts, large choices, and Dict or Tuple actions."""

import contextlib
import itertools
import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import vae_mdp
from tests.test_manual import blocks
from vae_mdp import Agent, InputError, Task, certify
from vae_mdp.cli import episode_table
from vae_mdp.policies.loading import load_policy
from vae_mdp.sampling.runner import Runner, Way
from vae_mdp.tasks.task import signature_of

SAFE = 'P=? [G !"bad"]'
IMAGE = spaces.Box(0, 255, (96, 96, 3), np.uint8)
FIELD = spaces.Box(-1, 1, (100, 100), np.float64)
ONE = spaces.Box(0, 9, (1,))


class Dice(gymnasium.Env):
    """Throws a die at each step, and ends at a 0. `show` makes the observation of the throw."""

    def __init__(self, space, show, actions=None, pay=float):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(2)
        self.show, self.pay = show, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(1), {}

    def step(self, action):
        self.die = int(self.np_random.integers(6))
        return self.show(self.die), self.pay(action) * self.die, self.die == 0, False, {}


def task_of(env, **more):
    return Task(env, **{"horizon": 6, "reward_range": (-1e17, 1e17), **more})


def zero(observations):
    return np.zeros(len(observations), int)


def by_hand(env, act, seeds, is_bad):
    """The number of safe episodes and the mean return, from a loop that shares no code."""
    safe, returns = 0, []
    for seed in seeds:
        (observation, _), total, bad = env.reset(seed=seed), 0.0, False
        for _ in range(6):
            observation, reward, ended, _, _ = env.step(action := act(observation))
            total, bad = total + reward, bad or is_bad(env.die, action)
            if ended:
                break
        safe += not bad
        returns.append(total)
    return safe, pytest.approx(np.mean(returns), rel=1e-12)


def counted(certificate):
    assert not certificate.void
    safe = round(certificate.properties[SAFE].estimate * certificate.episodes)
    return safe, certificate.return_.estimate


def reused_frame():
    frame = np.zeros(IMAGE.shape, np.uint8)

    def show(die):
        frame[5, 7, 1] = die
        return frame

    return show


def as_graph(die):
    return spaces.GraphInstance(np.ones((die + 1, 1), np.float32), None, None)


def read_image(batch):
    assert batch.dtype == np.uint8
    return batch[:, 5, 7, 1]


def read_text(batch):
    assert batch.dtype == object and type(batch[0]) is str
    return np.array([len(text) for text in batch])


# A space, a maker of its `show`, and how to read the throws from a batch.
OBSERVED = {
    "image": (IMAGE, reused_frame, read_image),
    "board": (
        spaces.Box(0, 5, (6, 8, 2), np.uint8),
        lambda: lambda die: np.full((6, 8, 2), die, np.uint8),
        read_image,
    ),
    "field": (FIELD, lambda: lambda die: np.full(FIELD.shape, die / 8), lambda x: x[:, 0, 0] * 8),
    "text": (spaces.Text(9, min_length=0), lambda: lambda die: "a" * die, read_text),
    "huge": (spaces.Discrete(2**62), lambda: lambda die: 2**61 + die, lambda x: x - 2**61),
    "large": (spaces.Discrete(10**12), lambda: lambda die: 10**11 + die, lambda x: x - 10**11),
    "sequence": (
        spaces.Sequence(spaces.Discrete(2)),
        lambda: lambda die: (1,) * die,
        lambda batch: np.array([len(one) for one in batch]),
    ),
    "graph": (
        spaces.Graph(ONE, None),
        lambda: as_graph,
        lambda batch: np.array([len(one.nodes) - 1 for one in batch]),
    ),
    "nested": (
        spaces.Dict(a=spaces.Tuple([spaces.Text(9), IMAGE]), b=ONE),
        lambda: lambda die: {"a": ("go", reused_frame()(die)), "b": np.float32([die])},
        lambda x: (read_image(x["a"][1]) + x["b"][:, 0] + read_text(x["a"][0]) - 2) / 2,
    ),
}


@pytest.mark.parametrize("name", OBSERVED)
def test_any_observation_gives_the_counts_of_a_plain_loop(name, tmp_path, monkeypatch):
    space, make_show, read = OBSERVED[name]
    monkeypatch.setattr("vae_mdp.sampling.sampler.SECONDS_WORTH_BATCHES", 0)
    task = task_of(
        lambda: Dice(space, make_show()),
        labels={"five": lambda obs: read(obs) == 5},
        events={"bad": lambda step: read(step.next_observation) > read(step.observation) + 2},
    )

    def policy(obs):
        return read(obs) % 2

    certificate = certify(task, policy, SAFE, 60, baseline=policy, output=tmp_path, workers=1)
    env, safe, returns = Dice(ONE, int), 0, []
    for seed in certificate.seeds:
        throws = [env.reset(seed=seed)[0]]
        while throws[-1] and len(throws) <= 6:
            throws.append(env.step(0)[0])
        safe += all(b <= a + 2 for a, b in itertools.pairwise(throws))
        returns.append(sum(a % 2 * b for a, b in itertools.pairwise(throws)))
    assert counted(certificate) == (safe, pytest.approx(np.mean(returns)))
    assert "disagreed" not in str(certificate)
    width = {"board": 96, "large": 1, "nested": 1}.get(name, 0)
    example = next(iter(certificate.properties[SAFE].named_examples.values()))
    assert {len(row) for row in example["observations"]} == {width}
    assert "steps, return" in episode_table.of_teacher(task, policy, 3, None, None)
    with pytest.raises(InputError, match=r"cannot take this task: .*certify takes it"):
        vae_mdp.distill(task, policy, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["image", "text", "huge"])
def test_a_vector_environment_gives_the_same_episodes(name):
    space, make_show, read = OBSERVED[name]

    def env():
        return Dice(space, lambda die: make_show()(die))

    def vector_env(count):
        same_step = gymnasium.vector.AutoresetMode.SAME_STEP
        copies = gymnasium.vector.SyncVectorEnv([env] * count, autoreset_mode=same_step)
        return gymnasium.vector.VectorWrapper(copies)

    task = task_of(env, labels={"zero": lambda obs: read(obs) == 0}, vector_env=vector_env)
    policy = load_policy(lambda obs: read(obs) % 2, signature_of(task))
    with contextlib.closing(Runner(task, policy)) as runner:
        plain, vector = (runner.play(range(8), way) for way in (Way(), Way(8, vector=True)))
    assert plain.labels.any()
    np.testing.assert_equal(vector.labels, plain.labels)
    np.testing.assert_equal(vector.observations, plain.observations)


def one_cell(space, value):
    cells = np.full(space.shape, 0.5 if space is FIELD else 200, space.dtype)
    cells.flat[77] += value
    return cells


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (IMAGE, lambda count: one_cell(IMAGE, count % 7)),
        (FIELD, lambda count: one_cell(FIELD, count % 7 / 1000)),
        (spaces.Text(9), lambda count: f"room {count % 7}"),
        (spaces.Discrete(10**12), lambda count: 10**11 + count % 7),
        (spaces.Sequence(ONE), lambda count: (np.float32([count % 7]),)),
    ],
)
def test_memory_that_shows_in_one_cell_or_letter_voids(space, show):
    class Remembering(Dice):
        count = 0

        def reset(self, **keywords):
            self.count += 1
            self.show = lambda _: show(self.count)
            return super().reset(**keywords)

    assert certify(task_of(lambda: Remembering(space, None)), zero, episodes=40, workers=1).void


@pytest.mark.parametrize("space", [FIELD, spaces.Sequence(FIELD)])
def test_rounding_in_a_large_real_part_is_no_difference(space):
    calls, signs = itertools.count(), np.resize([1, -1], FIELD.shape)

    def show(die):
        cells = signs * (die + 1) / 8 * (1 + 1e-13 * next(calls))
        return cells if space is FIELD else (cells,)

    certificate = certify(task_of(lambda: Dice(space, show)), zero, episodes=30, workers=1)
    assert not certificate.void and certificate.independence.replayable


def test_a_nan_in_a_large_part_is_refused():
    task = task_of(lambda: Dice(FIELD, lambda _: one_cell(FIELD, np.nan)))
    with pytest.raises(InputError, match="NaN"):
        certify(task, zero)


def test_frames_are_not_kept():
    class Endless(Dice):
        def step(self, action):
            return super().step(action)[0], 0.0, False, False, {}

    task = task_of(lambda: Endless(IMAGE, reused_frame()), horizon=500)
    tracemalloc.start()
    certify(task, zero, episodes=2, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 96 * 96 * 3 / 2


NESTED = spaces.Dict(
    gear=spaces.Discrete(6), rest=spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Text(9)])
)
# A space, one action for a throw, a batch for a batch of throws, and what an action pays.
ACTED = {
    "large": (spaces.Discrete(2**52), lambda x: 2**51 + x, lambda x: 2**51 + x, lambda a: a % 8),
    "unbounded": (
        spaces.Box(-np.inf, np.inf, (1,)),
        lambda x: np.array([x * 1e9 / 7]),
        lambda x: x[:, None] * 1e9 / 7,
        lambda a: float(a[0]),
    ),
    "integers": (
        spaces.Box(-5, 5, (2,), np.int32),
        lambda x: np.array([-x, 1]),
        lambda x: np.column_stack([-x, x * 0 + 1]),
        lambda a: int(a[0]),
    ),
    "text": (spaces.Text(9), lambda x: "a" * x, lambda x: ["a" * n for n in x], len),
    "nested": (
        NESTED,
        lambda x: {"gear": x, "rest": (np.array([x / 3]), "a" * x)},
        lambda x: {"gear": x, "rest": (x[:, None] / 3, np.array(["a" * n for n in x]))},
        lambda a: a["gear"] + float(a["rest"][0][0]) + len(a["rest"][1]),
    ),
}


@pytest.mark.parametrize("as_agent", [False, True])
@pytest.mark.parametrize("name", ACTED)
def test_any_action_gives_the_counts_of_a_plain_loop(name, as_agent, tmp_path, monkeypatch):
    space, act, act_on_batch, pay = ACTED[name]
    monkeypatch.setattr("vae_mdp.sampling.sampler.SECONDS_WORTH_BATCHES", 0)

    def env():
        return Dice(spaces.Discrete(6), int, space, pay)

    def is_fourth(step):
        batch = step.action
        if name == "nested":
            return (batch["gear"] == 4) & (batch["rest"][0][:, 0] == 4 / 3)
        return np.array([pay(one) == pay(act(4)) for one in batch])

    task = task_of(env, events={"bad": is_fourth})
    policy = Agent(lambda: lambda obs, _: act(int(obs))) if as_agent else act_on_batch
    certificate = certify(task, policy, SAFE, 60, baseline=act_on_batch, output=tmp_path, workers=1)
    expected = by_hand(env(), act, certificate.seeds, lambda _, a: pay(a) == pay(act(4)))
    assert counted(certificate) == expected
    assert "disagreed" not in str(certificate)
    assert str(vae_mdp.Certificate.load(tmp_path / "certificate.json")) == str(certificate)
    if name != "integers":  # Those can be distilled.
        with pytest.raises(InputError, match="certify takes"):
            vae_mdp.distill(task, act_on_batch, tmp_path / "run")
        assert not (tmp_path / "run").exists()


def test_an_agents_action_arrives_as_it_was_given_unless_it_is_clipped():
    got, action = [], {"gear": np.int8(2), "rest": [[3.0], "go"]}

    def env():
        return Dice(spaces.Discrete(6), int, NESTED, lambda a: got.append(a) or 0)

    certify(task_of(env), Agent(lambda: lambda *_: action), episodes=3, workers=1)
    assert {repr(one) for one in got} == {repr(action)}
    got.clear()
    certify(
        task_of(env, clip_actions=True), Agent(lambda: lambda *_: action), episodes=3, workers=1
    )
    assert {float(one["rest"][0][0]) for one in got} == {1}


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (spaces.Discrete(2**60), 0, r"2\^53"),
        (spaces.Box(0, 2**60, (1,), np.int64), [2**53 + 1], "not an integer from"),
        (NESTED, {"gear": 1}, "a dict with the keys"),
        (NESTED, {"gear": 1, "rest": ([0.0],)}, "a tuple of 2"),
        (NESTED, {"gear": 6, "rest": ([0.0], "a")}, "from 0 to 5"),
        (NESTED, {"gear": 1, "rest": ([np.nan], "a")}, "NaN"),
    ],
)
def test_an_action_that_cannot_be_passed_on_is_refused(space, action, message):
    task = task_of(lambda: Dice(spaces.Discrete(6), int, space))
    with pytest.raises(InputError, match=message):
        certify(task, Agent(lambda: lambda *_: action))


def test_a_file_cannot_give_a_dict_of_actions():
    with pytest.raises(InputError, match=r"Dict are not one array.*from a function or an Agent"):
        certify(task_of(lambda: Dice(spaces.Discrete(6), int, NESTED)), "cartpole")


def test_the_manuals_example():
    (source,) = blocks("environments.md", "python")
    exec(source, {})
