"""Makes a monitor: learns a risk for its lead, and sets its threshold on the policy's episodes."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed, steps_to_failure, verdicts
from vae_mdp.latent.provoking import STEPS, provoke
from vae_mdp.latent.risk import LEAST_FAILURES, View, fit_risk
from vae_mdp.logic.properties import Property
from vae_mdp.pac.alarms import FOR_SHOWING
from vae_mdp.safety.monitor import Alarm
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

THRESHOLD_DELTA = 0.01  # The chance that a threshold gives more false alarms than were asked for.
_CHANCE_OF_SHOWING, _LEAST_AIM = 0.975, 1 / 3
_MOST_PROVOKED, _MOST_ROUNDS = 2000, 10
_ROUNDING = 1e-6
_EXAMPLE_STEPS, _EXPLAINED_STATES = 2000, 1000

Examples = dict[str, tuple[int, np.ndarray]]  # An episode's steps, and the risk in the last ones.


class Goal(NamedTuple):
    """What a monitor is asked to do, and what it may spend.

    Attributes:
        prop: The requirement.
        lead: How many steps ahead its failures should be announced.
        false_alarms: The share of safe episodes that may have an alarm.
        training_episodes: How many set the threshold. At most as many more teach the risk.
        episodes: How many will certify it, at this `delta`.
    """

    prop: Property
    lead: int
    false_alarms: float
    training_episodes: int
    episodes: int
    delta: float


class NoMonitorError(InputError):
    """The episodes were played, and no monitor can be made from them."""


def train_monitor(
    sampler: Sampler, goal: Goal, random: np.random.Generator
) -> tuple[Alarm, dict[str, Any], storage.Arrays]:
    """Learn a monitor. It resumes with the sampler's memo.

    Returns:
        The alarm, and the `record` and the `examples` of a `StoredMonitor`.

    Raises:
        NoMonitorError: Too few episodes failed, even when provoked, or too few were safe.
    """
    prop, count = goal.prop, min(goal.training_episodes, _MOST_PROVOKED)
    steps = STEPS + goal.training_episodes * sampler.signature.horizon
    sampler.progress.expect(count + goal.training_episodes, steps)
    lessons, noises = provoke(sampler, [prop], _seeds(random, count))
    failures = int(failed(prop, lessons).sum())
    if failures < LEAST_FAILURES:
        raise NoMonitorError(
            f"only {failures} of {len(lessons):,} episodes went against {prop.text}, even with "
            f"noisy actions, and a monitor needs {LEAST_FAILURES} to learn from. Monitor a "
            "stricter requirement, such as one with a wider margin"
        )
    arrays = sampler.memo.step("risk", lambda: _fitted(lessons, goal, random).to_arrays(), random)
    alarm = Alarm.from_arrays(arrays, sampler.signature)
    peaks, fails, examples = _watch(sampler, alarm, goal, random)
    safe_to_certify = round(goal.episodes * (1 - fails.mean()))
    threshold = threshold_of(peaks[~fails], goal.false_alarms, safe_to_certify, goal.delta)
    alarm = dataclasses.replace(alarm, threshold=threshold)
    # A policy that rarely fails has only provoked failures to show.
    is_provoked = "failing" not in examples
    examples = _examples(alarm, prop, lessons) | examples
    record = {
        "learnt_from": {
            "episodes": len(lessons),
            "provoked": int(np.count_nonzero(noises)),
            "failures": failures,
        },
        "threshold_from": {"episodes": len(fails), "safe": int((~fails).sum())},
        "drivers": list(zip(alarm.names, _drivers(alarm, goal, lessons, random), strict=True)),
        "example_is_provoked": is_provoked,
        "example_steps": {name: steps for name, (steps, _) in examples.items()},
    }
    return alarm, record, {name: risks for name, (_, risks) in examples.items()}


def least_safe_episodes(false_alarms: float) -> int:
    """The fewest from which a threshold for this rate can be set."""
    return math.ceil(math.log(THRESHOLD_DELTA) / math.log1p(-false_alarms))


def threshold_of(peaks: np.ndarray, false_alarms: float, episodes: int, delta: float) -> float:
    """A threshold that new safe episodes pass at a rate of at most `false_alarms`.

    It is a tolerance limit (Wilks, 1941), which is wrong with a chance of at most THRESHOLD_DELTA.
    It goes higher still, so that a certificate is likely to show the rate. For a short certificate
    that would cost all the recall, so that never takes it below a third of the rate.

    Args:
        peaks: The greatest risk in each of at least `least_safe_episodes` safe episodes.
        false_alarms: The rate.
        episodes: How many safe episodes the certificate is expected to have.
        delta: The certificate's.
    """
    count = len(peaks)
    most = int(stats.binom.ppf(THRESHOLD_DELTA, count, false_alarms)) - 1
    above = np.arange(max(most, 0) + 1)  # How many of the peaks may pass it.
    # The certificate shows the rate if it has at most so many false alarms.
    shown = stats.binom.ppf(FOR_SHOWING * delta, episodes, false_alarms) - 1
    # Their number is beta-binomial, and this is its normal approximation.
    mean, variance = stats.betabinom.stats(max(episodes, 1), above + 1, count - above)
    is_likely = mean + stats.norm.ppf(_CHANCE_OF_SHOWING) * np.sqrt(variance) <= shown
    chosen = above[is_likely | (above <= _LEAST_AIM * false_alarms * count)].max()
    peak = float(np.sort(peaks)[-1 - chosen].clip(min=-1e300))
    # Discrete observations give that very risk again, and rounding must not decide them.
    return peak + _ROUNDING * (1 + abs(peak))


def _seeds(random: np.random.Generator, count: int) -> list[int]:
    """Random like a certificate's, since a seed may pick from a sorted list of scenarios."""
    return random.integers(1 << 31, size=count).tolist()


def _fitted(lessons: Episodes, goal: Goal, random: np.random.Generator) -> Alarm:
    """An alarm with no threshold yet. Its risk is the mean logit for one to four leads ahead."""
    view, look_aheads = View.of(lessons.signature), tuple(goal.lead * n for n in (1, 2, 3, 4))
    risk = fit_risk(lessons, goal.prop, view, random, look_aheads, to_the_end=True)
    assert risk
    (kernel, bias), *hidden, (last_kernel, last_bias) = risk.network.layers
    # With signals, the view's last column marks the first state, where a monitor is not asked.
    first = kernel[:-1] if view.signals else kernel, bias
    last = last_kernel.mean(axis=1, keepdims=True), last_bias.mean(keepdims=True)
    network = Mlp((first, *hidden, last), risk.network.activation)
    return Alarm(lessons.signature, view.signals, network, math.inf)


def _watch(
    sampler: Sampler, alarm: Alarm, goal: Goal, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Examples]:
    """Play the unchanged policy, until enough of its episodes are safe."""
    summary = functools.partial(_peaks, alarm, goal.prop)
    least = least_safe_episodes(goal.false_alarms)
    peaks, fails = np.empty(0), np.empty(0, bool)
    examples: Examples = {}
    for _ in range(_MOST_ROUNDS):
        groups = list(sampler.map(summary, _seeds(random, goal.training_episodes)))
        peaks = np.concatenate([peaks, *(group[0] for group in groups)])
        fails = np.concatenate([fails, *(group[1] for group in groups)])
        for group in groups:
            examples = group[2] | examples
        if (~fails).sum() >= least:
            return peaks, fails, examples
    raise NoMonitorError(
        f"only {(~fails).sum():,} of {len(fails):,} episodes met {goal.prop.text}, and a threshold "
        f"for false_alarms={goal.false_alarms:g} needs {least:,} safe ones. "
        "Raise training_episodes or false_alarms"
    )


def _peaks(alarm: Alarm, prop: Property, episodes: Episodes) -> tuple[Any, ...]:
    """Each episode's greatest risk before an action, whether it fails, and some examples."""
    risks = np.nan_to_num(alarm.along(episodes), nan=1e300)
    peaks = np.maximum.reduceat(risks[episodes.sources], episodes.first_steps)
    return peaks, failed(prop, episodes), _examples(alarm, prop, episodes)


def _examples(alarm: Alarm, prop: Property, episodes: Episodes) -> Examples:
    """The first episode that fails, up to its failure, and the first that does not."""
    fails, found = failed(prop, episodes), Examples()
    for name, chosen in {"failing": fails, "safe": ~fails}.items():
        if chosen.any():
            one = episodes[int(chosen.argmax())]
            steps = int((verdicts(prop, one)[1] if name == "failing" else one.lengths)[0])
            found[name] = steps, alarm.along(one)[:steps][-_EXAMPLE_STEPS:].astype(np.float32)
    return found


def _drivers(
    alarm: Alarm, goal: Goal, lessons: Episodes, random: np.random.Generator
) -> list[float]:
    """Each input's share in the risk, one to two leads before a failure.

    It is a permutation importance (Breiman, 2001): how far the risk moves when that input alone is
    replaced by its value in a random state.
    """
    distances, rows = steps_to_failure(goal.prop, lessons), alarm.rows_of(lessons)
    near = np.flatnonzero((distances >= goal.lead) & (distances <= 2 * goal.lead))
    near = near if near.size else np.flatnonzero(np.isfinite(distances))
    own, other = (
        alarm.space.features(rows[random.choice(states, _EXPLAINED_STATES)])
        for states in (near, lessons.sources + 1)
    )
    # One input changes few rows of the first layer, which spares a wide observation that product.
    (kernel, bias), *later = alarm.network.layers
    rest = Mlp(((np.eye(len(bias)), bias), *later), alarm.network.activation)
    sums, changes, columns = own @ kernel, other - own, alarm.space.feature_map[0]
    risks, moves = rest(sums), np.zeros(alarm.space.size)
    for column in range(len(moves)):
        features = columns == column
        moves[column] = abs(rest(sums + changes[:, features] @ kernel[features]) - risks).mean()
    return (moves / (moves.sum() or 1)).tolist()
