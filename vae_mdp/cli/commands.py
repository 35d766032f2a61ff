"""What each command does. It prints its result and returns the exit status."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vae_mdp
from vae_mdp._support.quiet import load_tensorflow
from vae_mdp.cli.table import TEACHER
from vae_mdp.errors import InputError, import_extra
from vae_mdp.tasks.lookup import find_task, names_variable
from vae_mdp.vae.config import fields, flagfiles
from vae_mdp.vae.config.teacher import TeacherConfig

if TYPE_CHECKING:
    from vae_mdp.runs.run import Run

_TEACHER_FLAGS = [flag.name for flag in TEACHER]


def tune_tensorflow() -> None:
    """Choose the threads and kernels that are fastest for many small matrix products.

    It holds for the whole process and its children, so the Python interface leaves it to the user.
    """
    # The networks then run side by side, which beats dividing their products.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    # TensorFlow turns oneDNN on by itself only on recent processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def train(details: bool = False, junit: str | None = None, **flags: Any) -> int:
    """Distil a teacher, and print the run with its certificate."""
    tune_tensorflow()
    run = vae_mdp.distill(teacher=_teacher(flags), properties=_properties(flags), **flags)
    print(run.certificate.details() if details and run.certificate else run)
    written = [run.path / name for name in ("certificate.json", "report.html")]
    return _conclude(run.certificate, written, junit, run_dir=run.path, task=flags.get("task"))


def abstract(task: str, details: bool = False, junit: str | None = None, **flags: Any) -> int:
    """Make a latent model of a policy, and print the run with its certificate."""
    tune_tensorflow()
    named = {name: flags.get(name) for name in _TEACHER_FLAGS}
    with _workers(flags) as workers:
        policy, properties = _teacher(flags), _properties(flags)
        run = vae_mdp.abstract(task, policy, properties=properties, workers=workers, **flags)
    print(run.certificate.details() if details and run.certificate else run)
    written = [run.path / name for name in ("certificate.json", "report.html")]
    return _conclude(run.certificate, written, junit, run_dir=run.path, task=task, **named)


def certify(
    run_dir: str | None = None,
    task: str | None = None,
    details: bool = False,
    junit: str | None = None,
    **flags: Any,
) -> int:
    """Certify a run's policy, or else any teacher."""
    if run_dir is None:
        return _certify_teacher(task, details, junit, flags)
    named = {name: flags.get(name) for name in _TEACHER_FLAGS}
    run = _load(run_dir, task, flags)
    if given := flags.keys() & {*_TEACHER_FLAGS, "output"}:
        raise InputError(
            f"--run_dir certifies that run's {run._actor}, so it takes no --{min(given)}. "
            "Give --baseline to compare it with another policy"
        )
    with _workers(flags) as workers:
        certificate = run.certify(_properties(flags), workers=workers, **flags)
    print(certificate.details() if details else certificate)
    written = [run.path / name for name in ("certificate.json", "report.html")]
    return _conclude(certificate, written, junit, run_dir=run.path, task=task, **named)


def compare(
    task: list[str],
    teacher: list[str],
    details: bool = False,
    junit: str | None = None,
    **flags: Any,
) -> int:
    """Certify every teacher on every task, and print the grid."""
    from vae_mdp.report.grid import name_of

    options = {name: flags.pop(name) for name in _TEACHER_FLAGS if name in flags}
    policies = {
        name: _teacher({**options, "teacher": value})
        for name, value in _by_name("teacher", teacher).items()
    }
    with _workers(flags) as workers:
        tasks, properties = _by_name("task", task), _properties(flags)
        grid = vae_mdp.compare(tasks, policies, properties, workers=workers, **flags)
    print(grid)
    for cell, certificate in grid.items() if details else ():
        print(f"\n{name_of(cell)}\n{certificate.details()}")
    names = ("comparison.json", "report.html") if "output" in flags else ()
    _say_written([Path(flags["output"], name) for name in names], grid, junit)
    return int(not grid.passed)


def refine(run_dir: str, task: str | None = None, **flags: Any) -> int:
    """Make a run's refined model anew, and print its held-out figures."""
    run = _load_alone(run_dir, task, flags)
    with _workers(flags) as workers:
        figures = run.refine(_properties(flags), workers=workers, **flags)
    print(
        "The refined model has {states:,} states, from {episodes:,} episodes. On "
        "{held_out_episodes:,} others its largest miss was {error:.2g}, on {worst_formula}.\n"
        "That is no guarantee: `vae-mdp certify` bounds it.".format(**figures)
    )
    for text in figures["left_out"]:
        print(f"Not measured on {text.strip()}: that takes a plain F, G or U of labels and events.")
    return 0


def explore(run_dir: str, task: str | None = None, **flags: Any) -> int:
    """Count a run's explored model, and print how well it was sampled."""
    run = _load_alone(run_dir, task, flags)
    with _workers(flags) as workers:
        figures = run.explore(workers=workers, **flags)
    print(
        "The explored model has {states:,} states and {choices:,} choices, from {episodes:,} "
        "episodes. {thin_choices:,} choices were rarely tried, and {untried_choices:,} more never."
        "\nAsk it with `vae-mdp check --model=explored`.".format(**figures)
    )
    return 0


def search(run_dir: str, task: str | None = None, **flags: Any) -> int:
    """Search for rare failures, print what was found, and say how to replay one."""
    from vae_mdp.report.replay_command import command

    text = _only_property("search", flags)
    named = {name: flags.get(name) for name in _TEACHER_FLAGS}
    run = _load(run_dir, task, flags)
    teacher = _teacher(flags)
    with _workers(flags) as workers:
        print(found := run.search(text, policy=teacher, workers=workers, **flags))
    print(f"Stored search {found.to_dict()['number']}. Wrote {run.path / 'report.html'}")
    # With --run_dir, a distilled run would replay its controller in the teacher's place.
    where = {"run_dir": None if teacher else run.path, "task": task}
    if teacher and not task:
        where["task"] = run._folder.description["builtin_task"]
    for failure in found.failures[:1]:
        print("Replay a failure:", command(where | named, failure["seed"]))
    return 0


def shield(**flags: Any) -> int:
    """Make a shield, print it with its certificate, and bring the report up to date."""
    from vae_mdp.export import shield_files

    return _make_numbered("shield", shield_files.WRITERS, **flags)


def monitor(**flags: Any) -> int:
    """Make a monitor, print its certified rates, and bring the report up to date."""
    from vae_mdp.export import monitor_files

    return _make_numbered("monitor", monitor_files.WRITERS, **flags)


def check(run_dir: str, **flags: Any) -> int:
    """Print a latent model's answers."""
    answers = vae_mdp.load(run_dir).check(_properties(flags), **flags)
    print(answers)
    return int(not answers.passed)


def export(run_dir: str, **flags: Any) -> int:
    """Write an export, and print its paths."""
    for kind in ("shield", "monitor"):
        if kind in flags:
            return _export_numbered(run_dir, kind, flags.pop(kind), flags)
    print(*vae_mdp.load(run_dir).export(properties=_properties(flags), **flags), sep="\n")
    return 0


def report(run_dir: str, output: str | None = None) -> int:
    """Write the report, and print its path."""
    print(vae_mdp.load(run_dir).report(output))
    return 0


def replay(
    seed: Any,
    run_dir: str | None = None,
    task: str | None = None,
    video: str | None = None,
    shield: int | None = None,
    **flags: Any,
) -> int:
    """Print one episode of a run's policy, or of a teacher, as a table."""
    from vae_mdp.cli import episode_table

    with contextlib.suppress(ValueError):  # That of a search's failure stays a text.
        seed = int(seed)
    if shield is not None:
        if not run_dir:
            raise InputError("--shield needs --run_dir, the run that has it")
        run = _load(run_dir, task, flags)
        print(episode_table.of_shield(run, shield, _teacher(flags), seed, video))
    elif run_dir and ("teacher" not in flags or Path(run_dir, "run.json").expanduser().exists()):
        run = _load(run_dir, task, flags)
        print(episode_table.of_run(run, seed, _teacher(flags), video))
    elif task and (teacher := _teacher(flags)):
        print(episode_table.of_teacher(find_task(task), teacher, seed, run_dir, video))
    else:
        raise InputError("give --run_dir, or --task and --teacher")
    if video:
        print("Wrote", video)
    return 0


def train_teacher(output: str, config: str | None = None, **flags: Any) -> int:
    """Train a DQN or SAC teacher into a new file."""
    values = {**(flagfiles.read(config, TeacherConfig, "teachers") if config else {}), **flags}
    if "task" not in values:
        raise InputError("give --config or --task")
    task, path = find_task(values.pop("task")), Path(output).expanduser()
    teacher_config = fields.build(TeacherConfig, values)
    if path.suffix.lower() != ".npz" or path.exists():
        raise InputError(f"--output must be an .npz file that does not exist yet, not {path}")
    load_tensorflow()
    path.parent.mkdir(parents=True, exist_ok=True)
    from vae_mdp.vae.training import teacher_training

    score = teacher_training.train_teacher(task, teacher_config, path)
    print(f"Wrote {path}: mean validation return {score:.1f}")
    return 0


def tune(details: bool = False, junit: str | None = None, **flags: Any) -> int:
    """Search the settings, and print what was found with the winner's certificate."""
    tune_tensorflow()
    with _workers(flags) as workers:
        teacher, properties = _teacher(flags), _properties(flags)
        found = vae_mdp.tune(teacher=teacher, properties=properties, workers=workers, **flags)
    run = found.run
    print(found.summary(), end="\n\n")
    print(run.certificate.details() if details and run.certificate else run)
    written = [found.config, run.path / "certificate.json", run.path / "report.html"]
    return _conclude(run.certificate, written, junit, run_dir=run.path, task=flags.get("task"))


def sweep(sweep_dir: str, config: list[str], seeds: int = 5, **flags: Any) -> int:
    """Train configs by seeds, and print how each run ended."""
    from vae_mdp.runs.sweep import run_sweep

    tune_tensorflow()
    if teacher := _teacher(flags):
        flags["teacher"] = teacher
    with _workers(flags) as workers:
        outcomes = run_sweep(Path(sweep_dir).expanduser(), config, seeds, flags, workers)
    for name, failure in outcomes.items():
        print(f"{name}: {failure or 'done'}")
    return 2 if any(outcomes.values()) else 0


@contextlib.contextmanager
def _workers(flags: dict[str, Any]) -> Iterator[int | Executor | None]:
    """Takes --workers and --scheduler out of the flags."""
    count, address = flags.pop("workers", None), flags.pop("scheduler", None)
    if not address:
        yield count
        return
    if count is not None:
        raise InputError("give --workers or --scheduler, not both")
    distributed = import_extra("distributed", "dask")
    with distributed.Client(address, timeout=10) as client:
        # A cluster's jobs may queue for hours, so this does not give up.
        while not client.nthreads():
            print(f"vae-mdp: the scheduler {address} has no workers. Waiting.", file=sys.stderr)
            with contextlib.suppress(TimeoutError):
                client.wait_for_workers(1, timeout=60)
        yield client.get_executor(pure=False)


def _load(run_dir: str, task: str | None, flags: dict[str, Any]) -> "Run":
    """Open a run. One of `abstract` takes --teacher out of the flags, as its own policy."""
    from vae_mdp.runs.folder import RunFolder

    return vae_mdp.load(run_dir, task, None if RunFolder(run_dir).is_distilled else _teacher(flags))


def _load_alone(run_dir: str, task: str | None, flags: dict[str, Any]) -> "Run":
    """Like `_load`, for a command that plays no other policy than the run's."""
    run = _load(run_dir, task, flags)
    if given := flags.keys() & {*_TEACHER_FLAGS}:
        raise InputError(f"this plays the run's controller, so it takes no --{min(given)}")
    return run


def _teacher(flags: dict[str, Any]) -> Any:
    """Takes --teacher and its options out of the flags."""
    path, *values = (flags.pop(name, None) for name in _TEACHER_FLAGS)
    given = {
        flag: one for flag, one in zip(_TEACHER_FLAGS[1:], values, strict=True) if one is not None
    }
    if not given:
        return path
    if path is None:
        raise InputError(f"--{min(given)} and the other options of a teacher need --teacher")
    for flag in given.keys() & {"teacher_state", "teacher_initial_state"}:
        pairs = [pair.partition("=") for pair in given[flag].split(",") if pair]
        if not all(name and value for name, _, value in pairs):
            raise InputError(f"--{flag} takes INPUT=VALUE, with commas between several")
        given[flag] = {name: value for name, _, value in pairs}
    return vae_mdp.Teacher(path, **{k.removeprefix("teacher_"): one for k, one in given.items()})


def _by_name(flag: str, texts: list[str]) -> dict[str, str]:
    """The values of a repeated flag, each written as VALUE or NAME=VALUE. Both may have an =."""

    def is_file(value: str) -> bool:
        file = value.rpartition(":")[0] if names_variable(value) else value
        return os.path.exists(os.path.expanduser(file))

    named: dict[str, str] = {}
    for text in texts:
        splits = [(text[:i], text[i + 1 :]) for i, letter in enumerate(text) if letter == "="]
        readings = [(text, text), *splits]
        name, value = next((one for one in readings if is_file(one[1])), readings[-1])
        if name in named:
            raise InputError(f"--{flag} has the name {name!r} twice. Write NAME=VALUE")
        named[name] = value
    return named


def _properties(flags: dict[str, Any]) -> list[str | Path] | None:
    """Takes --property and --properties out of the flags."""
    return [*flags.pop("property", []), *map(Path, flags.pop("properties", []))] or None


def _only_property(kind: str, flags: dict[str, Any]) -> str:
    """Takes --property out of the flags."""
    text, *others = flags.pop("property")
    if others:
        raise InputError(f"a {kind} takes one --property. Join several with & in one P")
    return text


def _make_numbered(
    kind: str,
    writers: Mapping[str, Any],
    run_dir: str,
    task: str | None = None,
    output: str | None = None,
    junit: str | None = None,
    **flags: Any,
) -> int:
    """Make a run's next "shield" or "monitor", which `writers` can export."""
    from vae_mdp.export import files

    text = _only_property(kind, flags)
    if output is not None:
        files.checked_output(output, None, writers)
    run = _load(run_dir, task, flags)
    with _workers(flags) as workers:
        print(made := getattr(run, kind)(text, policy=_teacher(flags), workers=workers, **flags))
    written = [run.path / "report.html", *(made.export(output) if output else [])]
    written += [made.junit(junit)] if junit else []
    print(f"Stored {kind} {made.certificate.number}. Wrote", ", ".join(map(str, written)))
    return int(not made.passed)


def _export_numbered(run_dir: str, kind: str, number: int, flags: dict[str, Any]) -> int:
    """Export a run's "shield" or "monitor"."""
    if others := flags.keys() - {"output", "format"}:
        raise InputError(f"--{kind} writes a {kind}, so it takes no --{min(others)}")
    from vae_mdp.runs.folder import RunFolder
    from vae_mdp.runs.monitor import Monitor
    from vae_mdp.runs.shield import Shield

    folder = RunFolder(vae_mdp.load(run_dir).path)
    stored = (folder.shield_store if kind == "shield" else folder.monitor_store).numbers()
    if number not in stored:
        raise InputError(f"there is no {kind} {number}: this run has {len(stored)}")
    if kind == "shield":
        print(*Shield(folder.shield(number)).export(**flags))
    else:
        print(*Monitor(folder.monitor_store.monitor(number)).export(**flags))
    return 0


def _certify_teacher(
    task: str | None, details: bool, junit: str | None, flags: dict[str, Any]
) -> int:
    from vae_mdp.runs.policies import output_folder

    named = {name: flags.get(name) for name in _TEACHER_FLAGS}
    if not (task and (teacher := _teacher(flags))):
        raise InputError("give --run_dir to certify a run, or --task and --teacher")
    with _workers(flags) as workers:
        certificate = vae_mdp.certify(task, teacher, _properties(flags), workers=workers, **flags)
    print(certificate.details() if details else certificate)
    folder = output_folder(Path(flags["output"]).expanduser()) if "output" in flags else None
    written = [folder / "certificate.json", folder / "report.html"] if folder else []
    return _conclude(certificate, written, junit, run_dir=folder, task=task, **named)


def _say_written(written: list[Path], result: Any, junit: str | None) -> None:
    """Write any JUnit file, and list it with the others."""
    if written := [*written, *([result.junit(junit)] if junit else [])]:
        print("Wrote", ", ".join(map(str, written)))


def _conclude(certificate: Any, written: list[Path], junit: str | None, **replay_flags: Any) -> int:
    """Say what was written, and how to see an episode or two. Returns the exit status."""
    from vae_mdp.report.replay_command import command

    _say_written(written, certificate, junit)
    # A vector environment's episode depends on its whole batch, which only a folder keeps.
    is_lost = certificate.independence.in_vector and not replay_flags.get("run_dir")
    for name, seed in _worth_replaying(certificate)[: 1 if is_lost else None]:
        how = "certify with --output" if is_lost else command(replay_flags, seed)
        print(f"Replay a {name}: {how}")
    return int(not certificate.passed)


def _worth_replaying(certificate: Any) -> list[tuple[str, int]]:
    """An episode against each of the first two unmet requirements, or else one example."""
    claims = list(certificate.properties.values())
    unmet: dict[int, str] = {}
    for claim in sorted(claims, key=lambda claim: "fails" not in claim.verdicts):
        if {*claim.verdicts} - {"holds"} and (failures := claim.listed_failures):
            name = "counterexample" if claim.counterexample else "worst episode"
            unmet.setdefault(failures[0].seed, name)
    if unmet:
        return [(name, seed) for seed, name in unmet.items()][:2]
    # A question does not say which outcome is the bad one. The rarer is the one to look at.
    rare: list[tuple[str, int]] = []
    usual: list[tuple[str, int]] = []
    for claim in claims:
        for name, example in claim.named_examples.items():
            is_usual = name.startswith("satisfying") == (claim.estimate >= 0.5)
            (usual if is_usual else rare).append((name, example["seed"]))
    return (rare or usual)[:1]
