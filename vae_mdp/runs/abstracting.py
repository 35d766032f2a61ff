"""The way from a task and a policy to a certified latent model of that very policy."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vae_mdp._support import journal, storage
from vae_mdp._support.journal import Journal
from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp._support.signals import sigterm_interrupts
from vae_mdp.errors import InputError, require_train_extra
from vae_mdp.latent import counted_model
from vae_mdp.latent.risk import View
from vae_mdp.latent.risk_coding import FREE_BITS, RiskCoding, levels
from vae_mdp.logic.parser import Texts, distinct_texts
from vae_mdp.logic.properties import Property, Statistic, path_properties
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.pac.wording import sentence
from vae_mdp.policies.loading import from_python_file
from vae_mdp.policies.policy import Policy
from vae_mdp.runs import stages
from vae_mdp.runs.distillation import asked_and_watched, is_certified
from vae_mdp.runs.folder import CODING, DESCRIPTION, LATENT, REFINED, RunFolder
from vae_mdp.runs.live import check_is_the_runs
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.recording import Recording
from vae_mdp.runs.request import AlreadyDoneError, versions_of
from vae_mdp.runs.risks import learn_risks, save_risk
from vae_mdp.runs.run import Run
from vae_mdp.sampling.checked import audited
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import Memo
from vae_mdp.sampling.sampler import Sampler, resuming
from vae_mdp.sampling.trial import check_labels
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.lookup import builtin_name, env_id, find_task, running_files_once
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.config import fields
from vae_mdp.vae.config.abstraction import AbstractionConfig

_TRIAL_STEPS, _TRIAL_EPISODES = 5000, (4, 20)
_PACKAGES = ("numpy", "scipy", "scikit-learn")
# What was learnt depends on these parts of a task. The others may change when a run resumes.
_LEARNT = ("observations", "actions", "label_names", "horizon", "discount")


@running_files_once()
def abstract(
    task: Task | str,
    policy: Any,
    run_dir: str | Path,
    seed: int = 0,
    *,
    properties: Texts | None = None,
    episodes: int | None = None,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    workers: Workers = None,
    **settings: Any,
) -> Run:
    """Make a latent MDP of a policy as it is, and certify both. Nothing is distilled.

    It learns each requirement's risk from episodes with noisy actions, and cuts it into the levels
    that the latent states carry. Then it counts, refines, certifies and reports on the policy's own
    episodes. Each stage is stored in `run_dir`, and the same call resumes an unfinished run.

    Args:
        task: A Task, a built-in task's name, or "file.py:variable". If it has images, its signals
            stand in for them.
        policy: Whatever `certify` takes. The run does not store it: give it to `load` again.
        run_dir: The run folder.
        seed: Fixes the networks, the noise and the models' episodes.
        properties: What the closing certificate covers. Default: the task's. Each requirement
            among these and the task's gets a risk.
        episodes: As in `Run.certify`.
        epsilon: As in `Run.certify`.
        delta: As in `Run.certify`.
        workers: A number of processes, or an Executor, for playing episodes.
        **settings: Any that `vae-mdp abstract --help` lists: the budgets fitting_episodes=1000
            and max_steps=1_400_000, and encoder="vae", which needs the `train` extra.

    Returns:
        The finished run. It has no controller.

    Raises:
        InputError: An argument cannot be used, the task has images and no signals, its episodes
            are not independent, or `run_dir` holds another or a finished run.
        RunError: The work could not go on. The same call resumes it.

    Examples:
        >>> brief = {"fitting_episodes": 10, "episodes": 20, "workers": 1}
        >>> run = abstract("mountaincar", "mountaincar", "runs/own", properties=[], **brief)
        >>> run.certificate.model
        'refined'
    """
    folder, workers, task = RunFolder(run_dir), checked_workers(workers), find_task(task)
    config = fields.build(AbstractionConfig, {"seed": seed, **settings})
    view = View.of(signature_of(task))  # It refuses images with no signals.
    if config.encoder == "vae":
        config.training(view.model_signature)
        require_train_extra('encoder="vae"')
    policy = from_python_file(policy)
    asked, watched = asked_and_watched(task, properties)
    plan, own = Plan.of(asked, episodes, epsilon, delta), policy_for(policy, task)
    description = _description(task, own, config)
    with sigterm_interrupts():
        _check_certifiable(task, own)
        with folder.locked():
            _begin(folder, task, own, description)
            if not folder.has(CODING):
                _learn_coding(folder, task, own, watched, workers)
            if not folder.has(LATENT):
                _count(folder, task, own, workers)
            if not folder.has(REFINED):
                stages.refine(folder, task, own, watched, workers)
            run = Run(folder, task, policy)
            if not is_certified(run, folder, task, plan):
                run._certified(own, plan, None, workers)
            run.report()
    return run


def _description(task: Task, policy: Policy, config: AbstractionConfig) -> dict[str, Any]:
    """The content of run.json."""
    return storage.as_json(
        {
            "builtin_task": builtin_name(task),
            "env": env_id(task),
            "policy": {"description": policy.description, "sha256": policy.sha256},
            "properties": distinct_texts(task.properties),
            "signature": signature_of(task).to_dict(),
            "config": dataclasses.asdict(config),
            "versions": versions_of(_PACKAGES),
        }
    )


def _check_certifiable(task: Task, policy: Policy) -> None:
    """Find what would spoil the run before its long work."""
    signature = signature_of(task)
    count = min(max(_TRIAL_STEPS // signature.horizon, _TRIAL_EPISODES[0]), _TRIAL_EPISODES[1])
    with Sampler(task, policy, 1) as sampler:
        trial, audit = audited(sampler, episode_seeds(Purpose.TRAINING, 0, count))
    if not signature.observations.bulky:
        check_labels(task, trial)
    audit.info_keys.check(task.optional_info, count, final=False)
    if void := audit.finding.void:
        raise InputError(f"the run's certificate would be void. {sentence(void)}")


def _begin(folder: RunFolder, task: Task, policy: Policy, description: dict[str, Any]) -> None:
    """Write what a new run is about, or refuse to go on with another one."""
    if not (folder.started or folder.has(DESCRIPTION, journal.FOLDER)):
        folder.save_description(description)
        recording = Recording.of(task, policy, folder.fitting_episodes)
        folder.save_recording(recording.knowing(task, policy))
        return
    if folder.is_distilled:
        raise InputError(f"{folder.path} holds a distilled run: choose another run_dir")
    stored = folder.description
    was, now = (_decisive(one) for one in (stored, description))
    changes = (f"{k} was {was.get(k)}, and is now {now[k]}" for k in now if was.get(k) != now[k])
    if conflicts := "; ".join(changes):
        raise InputError(
            f"{folder.path} holds a run that was started otherwise ({conflicts}): "
            "repeat its command to resume it, or choose another run_dir"
        )
    check_is_the_runs(folder, task, policy)
    if folder.finished:
        raise AlreadyDoneError(
            f"{folder.path} holds a finished run: load it, choose another run_dir, or delete it"
        )
    folder.save_description(description | {key: stored[key] for key in ("policy", "versions")})


def _decisive(description: dict[str, Any]) -> dict[str, Any]:
    """What must stay the same for a run to go on."""
    signature, builtin = description["signature"], description["builtin_task"]
    return {
        "the task": builtin or description["env"],
        **{name: signature[name] for name in _LEARNT},
        "signals": [*View.of(Signature.from_dict(signature)).signals],
        **description["config"],
    }


def _learn_coding(
    folder: RunFolder,
    task: Task,
    policy: Policy,
    properties: Sequence[Property | Statistic],
    workers: Workers,
) -> None:
    """Learn each requirement's risk, and store it with the bits that it gives."""
    required = (prop for prop in path_properties(properties) if prop.requirement)
    distinct = list({(prop.path, prop.desired): prop for prop in required}.values())
    config = folder.settings
    if not distinct and config.encoder == "risk":
        folder.save_coding(RiskCoding.of(folder.signature, []), [])
        return
    budget = 2 * config.fitting_episodes, config.provoking_steps
    work = Journal(folder.path, ["risks", [prop.text for prop in distinct]])
    with resuming(task, policy, workers, "Provoking failures", work) as sampler:
        sampler.progress.expect(*budget)
        learnt, lessons = learn_risks(sampler, distinct, config.seed, *budget)
        sampler.progress.finish()
        risks = [one.risk for one in learnt if one.risk][:FREE_BITS]
        networks = {one: levels(one, lessons.episodes, FREE_BITS // len(risks)) for one in risks}
        coding = RiskCoding.of(folder.signature, [x for x in networks.values() if x.outputs])
        if config.encoder == "vae":
            sampler.progress.close()
            coding = _with_vae_bits(coding, lessons.episodes, config, sampler.memo)
    bits = [networks[one.risk].outputs if one.risk in networks else 0 for one in learnt]
    for one in learnt:
        save_risk(folder, one)
    records = [one.record | {"bits": count} for one, count in zip(learnt, bits, strict=True)]
    folder.save_coding(coding, records)
    work.clear()


def _with_vae_bits(
    coding: RiskCoding, episodes: Episodes, config: AbstractionConfig, memo: Memo
) -> RiskCoding:
    """The coding whose bits are those of a VAE-MDP that decodes this one's."""
    load_tensorflow('encoder="vae"')
    from vae_mdp.vae.training.offline import trained_encoder

    encoder = trained_encoder(coding, episodes, config.training(coding.signature), memo)
    return dataclasses.replace(coding, networks=(encoder,))


def _count(folder: RunFolder, task: Task, policy: Policy, workers: Workers) -> None:
    """Count the latent MDP on the policy's own episodes."""
    config, work = folder.settings, Journal(folder.path, ["count", folder.coding_sha256])
    seeds = episode_seeds(Purpose.FITTING, config.seed, config.fitting_episodes)
    with resuming(task, policy, workers, "Counting", work) as sampler:
        counted = counted_model.counted(sampler, folder.coding, seeds, config.fitting_steps)
    folder.save_models(*counted)
    work.clear()
