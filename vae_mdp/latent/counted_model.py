"""Counts the latent MDP over a coding's own states, with the observations behind each."""

import functools
import math
from collections.abc import Iterable, Sequence

from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.counting import count_codes
from vae_mdp.latent.models import LatentModels
from vae_mdp.latent.regions import Regions
from vae_mdp.latent.samples import Samples
from vae_mdp.sampling.budget import StepBudget
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler

_HELD_OUT_ONE_IN = 8


def counted(
    sampler: Sampler, coding: Coding, seeds: Sequence[int], steps: int
) -> tuple[LatentModels, Samples]:
    """The model of a policy's episodes, and some steps of other episodes.

    Args:
        sampler: Plays the policy.
        coding: Gives the states and the latent actions.
        seeds: At least two. At most one episode is played for each, and an eighth is held out.
        steps: About the most to play.
    """
    budget, kept = (
        StepBudget(sampler, math.inf, "counting"),
        math.ceil(len(seeds) / _HELD_OUT_ONE_IN),
    )
    sampler.progress.expect(len(seeds), steps)
    job, share = functools.partial(coded_with_regions, coding), steps * kept / len(seeds)
    episodes, regions = gathered(budget.map(job, seeds[kept:], steps - share))
    mdp = count_codes(episodes, coding.action_count)
    held_out = seeds[: min(kept, math.ceil(len(episodes) / _HELD_OUT_ONE_IN))]
    parts = sampler.map(functools.partial(Samples.of, coding, mdp, len(held_out)), held_out)
    return LatentModels(mdp, None, 0.0, regions), Samples.joined(parts)


def coded_with_regions(coding: Coding, episodes: Episodes) -> tuple[Episodes, Regions]:
    """What counting keeps of some episodes."""
    coded = coding.coded(episodes)
    return coded, Regions.of(coded.codes, coding.seen(episodes))


def gathered(parts: Iterable[tuple[Episodes, Regions]]) -> tuple[Episodes, Regions]:
    """Join the results of `coded_with_regions`."""
    episodes, regions = [], list[Regions]()
    for part, seen in parts:
        episodes.append(part)
        regions = [Regions.merged([*regions, seen])]
    return Episodes.joined(episodes), regions[0]
