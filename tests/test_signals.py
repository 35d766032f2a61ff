"""Signals, their comparisons and their statistics, against a separate plain evaluator."""

import dataclasses
import json
import math
import operator
import random
from fractions import Fraction

import gymnasium
import numpy as np
import pytest

import vae_mdp
from vae_mdp import InputError, Signal, Task
from vae_mdp.logic.formulas import atom_names
from vae_mdp.logic.parser import parse, parse_all, parse_stored
from vae_mdp.logic.paths import holds, settled_at
from vae_mdp.logic.properties import Requirement
from vae_mdp.logic.signals import EpisodeQuantity
from vae_mdp.runs.policies import policy_for
from vae_mdp.sampling import agreement, vector_check
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.loop import side_by_side
from vae_mdp.tasks.lookup import environment_of, name_of
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import signature_of

HORIZON = 12
SIGNS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
AGGREGATES = {"total": lambda xs: float(sum(map(Fraction, xs))), "least": min, "greatest": max}


class Road(gymnasium.Env):
    """Ends at random, and reports a gap of 0 to 4 and a cost of 0, 0.1 or 1."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        draw = self.np_random
        info = {"gap": int(draw.integers(5)), "cost": float(draw.choice([0, 0.1, 1]))}
        observation, reward = draw.random(1, np.float32), float(draw.integers(-1, 3))
        return observation, reward, bool(draw.random() < 0.25), False, info


def road(**changes):
    signals = {
        "gap": lambda step: step.info["gap"],
        "cost": Signal(lambda step: step.info["cost"], range=(0, 1)),
    }
    labels = {"high": lambda obs: obs[:, 0] > 0.5}
    settings = {"labels": labels, "horizon": HORIZON, "reward_range": (-1, 2), "signals": signals}
    return Task(Road, **settings | changes)


def played(task, count=150):
    policy = policy_for(lambda obs: np.zeros(len(obs), int), task)
    return Episodes.joined(list(side_by_side(task, policy, range(count))))


def plain_loop(seed):
    """One episode's values by name, with nothing of the library."""
    env, found = Road(), {"gap": [], "cost": [], "reward": [], "high": []}
    env.reset(seed=seed)
    for _ in range(HORIZON):
        observation, reward, ended, _, info = env.step(0)
        for name, value in {**info, "reward": reward, "high": observation[0] > 0.5}.items():
            found[name].append(value)
        if ended:
            break
    return found


def with_values(name, *values):
    """One episode for each list of a signal's values."""
    lengths, steps = np.array([len(one) for one in values]), sum(map(len, values))
    states, nothing = steps + len(values), np.zeros(len(values), bool)
    by_state = np.zeros((states, 1)), np.zeros((states, 1), bool), np.zeros((states, 0), bool)
    by_episode = np.arange(len(values)), lengths, nothing, nothing
    signals = {name: np.concatenate(values).astype(float)}
    by_step = np.zeros((steps, 1)), np.zeros(steps)
    return Episodes(SIGNATURE, *by_episode, *by_state, *by_step, signals=signals)


def verdicts(path, episodes):
    prop = parse(f"P=? [{path}]", episodes.signature)
    return holds(prop.path, episodes.paths_for([prop])).tolist()


SIGNATURE = signature_of(road())
EPISODES = played(road())
PLAIN = [plain_loop(seed) for seed in range(len(EPISODES))]


def test_signals_are_recorded_step_by_step_and_follow_their_episodes():
    for name in ("gap", "cost", "reward"):
        assert EPISODES.signal(name).tolist() == [x for one in PLAIN for x in one[name]]
    assert list(EPISODES.signals) == ["gap", "cost"]
    assert EPISODES[np.array([7, 3])].signal("gap").tolist() == PLAIN[7]["gap"] + PLAIN[3]["gap"]
    firsts = EPISODES.cut(np.ones(len(EPISODES), int)).signal("cost")
    assert firsts.tolist() == [one["cost"][0] for one in PLAIN]


@pytest.mark.parametrize("sign", SIGNS)
def test_comparisons_agree_with_a_plain_evaluator(sign):
    test = SIGNS[sign]
    expected = {
        f"G (gap {sign} 2)": lambda e: all(test(x, 2) for x in e["gap"]),
        f"G !(gap {sign} 2)": lambda e: not any(test(x, 2) for x in e["gap"]),
        f'F<=3 "cost" {sign} 1e-1': lambda e: any(test(x, 0.1) for x in e["cost"][:3]),
        f"F (-1 {sign} reward)": lambda e: any(test(-1, x) for x in e["reward"]),
        f"X (-gap {sign} -3)": lambda e: test(-e["gap"][0], -3),
        f"F=3 (gap {sign} 2)": lambda e: len(e["gap"]) > 2 and test(e["gap"][2], 2),
        f"G gap {sign} -reward": lambda e: all(map(test, e["gap"], [-x for x in e["reward"]])),
        f'G ("high" => gap {sign} 1)': lambda e: all(
            test(x, 1) for x, high in zip(e["gap"], e["high"], strict=True) if high
        ),
        f"total(cost) {sign} least(gap)": lambda e: test(math.fsum(e["cost"]), min(e["gap"])),
        f"least(-gap) {sign} -3": lambda e: test(min(-x for x in e["gap"]), -3),
    }
    for word, reduce in AGGREGATES.items():
        whole = f"{word}(gap) {sign} 3"

        def alone(e, reduce=reduce):
            return test(reduce(e["gap"]), 3)

        expected |= dict.fromkeys((whole, f"G ({whole})", f"F=9 ({whole})"), alone)
        expected[f'({whole}) & (F "high")'] = lambda e, alone=alone: alone(e) and any(e["high"])
        expected[f'G ("high" => {whole})'] = lambda e, alone=alone: alone(e) or not any(e["high"])
    for path, truth in expected.items():
        assert verdicts(path, EPISODES) == [truth(one) for one in PLAIN], path


def random_path(draw, depth):
    if not depth:
        return draw.choice(["{near}", "{near}", "{paid}", '"high"', '"end"'])
    one, other = (random_path(draw, draw.randrange(depth)) for _ in range(2))
    prefix = draw.choice(["!", "X", "F", "G", "F<=2", "G<=3", "F=2", "G[2,4]"])
    infix = draw.choice(["&", "|", "=>", "U", "W", "U<=3", "R"])
    return draw.choice([f"({prefix} {one})", f"({one} {infix} {other})"])


def test_a_comparison_of_a_step_is_an_event():
    events = {"near": lambda step: step.info["gap"] < 2, "paid": lambda step: step.reward >= 1}
    episodes, draw, compared = played(road(events=events), 60), random.Random(0), 0

    def outcome(path):
        try:
            prop = parse(f"P=? [{path}]", episodes.signature)
        except InputError:
            return None
        paths = episodes.paths_for([prop])
        return holds(prop.path, paths).tolist(), [settled_at(prop.path, paths[i]) for i in range(3)]

    for _ in range(150):
        path = random_path(draw, 3)
        expected = outcome(path.format(near='"near"', paid='"paid"'))
        assert outcome(path.format(near="(gap < 2)", paid="(reward >= 1)")) == expected, path
        compared += expected is not None
    assert 100 < compared < 150


@pytest.mark.parametrize(
    "text",
    [
        "P=? [G gap > 2]",
        'P=? [G ("gap" > 2.0)]',
        "P=? [G (2 < gap)]",
        "P=? [G (-gap < -0.2e1)]",
        "const double least = 4; P=? [G (gap > least / 2)]",
        'label "clear" = gap > max(1, 2); P=? [G "clear"]',
        "formula distance = gap; formula clear = distance > 2; P=? [G clear]",
    ],
)
def test_every_spelling_of_a_comparison_has_one_column(text):
    both = parse_all([text, "P>=0.5 [G (gap > 2)]", "mean(total(cost)) =?"], SIGNATURE)
    assert both[0].path == both[1].path
    assert atom_names(both[0].path) == ["gap > 2"]
    assert EPISODES.paths_for(both).names == ("high", "end", "gap > 2")


def test_names_may_look_like_operators_comparisons_or_the_reward():
    gap = road().signals["gap"]
    never = dict.fromkeys(("s > 2", "reward"), lambda obs: obs[:, 0] < 0)
    names = dict.fromkeys(("s", "x", "total", "F", "the gap"), gap)
    episodes = played(road(labels=never, signals=names))
    expected = [max(one["gap"]) > 2 for one in PLAIN]
    for path in ("F s > 2", "F x>=3", "greatest(total) > 2", 'F "F" > 2', 'F "the gap" > 2'):
        assert verdicts(f'({path}) & (G !"s > 2" & !"reward")', episodes) == expected, path
    assert verdicts("F reward = 2", episodes) == [2 in one["reward"] for one in PLAIN]


def test_totals_are_exact_sums():
    tenths = with_values("cost", [0.1] * 10, [0.1] * 11, np.full(10, 0.1, np.float32))
    assert verdicts("total(cost) <= 1", tenths) == [True, False, False]
    assert verdicts("total(cost) >= 1", tenths) == [True, True, True]
    assert verdicts("total(gap) = 1", with_values("gap", [1e16, 1, -1e16])) == [True]


def test_infinities_compare_but_may_not_cancel():
    far = with_values("gap", [math.inf, 3], [math.inf, -math.inf])
    assert verdicts("G gap > 2", far) == verdicts("least(gap) > 2", far) == [True, False]
    assert verdicts("total(gap) > 1e300", far[0]) == [True]
    with pytest.raises(InputError, match="signal 'gap' is both inf and -inf"):
        verdicts("total(gap) > 0", far)


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("G gap > 2", 2),
        ("least(gap) > 2", 2),
        ("least(gap) >= 2", 3),
        ("least(gap) = 2", 3),
        ("least(gap) < 2", 3),
        ("least(gap) >= 1", 6),
        ("greatest(gap) < 4", 4),
        ("-greatest(gap) >= -4", 5),
        ("total(gap) <= 4", 6),
        ("total(gap) <= 4 & least(gap) > 2", 2),
        ("least(gap) > 2 | (G gap < 4)", 4),
    ],
)
def test_the_step_that_settles_a_comparison(path, step):
    prop = parse(f"P>=0.9 [{path}]", SIGNATURE)
    paths = with_values("gap", [0], [3, 2, 1, 4, 5, 3]).paths_for([prop])
    assert settled_at(prop.path, paths[1]) == step


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("total(cost) <= 2", 4),
        ("total(cost) < 2", 3),
        ("-total(cost) >= -2", 4),
        ("total(cost) = 1", 3),
        ("total(cost) <= 4", 6),
        ("total(cost) >= 11.5", 2),  # The ten steps that are left add at most 10.
    ],
)
def test_a_total_is_settled_once_its_range_allows_no_way_back(path, step):
    prop = parse(f"P>=0.9 [{path}]", SIGNATURE)
    paths = with_values("cost", [1], [1, 0, 1, 1, 0, 0]).paths_for([prop])
    assert settled_at(prop.path, paths[1]) == step


def test_statistics_are_read_from_a_file(tmp_path):
    (file := tmp_path / "gate.props").write_text(
        """const double budget = 25;
        "cheap": mean(total(cost)) <= budget
        cvar(0.05, -total(cost)) =?  // The costliest twentieth.
        quantile(1 / 20, least(gap)) >= 2
        P>=0.9 [G gap > 0];
        -1 < mean(greatest("reward"))"""
    )
    cheap, tail, low, _, best = found = parse_all(file, SIGNATURE)
    assert [dataclasses.astuple(one)[1:] for one in (cheap, tail, low, best)] == [
        ("cheap", ("<=", 25), "mean", None, ("total", "cost", False)),
        (None, None, "cvar", 0.05, ("total", "cost", True)),
        (None, (">=", 2), "quantile", 0.05, ("least", "gap", False)),
        (None, (">", -1), "mean", None, ("greatest", "reward", False)),
    ]
    assert [one.desired for one in found] == [False, True, True, True, True]
    assert [parse_stored(one.text, SIGNATURE) for one in found] == found
    assert cheap.requirement == Requirement("<=", 25)


@pytest.mark.parametrize(
    ("aggregate", "signal", "bounds"),
    [
        ("total", "cost", (0, 12)),
        ("total", "reward", (-12, 24)),
        ("least", "reward", (-1, 2)),
        ("greatest", "gap", None),
    ],
)
def test_an_episodes_quantity_and_its_range(aggregate, signal, bounds):
    quantity, opposite = (EpisodeQuantity(aggregate, signal, minus) for minus in (False, True))
    expected = [AGGREGATES[aggregate](one[signal]) for one in PLAIN]
    assert EPISODES.quantity(quantity).tolist() == expected
    assert EPISODES.quantity(opposite).tolist() == [-x for x in expected]
    assert quantity.range(SIGNATURE) == bounds
    assert opposite.range(SIGNATURE) == (bounds and (-bounds[1], -bounds[0]))


def test_a_float32_at_the_end_of_a_range_lies_within_the_bounds():
    tenth = Signal(lambda step: np.full(len(step.reward), 0.1, np.float32), range=(0.1, 0.1))
    episodes, total = played(road(signals={"cost": tenth})), EpisodeQuantity("total", "cost")
    low, high = total.range(episodes.signature)
    assert (low, high) == (0.1, pytest.approx(1.2))
    assert low <= episodes.quantity(total).min() and episodes.quantity(total).max() == high


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P=? [F s=5]", "'s' is no constant and no signal"),
        ("P=? [G (gaps > 2)]", "'gaps' is no constant and no signal. Did you mean 'gap'"),
        ("mean(total(costs)) =?", "'costs' is no constant and no signal. Did you mean 'cost'"),
        ('P=? [G ("gaps" > 2)]', "The signals are: gap, cost, reward"),
        ("P=? [G gap]", "gap is a number: compare it"),
        ('P=? [G "high" > 2]', "compares numbers"),
        ("P=? [G (gap - cost > 2)]", "takes no signal"),
        ("P=? [G (gap > least(gap))]", "a signal is compared with a number or a signal"),
        ("P=? [G (gap < 1e999)]", "too large"),
        ("P=? [F G (gap > 2)]", r'F \("end" & \(gap > 2\)\)'),
        ("P=? [F<=gap (cost > 0)]", "a step bound is a whole number"),
        ("P=? [total(2) > 1]", "total takes one signal"),
        ("P=? [total(total(gap)) > 1]", "total takes one signal"),
        ("P=? [mean(total(cost)) > 1]", "a property of its own"),
        ("mean(total(cost)) > 1 & mean(total(cost)) < 2", "a property of its own"),
        ("total(cost) <= 25", "needs P around it"),
        ("total(cost)", "needs a comparison and P"),
        ("total(cost) =?", "follows P, R or a statistic"),
        ("mean(cost) <= 1", "of a signal's total, least or greatest"),
        ("mean(0.5, total(cost)) =?", r"as in mean\(total"),
        ("cvar(total(cost)) =?", r"as in cvar\(0.05, total"),
        ("mean(total(cost)) = 1", "a statistic takes"),
        ("2 * mean(total(cost)) < 1", "takes no signal or statistic"),
        ("quantile(1, least(gap)) =?", "above 0 and below 1"),
        ("cvar(0, total(cost)) =?", "above 0 and at most 1"),
        ("mean(least(gap)) >= 2", r"a mean needs a range.*'gap': vae_mdp.Signal"),
        ("cvar(0.1, least(gap)) =?", "a cvar needs a range"),
        ("const gap = 3; P=? [G gap > 2]", "already has a signal gap"),
    ],
)
def test_what_has_no_meaning_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_all(text, SIGNATURE)


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        (lambda step: step.reward * np.nan, "signal 'x' is NaN"),
        (Signal(lambda step: step.reward, (-1, 1.999)), "signal 'x' is 2.0, outside"),
        (Signal(lambda step: step.reward - np.inf, (-1, 2)), "signal 'x' is -inf, outside"),
        (lambda step: step.observation, "signal 'x' must return one number per step"),
        (lambda step: step.reward.astype(str), "signal 'x' must return one number per step"),
        (lambda step: step.speed, "signal 'x' failed"),
    ],
)
def test_a_bad_value_is_refused_by_name(signal, message):
    with pytest.raises(InputError, match=message):
        played(road(signals={"x": signal}))


def test_a_mistyped_info_key_is_refused():
    task = road(signals={"cost": lambda step: step.info["costs"]})
    with pytest.raises(InputError, match=r"reads info\['costs'\].*Did you mean 'cost'"):
        vae_mdp.certify(task, lambda obs: np.zeros(len(obs), int), 'P=? [F "high"]', episodes=10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"signals": {"high": abs}}, "signal name 'high' is taken"),
        ({"signals": {"x": abs}, "events": {"x": abs}}, "signal name 'x' is taken"),
        ({"signals": {"reward": abs}}, "signal name 'reward' is taken"),
        ({"signals": {"x": 3}}, "signal 'x' must be a function"),
        ({"signals": {f"x{i}": abs for i in range(33)}}, "33 signals are past the limit"),
        ({"name": "two\nlines"}, "name must be 1 to 100 printable"),
    ],
)
def test_a_bad_declaration_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        road(**changes)


def test_a_signature_keeps_its_signals_and_a_task_its_name():
    stored = Signature.from_dict(json.loads(json.dumps(SIGNATURE.to_dict())))
    assert stored.signal_ranges == {"gap": None, "cost": (0, 1)}
    named = Task("CartPole-v1", reward_range=(0, 1), name='the "long" pole')
    assert (name_of(named), environment_of(named)) == ('the "long" pole', "CartPole-v1")


def test_a_replay_compares_signals_up_to_rounding():
    first = with_values("gap", [math.inf, 3, 3])
    assert agreement.first_mismatch(first, with_values("gap", [math.inf, 3 + 1e-7, 3])) is None
    for other, steps in (([math.inf, 3, 3.001], 3), ([9, 3, 3], 1), ([math.inf] * 3, 2)):
        found = agreement.first_mismatch(first, with_values("gap", other))
        assert (found.source, found.steps) == ("the signal 'gap'", steps)


def test_two_environments_must_agree_on_their_signals():
    asked = parse_all(["P=? [G gap > 0]", "mean(total(cost)) =?"], SIGNATURE)
    free = dataclasses.replace(EPISODES, signals={**EPISODES.signals, "cost": 0 * EPISODES.rewards})
    own, other = (vector_check.features(episodes, asked) for episodes in (EPISODES, free))
    assert vector_check.compare([own], [own]).startswith("compared")
    with pytest.raises(vector_check.DisagreementError, match=r"total\(cost\) differ"):
        vector_check.compare([own], [other])
