"""The risks that a run keeps, one for each requirement and policy that has needed one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support import layouts, storage
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed
from vae_mdp.latent.provoking import STEPS, Lessons, provoke
from vae_mdp.latent.risk import Risk, View, fit_risk
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import Property
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.store import Store
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.signature import Signature

EPISODES = 2000
_RECORD = {"property": str, "policy": list, "episodes": int, "provoked": int, "failures": int}


class LearntRisk(NamedTuple):
    """A requirement's risk, or None if too few episodes failed, and what it was learnt from.

    Attributes:
        record: The "property", the "policy" as its description and hash, and how many "episodes"
            were played, of which so many were "provoked", and so many had "failures".
    """

    risk: Risk | None
    record: dict[str, Any]


def learn_risks(
    sampler: Sampler,
    properties: Sequence[Property],
    seed: int,
    episodes: int = EPISODES,
    steps: int = STEPS,
) -> tuple[list[LearntRisk], Lessons]:
    """Provoke failures, and fit each property's risk. It resumes with the sampler's memo.

    Args:
        sampler: Plays the policy.
        properties: The requirements.
        seed: The run's.
        episodes: The most to play.
        steps: About the most to play.

    Raises:
        InputError: The observations are images or the like, and the task has no signals.
    """
    signature, random = sampler.signature, np.random.default_rng([seed, Purpose.PROVOKING])
    views = [View.of(signature, prop) for prop in properties]
    lessons = provoke(sampler, properties, episode_seeds(Purpose.PROVOKING, seed, episodes), steps)

    def learnt(prop: Property, view: View) -> LearntRisk:
        def fitted() -> storage.Arrays | None:
            risk = fit_risk(lessons.episodes, prop, view, random)
            return risk.to_arrays() if risk else None

        arrays = sampler.memo.step("risk", fitted, random)
        record = {
            "property": prop.text,
            "policy": _identity(sampler.policy),
            "episodes": len(lessons.episodes),
            "provoked": int(np.count_nonzero(lessons.noises)),
            "failures": int(failed(prop, lessons.episodes).sum()),
        }
        return LearntRisk(Risk.from_arrays(arrays, prop, signature) if arrays else None, record)

    return list(map(learnt, properties, views)), lessons


def save_risk(store: Store, learnt: LearntRisk) -> None:
    """Add a risk to a run that is locked. It stands in for any earlier one of its kind."""
    number = max((int(path.stem) for path in _files(store)), default=0) + 1
    arrays = learnt.risk.to_arrays() if learnt.risk else {}
    storage.write_arrays(store.path / "risks" / f"{number:04}.npz", learnt.record, arrays)


def stored_risk(
    store: Store, prop: Property, policy: Policy, signature: Signature
) -> LearntRisk | None:
    """The latest risk of this policy's failing this formula, whatever the threshold."""
    for path in reversed(_files(store)):
        if found := store.optional(_read, path, prop, policy, signature):
            return found
    return None


def _read(path: Path, prop: Property, policy: Policy, signature: Signature) -> LearntRisk | None:
    with storage.reading(path, "risk", "Delete it") as (header, arrays):
        layouts.check_data(header, _RECORD)
        try:
            own = parse(header["property"], signature)
        except InputError:  # The task has lost an event or a signal that it names.
            return None
        if (own.path, own.desired, header["policy"]) != (
            prop.path,
            prop.desired,
            _identity(policy),
        ):
            return None
        risk = Risk.from_arrays(arrays, prop, signature) if arrays else None
    if risk and not {*risk.view.signals} <= signature.signal_ranges.keys():
        return None
    return LearntRisk(risk, {key: header[key] for key in _RECORD})


def _identity(policy: Policy) -> list[str | None]:
    return [policy.description, policy.sha256]


def _files(store: Store) -> list[Path]:
    return sorted(path for path in store.path.glob("risks/*.npz") if path.stem.isdecimal())
