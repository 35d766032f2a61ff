"""Some held-out steps, which a run keeps for its figures and for checking a task's labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.value_error import predicted_returns
from vae_mdp.sampling.episodes import Episodes

_MOST_SAMPLES = 6000
_MOST_SAMPLED_NUMBERS = 500_000


def most_samples(columns: int) -> int:
    """How many observation rows of this length a run keeps."""
    return min(_MOST_SAMPLES, _MOST_SAMPLED_NUMBERS // columns)


class Samples(NamedTuple):
    """Steps, with what the coding saw and made of each, and the last state of their episodes."""

    observations: np.ndarray
    codes: np.ndarray
    actions: np.ndarray
    observed: np.ndarray  # G_t
    predicted: np.ndarray  # Vbar_t
    final_observations: np.ndarray
    final_codes: np.ndarray

    @classmethod
    def of(cls, coding: Coding, model: LatentMdp, among: int, episodes: Episodes) -> "Samples":
        """An equal number of random steps from each of some episodes, which are `among` so many."""
        rows, coded = coding.seen(episodes), coding.coded(episodes)
        each = max(1, most_samples(rows.shape[1]) // among)
        by_episode = np.split(np.arange(len(coded.rewards)), coded.first_steps[1:])
        randoms = map(np.random.default_rng, episodes.seeds)
        pairs = zip(randoms, by_episode, strict=True)
        kept = np.concatenate([random.permutation(steps)[:each] for random, steps in pairs])
        return cls(
            observations=rows[coded.sources[kept]],
            codes=coded.codes[coded.sources[kept]],
            actions=episodes.actions[kept],
            observed=coded.returns_to_go[kept],
            predicted=predicted_returns(model, coded, model.states_of(coded.codes))[kept],
            final_observations=rows[coded.last_states],
            final_codes=coded.codes[coded.last_states],
        )

    @classmethod
    def joined(cls, parts: Iterable[tuple[np.ndarray, ...]]) -> "Samples":
        """The steps of all the parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
