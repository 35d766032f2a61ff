"""Makes a run's explored model, plans on it, and says how well its answers were sampled."""

from collections.abc import Sequence

from vae_mdp._support.journal import Journal
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.errors import InputError
from vae_mdp.latent.checking.answers import Answers
from vae_mdp.latent.exploration import rounds as exploration
from vae_mdp.latent.exploration.explored import FEW, Explored
from vae_mdp.latent.exploration.optimal_policy import (
    OptimalPolicy,
    checked_subject,
    optimal_policy,
    trial_episodes,
)
from vae_mdp.latent.exploration.optimum import thin_share
from vae_mdp.logic.automaton import TooLargeError
from vae_mdp.logic.properties import Question
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.folder import RunFolder
from vae_mdp.sampling.sampler import Sampler, resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.task import Task


def explore(folder: RunFolder, task: Task, policy: Policy, episodes: int, workers: Workers) -> None:
    """Try the other latent actions, and store the model that is counted on them.

    Args:
        folder: The run, locked. It keeps the unfinished work, and gets the model.
        task: The run's.
        policy: The run's own.
        episodes: The most to play.
        workers: As in `Sampler`.

    Raises:
        InputError: The horizon is too long, or the unfinished work's episodes now differ.
        RunError: The environment raised an error, or a worker died. The same call goes on.
    """
    seeds = episode_seeds(Purpose.EXPLORATION, folder.seed, episodes)
    journal = Journal(folder.path, ["explore", folder.coding_sha256, episodes])
    with resuming(task, policy, workers, "Exploring", journal) as sampler:
        explored = exploration.explore(sampler, folder.coding, seeds)
    folder.save_explored(explored)
    journal.clear()


def best_policy(
    folder: RunFolder, task: Task, policy: Policy, question: Question, workers: Workers
) -> OptimalPolicy:
    """Plan on the stored model, and try the plans on episodes."""
    if folder.coding.signals:
        raise InputError(
            "no optimal policy can be played: this run's latent states are made of signals, which "
            "a policy does not see. check(..., model='explored') predicts the optimum"
        )
    explored = folder.explored
    checked_subject(question)  # Before the audit plays any episode.
    seeds = episode_seeds(Purpose.POLICY_TRIAL, folder.seed, trial_episodes(explored))
    with Sampler(task, policy, workers, "Trying policies") as sampler:
        return optimal_policy(explored, sampler, folder.coding, question, seeds)


def with_thin_shares(answers: Answers, explored: Explored, asked: Sequence[Question]) -> Answers:
    """The same answers, each with the share of it that rests on few samples."""
    content, lines = answers.to_dict(), [repr(answers)]
    for question in asked:
        answer, text = content["properties"][question.text], question.text.strip()
        try:
            share = None if answer["predicted"] is None else thin_share(explored, question)
        except TooLargeError:
            share = None
        answer["thin_share"] = share
        if share is not None:
            lines.append(
                f"Behind {text}, {share:.2%} of the model's episodes take an action that was "
                f"tried fewer than {FEW} times in its state."
            )
        elif answer["predicted"] is not None:
            lines.append(f"How much of {text} rests on rarely tried actions is not known.")
    return Answers(content, lines)
