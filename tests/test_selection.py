"""Which validated weights a run keeps."""

import numpy as np
import pytest

from vae_mdp.vae.training.checkpoint import Checkpoint, Weights
from vae_mdp.vae.training.selection import Candidate, Outcomes, successive_halving

NOISY = np.tile([90.0, 110.0], 16)


def kept(*validations, failing=None):
    state = Checkpoint(None, None, None)
    for step, returns in enumerate(validations):
        state.weights, state.step = Weights(np.array([step]), None, None), step
        failures = np.arange(len(returns)) < (failing[step] if failing else 0)
        state.consider(np.array(returns), failures.astype(int))
    assert state.best_parameters == [state.best_step]
    return state.best_step


# Swapping the pairs gives gains of deviation 20.3, which the record caps at 14.4. Two standard
# errors of 32 episodes are then 5.08.
@pytest.mark.parametrize(("loss", "step"), [(-3, 1), (0, 1), (5, 1), (5.2, 0)])
def test_later_weights_win_within_the_noise(loss, step):
    assert kept(NOISY, NOISY[::-1] - loss) == step


def test_a_small_loss_on_every_seed_is_no_noise():
    assert kept(NOISY, NOISY - 1) == 0


def test_one_failure_loses_to_a_flawless_record():
    assert kept([200.0] * 32, [200.0] * 32, [200.0] * 31 + [80.0]) == 1


def test_weights_that_were_dropped_for_failures_keep_no_better_ones_out():
    returns = [np.full(32, mean) for mean in (93.0, 100, 99, 99)]
    assert kept(*returns, failing=[0, 5, 0, 0]) == 3


def test_tolerated_losses_do_not_add_up():
    assert kept(NOISY, NOISY[::-1] - 4, NOISY[::-1] - 8) == 1


@pytest.mark.parametrize(
    ("failing", "gain", "step"),
    [
        ([0, 2], 5, 1),  # Two failures may be chance.
        ([0, 3], 5, 0),
        ([2, 0], -7, 1),  # Yet later weights with none are worth some return.
        ([3, 1], -7, 0),
        ([0, 3], 11, 1),  # Standing still never fails, and must not win by that.
        ([3, 0], -9, 1),
        ([3, 0], -11, 0),
    ],
)
def test_clearly_fewer_failures_are_worth_a_tenth_of_the_return(failing, gain, step):
    assert kept(NOISY, NOISY + gain, failing=failing) == step


def contest(rates, random, episodes=256, most_steps=10**9):
    """Candidates that earn alike, and fail at these rates in episodes of 1,000 steps."""

    def play(candidate, seeds):
        failures = (random.random(len(seeds)) < rates[candidate.step]).astype(int)
        return Outcomes(100 + random.normal(size=len(seeds)), failures, np.full(len(seeds), 1000))

    candidates = [Candidate(step, False, None) for step in range(len(rates))]
    return successive_halving(candidates, play, range(episodes), most_steps, 1000)


def test_a_failure_rate_of_two_percent_loses_to_a_flawless_earlier_candidate():
    """It takes three failures of 256, which come with probability 0.887."""
    random = np.random.default_rng(0)
    winners = [contest([0, 0.02], random)[0].step for _ in range(200)]
    assert winners.count(0) > 0.82 * 200


def test_poor_candidates_are_dropped_early():
    winner, table = contest([0.9, 0, 0.5, 0.9, 0.2], np.random.default_rng(0))
    assert winner.step == 1
    assert [row["episodes"] for row in table] == [32, 256, 64, 32, 256]


def test_the_contest_keeps_to_its_steps():
    random = np.random.default_rng(0)
    winner, table = contest([0.9, 0, 0.9, 0.9, 0.9], random, most_steps=200_000)
    assert winner.step == 1
    assert 190 < sum(row["episodes"] for row in table) <= 200
    assert contest([0, 0], random, most_steps=3000) == (None, [])
    assert contest([0, 0], random, episodes=0) == (None, [])


def test_the_finalists_are_the_kept_weights_and_the_latest():
    state = Checkpoint(None, None, None)
    for step in range(4):
        state.weights, state.step = Weights(np.array([step]), None, None), step
        for affine in (False, True):
            state.consider(NOISY - 50 * ((step, affine) != (0, True)), np.zeros(32, int), affine)
    expected = [(0, True), (2, False), (2, True), (3, False), (3, True)]
    assert [one[:2] for one in state.finalists] == expected
