"""What splitting climbs. A poor score costs precision, and never biases the estimate."""

import warnings
from typing import NamedTuple

import numpy as np

from vae_mdp.latent.fitting import mean_and_scale
from vae_mdp.latent.risk import Risk, View
from vae_mdp.logic.properties import Property
from vae_mdp.logic.quantities import Number
from vae_mdp.logic.signals import EpisodeQuantity, Measured, SignalComparison, comparisons_in
from vae_mdp.sampling.episodes import Episodes

TIME_LEFT, RISK = 0, 1  # The first two columns of `Features`.
_FURTHEST = 1e3  # In deviations from the mean.
_RESTRAINT = 0.1  # Of the other features beside a good risk. It shrinks their coefficients.


class Features:
    """The numbers that a score is made of. Each depends only on the episode so far.

    They are the logarithm of the time left, the risk, the difference between the sides of each
    comparison in the formula, any discrete observations as numbers, and what a risk would see.

    Args:
        prop: The requirement.
        risk: Its risk, if there is one.
        trial: Any episode, which shows what is usual.

    Attributes:
        is_category: [features] Which are one-hot.
        first_observed: The column after those of the comparisons.
    """

    def __init__(self, prop: Property, risk: Risk | None, trial: Episodes) -> None:
        self._prop, self._risk, self._trial = prop, risk, trial
        self._view = view = risk.view if risk else View.of(trial.signature, prop)
        self._comparisons = comparisons_in(prop.path)
        one_hot, self._discrete = np.zeros(len(view.names), bool), np.zeros(0, int)
        if not view.signals:
            columns, categories = trial.signature.observations.feature_map
            one_hot[: len(columns)] = ~np.isnan(categories)
            self._discrete = np.unique(columns[~np.isnan(categories)])
        self.first_observed = RISK + 1 + len(self._comparisons)
        before = self.first_observed + len(self._discrete)
        self.is_category = np.append(np.zeros(before, bool), one_hot)

    def along(self, episodes: Episodes, states: np.ndarray) -> np.ndarray:
        """[states, features] In some states, given by their indices. NaN is for no value."""
        seen = self._view.along(episodes, self._prop, states)
        left = episodes.signature.horizon + 1 - episodes.clocks[states]
        risks = self._risk.network(seen).mean(axis=1) if self._risk else np.zeros(len(states))
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = [
                self._side(one.left, episodes) - self._side(one.right, episodes)
                for one in self._comparisons
            ]
            gaps = [np.insert(gap, episodes.first_steps, np.nan)[states] for gap in gaps]
            discrete = episodes.observations[np.ix_(states, self._discrete)]
            return np.column_stack([np.log(left), risks, *gaps, discrete, seen]).astype(np.float32)

    def directions(self) -> list[list[tuple[int, int]]]:
        """Features that may lead to a failure, each with a sign, in groups that belong together.

        The likeliest come first: totals, which no risk sees, the risk, other comparisons, and then
        both ends of each number that is observed.
        """
        totals, others = [], list[tuple[int, int]]()
        for column, one in enumerate(self._comparisons, RISK + 1):
            (totals if _is_total(one.left) else others).append(
                (column, self._towards_threshold(one))
            )
        observed = np.flatnonzero(~self.is_category)[self.first_observed :].tolist()
        ends = ([(column, 1), (column, -1)] for column in observed)
        return [
            group for group in (totals, [(RISK, 1)] if self._risk else [], others, *ends) if group
        ]

    def _towards_threshold(self, comparison: SignalComparison) -> int:
        truths = comparison.column(self._trial.signal, self._trial.first_steps)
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
        """One feature. Unless that is the risk, a state with time left to go further is better."""
        slopes = np.zeros_like(self.slopes)
        slopes[0, [TIME_LEFT, column]] = 0 if column == RISK else self.scale[TIME_LEFT], sign
        return self._replace(slopes=slopes)

    def fitted(self, rows: np.ndarray, fails: np.ndarray, trusts_risk: bool) -> "Score":
        """The log-odds that the policy's own episode goes on to fail, by logistic regression.

        The failures that splitting finds have few ancestors, which a network would learn by heart.

        Args:
            rows: [states, features] States that came after their episodes' last switches.
            fails: [states] Whether each one's episode failed. Some did, and some did not.
            trusts_risk: The risk led to them, so the other features may only correct it.
        """
        from sklearn.linear_model import LogisticRegression  # A second, spent only here.

        units = np.ones_like(self.slopes)
        units[1, : RISK + 1] = 0
        if trusts_risk:
            units[0, RISK + 1 :], units[1] = _RESTRAINT, 0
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
