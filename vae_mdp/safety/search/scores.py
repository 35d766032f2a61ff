"""What splitting climbs. A poor score costs precision, and never biases the estimate."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.failures import steps_to_failure
from vae_mdp.latent.fitting import fitted_network, mean_and_scale
from vae_mdp.latent.risk import Risk, View
from vae_mdp.logic.properties import Property
from vae_mdp.logic.quantities import Number
from vae_mdp.logic.signals import EpisodeQuantity, Measured, SignalComparison, comparisons_in
from vae_mdp.sampling.episodes import Episodes

TIME_LEFT, RISK, FORESIGHT = 0, 1, 2  # The first columns of `Features`.
_MOST_NUMBERS = 10_000_000
_FURTHEST = 1e3  # In deviations from the mean.
_RESTRAINT = 0.1  # Of the other features beside a good risk. It shrinks their coefficients.


def needs_foresight(risk: Risk) -> bool:
    """Whether episodes are so long that a failure may build up before the risk sees it."""
    return risk.view.signature.horizon > 6 * risk.look_aheads[-1]


def fit_foresight(risk: Risk, provoked: Episodes, random: np.random.Generator) -> Mlp:
    """A network that predicts the highest risk to come within twice its longest look-ahead.

    In a robot's gait the risk rises and falls with each stride, and its peak is decided long
    before. A copy from there cannot get higher, but one from where this rises can.
    """
    window, is_open = 2 * risk.look_aheads[-1], ~np.isnan(steps_to_failure(risk.prop, provoked))
    logits = np.where(is_open, risk.logits(provoked)[:, -1], -np.inf)
    each = np.split(logits, provoked.first_states[1:])
    peaks = [maximum_filter1d(x, window, mode="nearest", origin=-window // 2) for x in each]
    states = random.permutation(np.flatnonzero(is_open))[: _MOST_NUMBERS // len(risk.view.names)]
    rows = risk.view.along(provoked, risk.prop, states)
    return fitted_network(rows, np.concatenate(peaks)[states, None], random, updates=3000)


class Features:
    """The numbers that a score is made of. Each depends only on the episode so far.

    They are the logarithm of the time left, the risk, its foresight, the difference between the
    sides of each comparison in the formula, any discrete observations as numbers, and what a risk
    would see.

    Args:
        prop: The requirement.
        risk: Its risk, if there is one.
        foresight: From `fit_foresight`, if the risk needs one.
        trial: Any episode, which shows what is usual.

    Attributes:
        is_category: [features] Which are one-hot.
        first_observed: The column after those of the comparisons.
    """

    def __init__(
        self, prop: Property, risk: Risk | None, foresight: Mlp | None, trial: Episodes
    ) -> None:
        self._prop, self._trial = prop, trial
        self._networks = {FORESIGHT: foresight, RISK: risk.network if risk else None}
        self._view = view = risk.view if risk else View.of(trial.signature, prop)
        self._comparisons = comparisons_in(prop.path)
        one_hot, self._discrete = np.zeros(len(view.names), bool), np.zeros(0, int)
        if not view.signals:
            columns, categories = trial.signature.observations.feature_map
            one_hot[: len(columns)] = ~np.isnan(categories)
            self._discrete = np.unique(columns[~np.isnan(categories)])
        self.first_observed = FORESIGHT + 1 + len(self._comparisons)
        before = self.first_observed + len(self._discrete)
        self.is_category = np.append(np.zeros(before, bool), one_hot)

    def along(self, episodes: Episodes, states: np.ndarray) -> np.ndarray:
        """[states, features] In some states, given by their indices. NaN is for no value."""
        seen = self._view.along(episodes, self._prop, states)
        left = episodes.signature.horizon + 1 - episodes.clocks[states]
        networks = self._networks[RISK], self._networks[FORESIGHT]
        risks = [one(seen).mean(axis=1) if one else np.zeros(len(states)) for one in networks]
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = [
                self._side(one.left, episodes) - self._side(one.right, episodes)
                for one in self._comparisons
            ]
            gaps = [np.insert(gap, episodes.first_steps, np.nan)[states] for gap in gaps]
            discrete = episodes.observations[np.ix_(states, self._discrete)]
            return np.column_stack([np.log(left), *risks, *gaps, discrete, seen]).astype(np.float32)

    def directions(self) -> list[list[tuple[int, int]]]:
        """Features that may lead to a failure, each with a sign, in groups that belong together.

        The likeliest come first: totals, which no risk sees, the risks, other comparisons, and then
        both ends of each number that is observed.
        """
        totals, others = list[tuple[int, int]](), list[tuple[int, int]]()
        for column, one in enumerate(self._comparisons, FORESIGHT + 1):
            (totals if _is_total(one.left) else others).append(
                (column, self._towards_threshold(one))
            )
        observed = np.flatnonzero(~self.is_category)[self.first_observed :].tolist()
        risks = ([(column, 1)] for column, network in self._networks.items() if network)
        ends = ([(column, 1), (column, -1)] for column in observed)
        return [group for group in (totals, *risks, others, *ends) if group]

    def _towards_threshold(self, comparison: SignalComparison) -> int:
        truths = comparison.column(
            self._trial.signal, self._trial.first_steps, self._trial.signature
        )
        is_whole = isinstance(comparison.left, EpisodeQuantity)
        usually = truths[-1] if is_whole else truths[1:].mean() > 0.5
        return 1 if usually == comparison.sign.startswith("<") else -1

    def _side(self, side: Measured | Number, episodes: Episodes) -> np.ndarray:
        """[steps] A signal or, for a total, how far its sum so far is above the usual."""
        if isinstance(side, Number):
            return np.zeros(len(episodes.rewards))
        values = episodes.signal(side.signal)
        if _is_total(side):
            usual = np.nan_to_num(self._trial.signal(side.signal).mean(), posinf=0, neginf=0)
            each = np.split(values - usual, episodes.first_steps[1:])
            values = np.concatenate([np.cumsum(one) for one in each])
        return -values if side.negated else values


class Score(NamedTuple):
    """A sum over standardised features, which keeps rising beyond the states that were seen.

    Attributes:
        mean: [features]
        scale: [features]
        slopes: [2, features] Of each feature, and of its distance from the mean.
    """

    mean: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray

    @classmethod
    def flat(cls, rows: np.ndarray, is_category: np.ndarray) -> "Score":
        """The score 0, standardised on some rows of features."""
        mean, scale = np.zeros(len(is_category)), np.ones(len(is_category))
        for column in np.flatnonzero(~is_category):
            if (values := rows[np.isfinite(rows[:, column]), column]).size:
                mean[column], scale[column] = mean_and_scale(values)
        return cls(mean, scale, np.zeros((2, len(mean))))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """[states] In float32, so that rounding breaks no tie between equal states."""
        standard = self._standard(rows)
        return (standard @ self.slopes[0] + abs(standard) @ self.slopes[1]).astype(np.float32)

    def towards(self, column: int, sign: int) -> "Score":
        """One feature. Unless that is a risk, a state with time left to go further is better."""
        slopes = np.zeros_like(self.slopes)
        slopes[0, [TIME_LEFT, column]] = 0 if column <= FORESIGHT else self.scale[TIME_LEFT], sign
        return self._replace(slopes=slopes)

    def fitted(self, rows: np.ndarray, fails: np.ndarray, trusted: int | None) -> "Score":
        """The log-odds that the policy's own episode goes on to fail, by logistic regression.

        The failures that splitting finds have few ancestors, which a network would learn by heart.

        Args:
            rows: [states, features] States that came after their episodes' last switches.
            fails: [states] Whether each one's episode failed. Some did, and some did not.
            trusted: RISK or FORESIGHT, if that led to them.
        """
        from sklearn.linear_model import LogisticRegression  # A second, spent only here.

        units = np.ones_like(self.slopes)
        units[1, : FORESIGHT + 1] = 0
        if trusted:
            # Others may only correct the risk. They would bring the strides back into a foresight.
            units[0], units[1] = _RESTRAINT if trusted == RISK else 0, 0
            units[0, [TIME_LEFT, trusted]] = 1
        standard = self._standard(rows)
        inputs = (np.hstack([standard, abs(standard)]) * units.ravel())[:, units.ravel() > 0]
        with warnings.catch_warnings(action="ignore"):  # It need not converge.
            units[units > 0] *= LogisticRegression(max_iter=200).fit(inputs, fails).coef_[0]
        # Or else the last steps, from which no failure is in reach, would look the worst.
        units[0, TIME_LEFT] = max(units[0, TIME_LEFT], 0)
        return self._replace(slopes=units)

    def _standard(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((rows - self.mean) / self.scale).clip(-_FURTHEST, _FURTHEST)


def _is_total(side: Measured) -> bool:
    return isinstance(side, EpisodeQuantity) and side.aggregate == "total"
