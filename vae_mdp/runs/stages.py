"""The stages of a run. Each reads what earlier ones stored in the folder, and stores its own."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from vae_mdp._support.journal import Journal
from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.latent.refinement import stage as refinement
from vae_mdp.logic.properties import Property, Statistic
from vae_mdp.pac import certification
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.plan import Plan
from vae_mdp.pac.subject import Latent, Subject
from vae_mdp.policies.policy import Policy
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.recording import Recording
from vae_mdp.sampling.sampler import Sampler, resuming
from vae_mdp.sampling.workers import Workers
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae import evaluation
from vae_mdp.vae.controller import Controller
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from vae_mdp.vae.training.freeze import freeze_checkpoint


def train(
    folder: RunFolder,
    task: Task,
    teacher: Policy,
    objective: Any,
    properties: Sequence[Property | Statistic],
    watch: Callable[[Checkpoint], None] | None = None,
) -> None:
    """Train the VAE, or go on from its checkpoint. The only stage that needs TensorFlow."""
    load_tensorflow()
    from vae_mdp.vae.training.trainer import Trainer

    # The learner needs the other core, and these small products gain nothing from threads.
    with (
        threadpool_limits(1, "blas"),
        contextlib.closing(
            Trainer(task, teacher, folder.config, folder.path, objective, properties, watch)
        ) as trainer,
    ):
        trainer.train()


def freeze(folder: RunFolder) -> None:
    """Turn the weights that training kept into the float64 controller."""
    policy, _ = freeze_checkpoint(folder.path, folder.config, folder.signature)
    folder.save_controller(policy)


def visit(folder: RunFolder, task: Task) -> None:
    """In place of `fit`, keep only what a task's labels are checked on when the run is loaded."""
    config = folder.config
    seeds = episode_seeds(Purpose.EVALUATION, config.seed, config.validation_episodes)
    with threadpool_limits(1, "blas"):
        folder.save_visited(*evaluation.visited(Controller(folder.policy, task), seeds))


def fit(folder: RunFolder, task: Task, teacher: Policy, workers: Workers) -> None:
    """Count the latent MDP on the controller's episodes, and measure both on held-out ones."""
    config = folder.config
    _, dynamics = freeze_checkpoint(folder.path, config, folder.signature)
    controller = Controller(folder.policy, task)
    with Sampler(task, controller.act, workers, "Fitting") as sampler:
        seeds = episode_seeds(Purpose.FITTING, config.seed, config.fitting_episodes)
        fitted, episodes = evaluation.fit(sampler, folder.policy, dynamics, seeds)
    seeds = episode_seeds(Purpose.EVALUATION, config.seed, config.evaluation_episodes)
    with threadpool_limits(1, "blas"):
        figures, samples = evaluation.evaluate(
            controller, teacher, dynamics, fitted, episodes, seeds
        )
    state = Checkpoint.load(folder.path / CHECKPOINT_FILE)
    progress = {"best_step": state.best_step, "history": state.history}
    folder.save_fit(fitted, samples, figures | progress)


def refine(
    folder: RunFolder,
    task: Task,
    policy: Policy,
    properties: Sequence[Property | Statistic],
    workers: Workers,
    max_states: int | None = None,
    episodes: int | None = None,
) -> None:
    """Split the latent states until the model predicts the timing of held-out episodes.

    Args:
        folder: The run, locked. It keeps the unfinished work, and gets the model.
        task: Gives the environment and the events.
        policy: The run's own.
        properties: The user's own, which join the battery.
        workers: As in `Sampler`.
        max_states: The most states, or None for the default.
        episodes: The most to play, or None for a multiple of the run's `fitting_episodes`.

    Raises:
        InputError: `max_states` cannot be used, or the unfinished work's episodes now differ.
        RunError: The environment raised an error, or a worker died. The same call goes on.
    """
    max_states = refinement.checked_max_states(max_states)
    budget = episodes or refinement.episode_budget(folder.fitting_episodes)
    steps = None if episodes or folder.is_distilled else folder.settings.refining_steps
    seeds = episode_seeds(Purpose.REFINEMENT, folder.seed, budget)
    texts = [prop.text for prop in properties]
    journal = Journal(folder.path, ["refine", folder.coding_sha256, budget, texts, max_states])
    with resuming(task, policy, workers, "Refining", journal) as sampler:
        refined = refinement.refine(sampler, folder.coding, seeds, max_states, properties, steps)
    folder.save_refined(refined)
    journal.clear()


def certify(
    folder: RunFolder,
    task: Task,
    policy: Policy,
    plan: Plan,
    baseline: Policy | None,
    workers: Workers,
    plain_loop: bool = False,
) -> Certificate:
    """Play fresh episodes of the run's policy, and store the certificate beside earlier ones."""
    if folder.is_controller_only:
        subject = Subject(task, policy, baseline)
        made = certification.certify(subject, plan, folder.reserve, workers, plain_loop)
        return folder.add(dataclasses.replace(made, controller=folder.policy.manner))
    models = folder.abstraction
    # The task's ranges and discount may have changed since training. Nothing learnt has.
    count = dataclasses.replace(models.count, signature=signature_of(task).without_events)
    latent = Latent(
        folder.coding,
        models.mdps | {"count": count},
        models.default,
        folder.model_sha256,
        folder.training["returns"]["teacher"] if folder.is_distilled else (),
    )
    subject = Subject(task, policy, baseline, latent)
    certificate = certification.certify(subject, plan, folder.reserve, workers, plain_loop)
    if not folder.is_distilled:
        folder.save_recording(
            Recording.of(task, policy, folder.fitting_episodes), certificate.number
        )
    return folder.add(certificate)
