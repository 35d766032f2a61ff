"""The risk of a state: the chance that a requirement fails within the next few steps.

It is a failure predictor as in Uesato et al. (2019), learnt from provoked episodes. So it orders
states by danger, and is no probability of the policy's own episodes, let alone a guarantee.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy.special import log_expit

from vae_mdp._support import storage
from vae_mdp._support.mlp import Mlp
from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed, steps_to_failure
from vae_mdp.latent.fitting import fitted_network
from vae_mdp.logic.memory import Memory
from vae_mdp.logic.properties import Property
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observations

LEAST_FAILURES = 3
FIRST_STATE = "first state"  # The column that marks where no step has given signals yet.
_MOST_ROWS, _MOST_NUMBERS = 100_000, 10_000_000  # Of states near a failure, and of the others.
_HELD_OUT_ONE_IN = 6
LARGEST_SIGNAL = 1e9


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """The numbers that a risk is a function of.

    Attributes:
        signature: The task's.
        signals: Those of the step before, which stand in for an observation such as an image.
            Empty if the observation is seen.
        memory: What the formula remembers, if that is seen too.
    """

    signature: Signature
    signals: tuple[str, ...] = ()
    memory: Memory | None = None

    @classmethod
    def of(cls, signature: Signature, prop: Property | None = None) -> "View":
        """The observation or else the signals, with any memory that `prop` needs.

        Raises:
            InputError: Networks cannot take the observation, and the task has no signals.
        """
        why = signature.observations.beyond_networks
        if why and not signature.signal_ranges:
            raise InputError(
                f"a latent model needs a short row of numbers for each step, but {why}. Give the "
                "task signals= that describe the state, such as distances and speeds from info"
            )
        return cls(
            signature,
            tuple(signature.signal_ranges) if why else (),
            Memory.of(prop) if prop else None,
        )

    @property
    def names(self) -> list[str]:
        """One for each column of `along`."""
        remembered = self.memory.names if self.memory else []
        if self.signals:
            return [*self.signals, FIRST_STATE, *remembered]
        names, pairs = self.signature.column_names, self.signature.observations.feature_map
        return [
            names[column] if np.isnan(category) else f"{names[column]} = {category:g}"
            for column, category in zip(*pairs, strict=True)
        ] + remembered

    @property
    def model_signature(self) -> Signature:
        """The task's signature as a latent model has it, whose observations are the `rows`."""
        if not self.signals:
            return self.signature
        names = (*self.signals, FIRST_STATE)
        space = Observations({"shape": [len(names)], "dtype": "float64"})
        return dataclasses.replace(self.signature, observations=space, observation_names=names)

    def rows(self, episodes: Episodes) -> np.ndarray:
        """[states, columns] The observations, or the signals and whether the state is a first."""
        if not self.signals:
            return episodes.observations
        by_step = np.column_stack([episodes.signals[name] for name in self.signals])
        return signal_rows(np.insert(by_step, episodes.first_steps, 0, axis=0), episodes.clocks)

    def through(self, network: Mlp, episodes: Episodes, prop: Property) -> np.ndarray:
        """[states, outputs] What a network makes of every state of the episodes."""
        count, width = len(episodes.labels), max(len(self.names), len(network.layers[0][1]))
        blocks = np.array_split(np.arange(count), 1 + count * width // _MOST_NUMBERS)
        return np.vstack([network(self.along(episodes, prop, block)) for block in blocks])

    def along(self, episodes: Episodes, prop: Property, states: np.ndarray) -> np.ndarray:
        """[states, names] The numbers in some states of the episodes, given by their indices."""
        seen = self.model_signature.observations.features(self.rows(episodes)[states])
        if not self.memory:
            return seen
        return np.hstack([seen, self.memory.along(episodes.paths_for([prop]))[states]])


@dataclasses.dataclass(frozen=True, eq=False)
class Risk:
    """One requirement's risk, for several numbers of steps ahead.

    Attributes:
        prop: The requirement.
        view: What the network reads.
        network: Gives a logit for each of `look_aheads`.
        look_aheads: Numbers of steps, ascending.
    """

    prop: Property
    view: View
    network: Mlp
    look_aheads: tuple[int, ...]

    def logits(self, episodes: Episodes) -> np.ndarray:
        """[states, look_aheads] The log-odds of a failure within so many steps."""
        return self.view.through(self.network, episodes, self.prop)

    def scores(self, episodes: Episodes) -> np.ndarray:
        """[states] The mean logit. It orders even the states that were never seen to fail."""
        return self.logits(episodes).mean(axis=1)

    def to_arrays(self) -> storage.Arrays:
        """The arrays to store. The property and the signature are not among them."""
        memory = self.view.memory.to_arrays() if self.view.memory else {}
        return {
            "signals": np.array(self.view.signals, str),
            "look_aheads": np.array(self.look_aheads),
            **storage.prefixed("memory", memory),
            **storage.prefixed("network", self.network.to_arrays()),
        }

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], prop: Property, signature: Signature
    ) -> "Risk":
        """The inverse of `to_arrays`. Arrays that make no risk are a KeyError or ValueError."""
        stored = storage.under("memory", dict(arrays))
        memory = Memory.from_arrays(stored) if stored else None
        view = View(signature, tuple(arrays["signals"].tolist()), memory)
        network = Mlp.from_arrays(storage.under("network", dict(arrays)))
        look_aheads = tuple(arrays["look_aheads"].tolist())
        if (len(network.layers[0][0]), network.outputs) != (len(view.names), len(look_aheads)):
            raise ValueError("its network does not fit the task")
        return cls(prop, view, network, look_aheads)


def signal_rows(signals: np.ndarray, clocks: np.ndarray) -> np.ndarray:
    """The rows that stand in for observations, from the `signals` [states, signals] before each."""
    return np.column_stack([signals.clip(-LARGEST_SIGNAL, LARGEST_SIGNAL), clocks == 0])


def look_aheads_for(horizon: int) -> tuple[int, ...]:
    """Three that double, such as 5, 10 and 20 for a horizon of 60, and 20, 40 and 80 for 1,000."""
    least = int(np.clip(horizon // 12, 1, 20))
    return least, 2 * least, 4 * least


def fit_risk(
    episodes: Episodes,
    prop: Property,
    view: View,
    random: np.random.Generator,
    look_aheads: tuple[int, ...] | None = None,
    to_the_end: bool = False,
) -> Risk | None:
    """Learn a requirement's risk by logistic regression with a small network.

    Args:
        episodes: Some that fail and some that do not, as from `provoking.provoke`.
        prop: The requirement.
        view: What the risk may depend on.
        random: Chooses the rows and the first weights.
        look_aheads: At least two numbers of steps. Default: those for the task's horizon.
        to_the_end: Also learn that a safe episode stays safe once its verdict is known.

    Returns:
        The risk, or None if fewer than LEAST_FAILURES episodes fail.
    """
    fails = failed(prop, episodes)
    if fails.sum() < LEAST_FAILURES:
        return None
    look_aheads = look_aheads or look_aheads_for(episodes.signature.horizon)
    distances = steps_to_failure(prop, episodes)
    if to_the_end:
        distances[~fails.repeat(episodes.lengths + 1)] = np.inf
    near = np.flatnonzero(distances <= look_aheads[-1])
    far = np.flatnonzero(distances > look_aheads[-1])
    # States near a failure are few, so all of them are kept, and enough of the others.
    most = min(_MOST_ROWS, _MOST_NUMBERS // len(view.names))
    near_kept = random.permutation(near)[:most]
    far_kept = random.permutation(far)[: min(most, max(8 * len(near), most // 10))]
    states = np.concatenate([near_kept, far_kept])
    inputs, targets = view.along(episodes, prop, states), distances[states, None] <= look_aheads
    # Neighbouring states are alike, so whole episodes are held out: failing ones and others.
    ranks = np.where(fails, fails.cumsum(), (~fails).cumsum())
    held_out = (ranks % _HELD_OUT_ONE_IN == 0).repeat(episodes.lengths + 1)[states]

    def loss(network: Mlp) -> float:
        """The log-loss on the held-out episodes."""
        return -log_expit(network(inputs[held_out]) * (2 * targets[held_out] - 1)).mean()

    updates = int(np.clip(len(states) // 20, 600, 5000))
    network = fitted_network(
        inputs[~held_out],
        targets[~held_out],
        random,
        updates,
        loss=loss if held_out.any() else None,
    )
    # Leaving out far states raised the odds. This undoes it, exactly where the risk is small.
    shift = np.log((len(far_kept) + 1) / (len(far) + 1) * len(near) / len(near_kept))
    kernel, bias = network.layers[-1]
    return Risk(prop, view, network.with_last_layer(kernel, bias + shift), look_aheads)
