"""The way from a policy and a requirement to a stored search for its rare failures."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vae_mdp._support import layouts, storage
from vae_mdp._support.journal import Journal
from vae_mdp._support.mlp import Mlp
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.failures import failed
from vae_mdp.latent.provoking import provoke
from vae_mdp.latent.risk import Risk, View
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import Property
from vae_mdp.pac.claims import Example
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.risks import LearntRisk, learn_risks, save_risk, stored_risk
from vae_mdp.runs.store import Store
from vae_mdp.safety.search.course import FailureSearch
from vae_mdp.safety.search.player import Player, UnrepeatableError, prepare
from vae_mdp.safety.search.record import StoredSearch
from vae_mdp.safety.search.scores import Features, fit_foresight, needs_foresight
from vae_mdp.sampling.copies import checked_seed
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler, resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, signature_of


@dataclasses.dataclass(frozen=True)
class SearchRequest:
    """A user's arguments to `Run.search`, checked and loaded."""

    task: Task
    policy: Policy
    prop: Property
    episodes: int

    @classmethod
    def of(cls, task: Task, policy: Policy, text: str, episodes: int) -> "SearchRequest":
        """Refuse what cannot be used, before any long work."""
        if not isinstance(text, str):
            raise InputError("a search takes one property, as a text. Join several with & in one P")
        prop, episodes = (
            parse(text, signature_of(task)),
            checked("episodes", episodes, int, "[300, 1e6]"),
        )
        View.of(signature_of(task))
        # A vector environment has no generator of each episode's own to switch.
        return cls(dataclasses.replace(task, vector_env=None), policy, prop, episodes)


def make_search(
    store: Store,
    request: SearchRequest,
    seed: int,
    workers: Workers,
    describe: Callable[[Episodes], Example],
    is_the_runs: bool,
) -> StoredSearch:
    """Search for failures, and store the result with any risk that was learnt for it.

    Args:
        store: The run, locked. It keeps the unfinished work.
        request: The policy, the requirement and the budget.
        seed: The run's. Each search of a run draws other episodes from it.
        workers: As in `Sampler`.
        describe: Turns a failure into what `replay` returns.
        is_the_runs: Whether the policy is the one that the run is about.

    Raises:
        InputError: The seed does not fix the episode, or the unfinished work's episodes differ.
        RunError: The environment raised an error, or a worker died. The same call goes on.
    """
    task, policy, prop, most = request.task, request.policy, request.prop, request.episodes
    journal = Journal(store.path, ["search", policy.description, prop.text, most])
    number = max(search_numbers(store), default=0) + 1
    try:
        with resuming(task, policy, workers, "Searching", journal) as sampler:
            for_checks = prepare(sampler, most)
            sampler.progress.expect(most - for_checks, steps=most * sampler.signature.horizon)
            learnt, is_stored, foresight, spent, known_failures = _guides(
                store, request, sampler, seed
            )
            features = Features(prop, learnt.risk, foresight, sampler.trial)
            player = Player(sampler, prop, features, most)
            player.played = spent
            key = [seed, Purpose.SEARCH, sampler.memo.step("number", lambda: number)]
            budget, random = most - for_checks, np.random.default_rng(key)
            search = FailureSearch(sampler, player, features, budget, random, describe)
            search.run(known_failures)
    except UnrepeatableError:
        journal.clear()
        raise
    risk = {name: learnt.record[name] for name in ("episodes", "provoked")}
    record = {
        "property": prop.text,
        "policy": {
            "description": policy.description,
            "sha256": policy.sha256,
            "is_the_runs": is_the_runs,
        },
        "episodes": player.played,
        "most_episodes": most,
        "provoking_episodes": spent,
        "pilot_episodes": search.piloting,
        "found": search.found,
        "first_found_after": search.first_found,
        "risk": risk | {"stored": is_stored, "learnt": learnt.risk is not None},
        "redraws": search.redraws,
        "estimates": search.estimates,
        "failures": [{"seed": one["seed"], "step": step} for one, step in search.failures],
    }
    if not is_stored:
        save_risk(store, learnt)
    episodes = [episode for episode, _ in search.failures]
    header = {"record": record, "signature": sampler.signature.to_dict(), "episodes": episodes}
    storage.write_arrays(_file(store, number), header, {})
    journal.clear()
    return stored_search(store, number)


def search_numbers(store: Store) -> list[int]:
    """The numbers of a run's finished searches, in order. No file is read."""
    names = (path.stem for path in store.path.glob("searches/*.npz"))
    return sorted(int(name) for name in names if name.isdecimal())


def stored_search(store: Store, number: int) -> StoredSearch:
    """The finished search with this number."""
    with storage.reading(_file(store, number), "search", "Delete it, and search again") as (
        header,
        _,
    ):
        layouts.check_data(header, layouts.SEARCH)
        found = StoredSearch(number, *(header[key] for key in layouts.SEARCH))
        width = Signature.from_dict(found.signature).observations.numbers
        for listed, episode in zip(found.record["failures"], found.episodes, strict=True):
            checked_seed(episode["seed"])
            layouts.check_example(episode)
            shape = np.shape(episode["observations"])
            if (listed["seed"], shape) != (episode["seed"], (episode["steps"] + 1, width)):
                raise ValueError(f"failure {listed['seed']} does not fit its episode")
        found.sentences()  # Its figures must fit together too.
        return found


def stored_searches(store: Store) -> list[StoredSearch]:
    """Every finished search that can be read, oldest first."""
    found = (store.optional(stored_search, store, number) for number in search_numbers(store))
    return [search for search in found if search]


def stored_failures(store: Store) -> list[Example]:
    """The failures that a run's searches have kept."""
    return [episode for search in stored_searches(store) for episode in search.episodes]


class _Guides(NamedTuple):
    """What a search learns before it starts.

    Attributes:
        learnt: The risk. `is_stored` tells whether the run had it already.
        foresight: As in `Features`.
        spent: The episodes that were played for these now.
        failures: The seeds of those that failed with no noise.
    """

    learnt: LearntRisk
    is_stored: bool
    foresight: Mlp | None = None
    spent: int = 0
    failures: Sequence[int] = ()


def _guides(store: Store, request: SearchRequest, sampler: Sampler, seed: int) -> _Guides:
    prop, signature, memo = request.prop, sampler.signature, sampler.memo

    def stored() -> tuple[storage.Arrays | None, dict[str, int]] | None:
        if not (found := stored_risk(store, prop, request.policy, signature)):
            return None
        counts = {name: found.record[name] for name in ("episodes", "provoked")}
        return found.risk.to_arrays() if found.risk else None, counts

    most = min(int(np.clip(request.episodes // 10, 300, 2000)), request.episodes // 3)
    before, foresight = sampler.runner.episodes, None
    # A search that resumes must keep its risk, whatever has been stored since.
    if found := memo.step("stored risk", stored):
        arrays, counts = found
        learnt = LearntRisk(Risk.from_arrays(arrays, prop, signature) if arrays else None, counts)
        if not (learnt.risk and needs_foresight(learnt.risk)):
            return _Guides(learnt, True)
        episodes, noises = provoke(sampler, [prop], episode_seeds(Purpose.PROVOKING, seed, most))
    else:
        (learnt,), (episodes, noises) = learn_risks(sampler, [prop], seed, most)
    if (risk := learnt.risk) and needs_foresight(risk):
        random = np.random.default_rng([seed, Purpose.SEARCH])
        fitted = memo.step("foresight", lambda: fit_foresight(risk, episodes, random).to_arrays())
        foresight = Mlp.from_arrays(fitted)
    # A batch that turned out to share a generator was played twice.
    spent = memo.step("spent", lambda: max(len(episodes), sampler.runner.episodes - before))
    failures = episodes.seeds[failed(prop, episodes) & (noises == 0)].tolist()
    return _Guides(learnt, bool(found), foresight, spent, failures)


def _file(store: Store, number: int) -> Path:
    return store.path / "searches" / f"{number:04}.npz"
