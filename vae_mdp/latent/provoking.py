"""Provokes failures with noisy actions, since a safe policy shows none to learn from.

These episodes are not the policy's own. They teach models, and never count in a certificate.
"""

import collections
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from vae_mdp._support.streams import Stream
from vae_mdp.errors import InputError, RunError
from vae_mdp.latent.failures import failed
from vae_mdp.logic.properties import Property
from vae_mdp.policies.masks import masks_if_any, uniformly_allowed
from vae_mdp.policies.policy import Decision, Inputs, Policy, PolicyVariant
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import REJECTED, CannotResumeError
from vae_mdp.sampling.runner import Way
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.actions import Actions, ObjectActions

NOISES = (0.0, 0.05, 0.1, 0.2, 0.35, 0.6, 1.0)
STEPS = 300_000
_ROUNDS = 12
_WANTED_SHARE = 0.15  # Of failing episodes. The least noise that gives it is the most telling.
_MOST_NUMBERS = 20_000_000


@dataclass
class Provoked(PolicyVariant):
    """A policy with noisy actions.

    Attributes:
        noise: For real actions, the deviation of Gaussian noise, where the bounds are -1 and 1.
            For choices, the chance that each is replaced by a random one that any mask allows.
    """

    policy: Policy
    noise: float

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """The policy's actions, disturbed. Its extras are dropped, since they are about those."""
        given, state, _ = self.policy.act(inputs, state)
        space = self.signature.actions
        return Decision(disturbed(space, inputs, given, self.noise) if self.noise else given, state)


def disturbed(space: Actions, inputs: Inputs, actions: np.ndarray, noise: float) -> np.ndarray:
    """Action rows with the noise of `Provoked`, in the space's type."""
    drawn = inputs.draw(Stream.NOISE)
    if space.continuous:
        return pushed(space, actions, drawn, noise)[0]
    # Given that a number is below `noise`, its ratio to that is uniform too.
    uniforms = (drawn / noise).clip(max=1 - 1e-12)
    others = uniformly_allowed(space, uniforms, masks_if_any(inputs, space))
    return space.typed(np.where(drawn < noise, others, actions))


def pushed(
    space: Actions, actions: np.ndarray, uniforms: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Real action rows with Gaussian noise, and the standard normal pushes that `uniforms` gave."""
    pushes = ndtri(uniforms.clip(min=1e-12))
    within = actions.clip(*space.bounds)  # Far outside them, a push would change nothing.
    return space.clipped(within + noise * space.centre_and_radius[1] * pushes), pushes


class Lessons(NamedTuple):
    """Episodes to learn risks from, and the `noises` [episodes] that they were played with."""

    episodes: Episodes
    noises: np.ndarray


def provoke(
    sampler: Sampler, properties: Sequence[Property], seeds: Sequence[int], steps: int = STEPS
) -> Lessons:
    """Play the policy with as little noise as makes it fail each property now and then.

    The first round has no noise. Each later one is for the property with the fewest failures.
    A noise that makes the environment raise an error, or break the task's ranges, is given up.

    Args:
        sampler: Plays the policy. Actions that are no arrays, such as Dicts, get no noise.
        properties: The requirements. With none, no noise is added.
        seeds: At most one episode is played for each.
        steps: About the most to play. It is less for very large observations.

    Raises:
        InputError: An episode broke what the task declares.
        RunError: The environment raised an error, or a worker died.
    """
    signature = sampler.signature
    if not signature.observations.beyond_networks:
        steps = min(steps, _MOST_NUMBERS // signature.observations.size)
    budget = StepBudget(sampler, np.inf, "learning a risk")
    ladder = (
        NOISES if properties and not isinstance(signature.actions, ObjectActions) else NOISES[:1]
    )
    played: collections.Counter[float] = collections.Counter()
    failures: dict[float, np.ndarray] = {}
    parts, noises = list[Episodes](), list[float]()
    for some in np.array_split(seeds, min(_ROUNDS, len(seeds))):
        noise, before = _next_noise(ladder, failures, played), len(noises)
        policy = Provoked(sampler.policy, noise)
        try:
            for part in budget.map(_kept, some.tolist(), steps / _ROUNDS, policy):
                counts = np.array([failed(prop, part).sum() for prop in properties])
                failures[noise] = failures.get(noise, 0) + counts
                played[noise] += len(part)
                parts.append(part)
                noises += [noise] * len(part)
        except (InputError, RunError) as error:
            if not noise or isinstance(error, CannotResumeError):
                raise
            rest = some[len(noises) - before :].tolist()
            sampler.memo.step(REJECTED, functools.partial(_confirm, error, sampler, policy, rest))
            warnings.warn(f"Noise of {noise:g} or more is given up: {error}", stacklevel=2)
            ladder = ladder[: ladder.index(noise)]
    return Lessons(Episodes.joined(parts), np.array(noises))


def _confirm(error: Exception, sampler: Sampler, noisy: Policy, seeds: Sequence[int]) -> str:
    """The message of an error that the noise causes again. Any other error is raised."""
    sampler.runner.play(seeds[:1], Way())
    try:
        for seed in seeds:
            sampler.runner.play([seed], Way(), noisy)
    except (InputError, RunError):
        return str(error)
    raise error


def _next_noise(
    ladder: Sequence[float], failures: dict[float, np.ndarray], played: Mapping[float, int]
) -> float:
    """The least that fails often enough or is untried, or else the one that fails most."""
    if len(ladder) == 1:
        return ladder[0]
    neediest = int(np.argmin(sum(failures.values())))
    shares = {noise: counts[neediest] / played[noise] for noise, counts in failures.items()}
    for noise in ladder:
        if shares.get(noise, 1) >= _WANTED_SHARE:
            return noise
    return max(reversed(ladder), key=shares.__getitem__)


def _kept(episodes: Episodes) -> Episodes:
    """No risk reads an image, and no journal holds an action that is an object."""
    is_read = not episodes.signature.observations.beyond_networks
    rows = episodes.observations if is_read else np.empty((len(episodes.labels), 0))
    return replace(episodes, observations=rows, extras={})
