"""The bounds of the paper's section 3. Rewards are in [-1/2, 1/2] throughout."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Constants(NamedTuple):
    reward: float  # K_R
    transition: float  # K_P
    value: float  # K_V


def lipschitz_constants(
    chain: sparse.csr_array, rewards: np.ndarray, values: np.ndarray
) -> Constants:
    """K_V is the span of the values and 0. The paper's own can be half of what is needed."""
    value_span = max(values.max(), 0) - min(values.min(), 0)
    return Constants(float(np.ptp(rewards)), _largest_total_variation(chain), float(value_span))


def lemma_steps(epsilon: float, delta: float) -> int:
    """Lemma 3.4: T = ceil(-log(delta / 4) / (2 epsilon^2)), for independent steps."""
    return math.ceil(-math.log(delta / 4) / (2 * epsilon**2))


def lemma_epsilon(steps: int, delta: float) -> float:
    """Lemma 3.4, solved for epsilon."""
    return math.sqrt(-math.log(delta / 4) / (2 * steps))


def theorem_steps(epsilon: float, delta: float, discount: float, constants: Constants) -> int:
    """Theorem 3.5: the independent steps after which Eq. 3 is estimated within epsilon."""
    return lemma_steps(epsilon * (1 - discount) / (1 + discount * constants.value), delta)


def reward_bisimulation(
    reward_loss: float, transition_loss: float, discount: float, constants: Constants
) -> float:
    """Eq. 1: L_R + gamma L_P K_R / (1 - gamma K_P)."""
    drift = discount * transition_loss * constants.reward
    return reward_loss + drift / (1 - discount * constants.transition)


def label_bound(transition_loss: float, discount: float) -> float:
    """Eqs. 1 and 3, for labels and for discounted reachability: gamma L_P / (1 - gamma)."""
    return discount * transition_loss / (1 - discount)


def return_gap(
    reward_loss: float, transition_loss: float, discount: float, constants: Constants
) -> float:
    """Eq. 3: (L_R + gamma K_V L_P) / (1 - gamma)."""
    return (reward_loss + discount * constants.value * transition_loss) / (1 - discount)


def between_states(bound: float, mass: float, other_mass: float) -> float:
    """Eqs. 2 and 4: two states with one latent state, given their stationary masses."""
    return bound * (1 / mass + 1 / other_mass)


def mass_beyond(bound: float, gap: float) -> float:
    """Markov's inequality, for continuous spaces: the mass of states whose gap exceeds `gap`."""
    return min(1.0, bound / gap)


def _largest_total_variation(chain: sparse.csr_array) -> float:
    columns, least_overlap = chain.tocsc(), 1.0
    for state in range(chain.shape[0]):
        row = chain[[state]]
        overlaps = np.minimum(columns[:, row.indices].toarray(), row.data).sum(axis=1)
        least_overlap = min(least_overlap, float(overlaps.min()))
        if not least_overlap:
            break
    return 1 - least_overlap
