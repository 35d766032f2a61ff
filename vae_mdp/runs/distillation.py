"""The way from a task and a teacher to a certified run."""

import copy
import warnings
from pathlib import Path
from typing import Any

from vae_mdp._support import storage
from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp._support.signals import sigterm_interrupts
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError, require_train_extra
from vae_mdp.logic.parser import Texts, parse_all
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.pac.wording import sentence
from vae_mdp.policies import diagnosis
from vae_mdp.policies.policy import Policy
from vae_mdp.runs import stages
from vae_mdp.runs.folder import CONTROLLER, REFINED, RunFolder
from vae_mdp.runs.request import Request
from vae_mdp.runs.run import Run
from vae_mdp.sampling.checked import audited
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.sampling.trial import check_labels, random_returns
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.training.freeze import training_finished

_TRIAL_EPISODES = 20


def distill(
    task: Task | str | None = None,
    teacher: Any = None,
    run_dir: str | Path | None = None,
    *,
    config: str | Path | None = None,
    properties: Texts | None = None,
    episodes: int | None = None,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    workers: Workers = None,
    objective: Any = None,
    controller_only: bool = False,
    **overrides: Any,
) -> Run:
    """Distil a teacher into a small controller with a latent MDP, and certify both.

    The stages are train, freeze, fit, refine, certify and report. Each stores its result in
    `run_dir`, and the same call resumes an unfinished run under the settings stored there.

    Args:
        task: A Task, a built-in task's name, or "file.py:variable". Default: the config's.
        teacher: A Stable-Baselines3 .zip, an .onnx file, a `Teacher`, "file.py:variable", a live
            model with Stable-Baselines3's `predict` and no memory, a TF-Agents policy or
            SavedModel folder, a function from a batch of observations to a batch of actions, or a
            shipped teacher's name. Default: the config's.
        run_dir: The run folder. Required.
        config: A flag file, or a shipped one's name such as "cartpole" or "wae/cartpole".
        properties: What the closing certificate covers. Default: the task's.
        episodes: As in `Run.certify`.
        epsilon: As in `Run.certify`.
        delta: As in `Run.certify`.
        workers: A number of processes, or an Executor, for playing episodes.
        objective: What to train with: `Wasserstein`, a subclass of `Elbo`, or any class with its
            interface. Default: the config's, or else the ELBO.
        controller_only: Skip the stages fit and refine, and so the latent MDP. The same call
            without it adds them to the run later, and certifies again.
        **overrides: Any setting that `vae-mdp train --help` lists, such as seed=0 or steps=20000,
            and the objective's own.

    Returns:
        The finished run. Its certificate compares the controller with the teacher.

    Raises:
        InputError: An argument cannot be used, or `run_dir` holds another or a finished run,
            or the `train` extra is not installed.
        RunError: The work could not go on. The same call resumes it.

    Examples:
        >>> brief = {"steps": 100, "validations": 1, "fitting_episodes": 50, "xla": False}
        >>> run = distill(config="cartpole", run_dir="runs/brief", episodes=50, **brief)
        >>> run.controller([[0, 0, 0.03, 0]]).shape
        (1,)
    """
    if run_dir is None:
        raise InputError("run_dir is required: the folder that the run is written to")
    folder, workers = RunFolder(run_dir), checked_workers(workers)
    request = Request.of(task, teacher, config, objective, overrides, folder)
    asked, watched = asked_and_watched(request.task, properties)
    plan = Plan.of(asked, episodes, epsilon, delta)
    controller_only = checked("controller_only", controller_only, bool, None)
    request = request.continuing(folder, controller_only)
    return run_stages(request, folder, plan, watched, tried_out(request), workers, controller_only)


def asked_and_watched(task: Task, properties: Texts | None) -> tuple[list, list]:
    """The properties to certify, and those together with the task's, which training watches."""
    declared = parse_all(task.properties, signature_of(task))
    asked = declared if properties is None else parse_all(properties, signature_of(task))
    return asked, list({prop.text: prop for prop in declared + asked}.values())


def run_stages(
    request: Request,
    folder: RunFolder,
    plan: Plan,
    watched: list,
    baseline: Policy | None,
    workers: Workers,
    controller_only: bool = False,
) -> Run:
    """Do the stages that the folder lacks."""
    task, run = request.task, Run(folder, request.task)
    with sigterm_interrupts(), folder.locked():
        request.keep_to_one_teacher(folder, folder.started)
        folder.save_description(request.description(folder))
        if not folder.has(CONTROLLER):
            if not training_finished(folder.path, folder.config):
                stages.train(folder, task, request.actor, request.objective.instance, watched)
            stages.freeze(folder)
        if controller_only and not (folder.trained or folder.is_controller_only):
            stages.visit(folder, task)
        if not (controller_only or folder.trained):
            stages.fit(folder, task, request.actor, workers)
        if not (controller_only or folder.has(REFINED)):
            stages.refine(folder, task, run._playing()[1], watched, workers)
        if not is_certified(run, folder, task, plan):
            run._certified(run._playing()[1], plan, baseline, workers)
        run.report()
    return run


def tried_out(request: Request) -> Policy | None:
    """Find what would spoil the run before it trains. Returns the teacher as a baseline."""
    task, teacher = request.task, request.actor
    seeds = episode_seeds(Purpose.TRAINING, 0, _TRIAL_EPISODES)
    if not teacher.reactive:
        raise InputError(
            f"the {teacher.description} has memory, or reads info or a mask, and a controller sees "
            "only the latest observation. It cannot be distilled, but vae_mdp.certify takes it"
        )
    require_train_extra("distilling")
    with Sampler(task, teacher, 1) as sampler:
        trial, audit = audited(sampler, seeds)
    check_labels(task, trial)
    audit.info_keys.check(task.optional_info, len(seeds), final=False)
    concerns = diagnosis.scaling_warnings(teacher, trial.actions)
    concerns += diagnosis.return_warnings(trial.returns, random_returns(task, seeds))
    finding = audit.finding
    is_unfit = finding.void and finding.of_policy
    if finding.void:
        fate = "not be compared with the teacher" if is_unfit else "be void"
        concerns.append(f"The certificate will {fate}. {sentence(finding.void)}")
    elif finding.of_policy:
        concerns.append(diagnosis.SAMPLES)
    else:
        concerns += map(sentence, audit.slower_because)
    for concern in concerns:
        warnings.warn(concern, stacklevel=3)
    if request.objective.instance is not None:
        load_tensorflow()
        from vae_mdp.vae.training.objective import check_objective

        check_objective(request.objective.instance, request.config, signature_of(task))
    baseline = copy.copy(teacher)
    baseline.description = f"the teacher, {teacher.description}"
    return None if is_unfit else baseline


def is_certified(run: Run, folder: RunFolder, task: Task, plan: Plan) -> bool:
    """Whether the latest certificate answers this very plan, about today's models."""
    found = folder.optional(lambda: run.certificate)
    return bool(
        found
        and not found.void
        and list(found.properties) == [prop.text for prop in plan.properties]
        and (found.episodes, found.delta) == (plan.episodes, plan.delta)
        and found.signature == storage.as_json(signature_of(task).to_dict())
        and (found.model_sha256 or {}) == folder.model_sha256
    )
