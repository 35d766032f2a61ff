"""One episode as the table that `vae-mdp replay` prints."""

import itertools
from collections.abc import Iterable
from typing import Any

from vae_mdp.errors import InputError
from vae_mdp.pac.claims import Example
from vae_mdp.pac.examples import example_of
from vae_mdp.policies.files import shipped_name
from vae_mdp.runs import replaying
from vae_mdp.runs.folder import REFINED, RunFolder
from vae_mdp.runs.policies import replay
from vae_mdp.runs.run import Run
from vae_mdp.safety.shield.shielded import Shielded
from vae_mdp.tasks.task import Task


def of_run(run: Run, seed: int | str, teacher: Any, video: str | None) -> str:
    """The episode of a run's policy, with the predicted risk and what any teacher would do."""
    folder, certificate = RunFolder(run.path), run.certificate
    teacher = teacher or shipped_name(folder.description.get("teacher_sha256"))
    asked = list(certificate.properties) if certificate and folder.has(REFINED) else None
    return _table(run.replay(seed, properties=asked, teacher=teacher, video=video), run._live.task)


def of_teacher(
    task: Task, teacher: Any, seed: int | str, folder: str | None, video: str | None
) -> str:
    """The episode of any policy. `folder` has the certificate that the seed is from, if any."""
    return _table(replay(task, teacher, seed, folder, video), task)


def of_shield(run: Run, number: int, teacher: Any, seed: int | str, video: str | None) -> str:
    """The episode of a teacher, or else of the run's policy, behind one of its shields."""
    folder, (task, guarded) = RunFolder(run.path), run._playing(teacher)
    if number not in (stored := folder.shield_store.numbers()):
        raise InputError(f"there is no shield {number}: this run has {len(stored)}")
    shield = folder.shield(number)
    policy = Shielded(guarded, shield.rule)
    episode = replaying.replay(task, policy, seed, [shield.certificate], video, strict=True)
    return _table(example_of(episode, None), task)


def _table(episode: Example, task: Task) -> str:
    bits = map(list.__add__, episode["labels"], episode["events"])
    columns: dict[str, Iterable[Any] | None] = {
        "step": range(episode["steps"] + 1),
        "latent_state": episode.get("latent_states"),
        "observation": map(_numbers, episode["observations"]),
        "labels": (
            ", ".join(itertools.compress([*task.labels, *task.events], row)) for row in bits
        ),
        "action": map(_numbers, episode["actions"]),
        "reward": (_numbers([reward]) for reward in episode["rewards"]),
    }
    if advice := episode.get("teacher_actions"):
        pairs = zip(episode["actions"], advice, strict=True)
        columns["teacher, if it differs"] = (_numbers(its) * (own != its) for own, its in pairs)
    for text, chances in episode.get("predicted", {}).items():
        columns[f"predicted {' '.join(text.split())}"] = (f"{chance:.3f}" for chance in chances)
    shown = {name: cells for name, cells in columns.items() if cells is not None}
    rows = [shown.keys(), *itertools.zip_longest(*shown.values(), fillvalue="")]
    total = f"Seed {episode['seed']}: {episode['steps']} steps, return {episode['return']:g}"
    return "\n".join([*("\t".join(map(str, row)) for row in rows), total])


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.5g}" for value in values)
