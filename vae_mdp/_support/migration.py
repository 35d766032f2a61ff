"""Brings what earlier releases stored up to today's format, in memory. No file is rewritten.

Only this module knows the old formats. `storage` calls `migrate` on all that it reads. To change a
format, raise `FORMAT`, and add a step for each kind of file that changes.
"""

import contextlib
import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

FORMAT = 4

Kind = Literal[
    "run", "checkpoint", "networks", "latent", "training", "refined", "explored", "visited",
    "attempts", "certificate", "paths", "rule", "record", "journal", "tuning", "risk",
    "coding", "recording", "monitor", "search",
]  # fmt: skip
Content = dict[str, Any]
Arrays = dict[str, np.ndarray]


def migrate(kind: Kind | None, content: Content, arrays: Arrays, path: Path) -> None:
    """Apply every step from a file's format to today's, in place.

    Args:
        kind: What the file holds. None is for a file that is no part of a run.
        content: A JSON file, or the header of an .npz. Its "format" stays the one that was written.
        arrays: The arrays of an .npz.
        path: The file, beside which a step may find what it lacks.
    """
    for version in range(content["format"], FORMAT):
        if kind and (step := _STEPS[version].get(kind)):
            step(content, arrays, path)


def teacher_hashes(run: Mapping[str, Any], sha256: str | None, file: Path | None) -> set[Any]:
    """The hashes that a run may know a teacher by. Format 1 left out external ONNX weights."""
    if run["format"] == 1 and file and file.is_file():
        return {sha256, hashlib.sha256(file.read_bytes()).hexdigest()}
    return {sha256}


def _run_1_to_2(run: Content, arrays: Arrays, path: Path) -> None:
    _add(run, env=None, teacher=None, recipe=None, objective={"name": "Elbo", "settings": {}})
    _add(run["signature"], event_names=[], observation_names=None)


def _checkpoint_1_to_2(header: Content, arrays: Arrays, path: Path) -> None:
    _add(header, extra_networks={})


def _run_2_to_3(run: Content, arrays: Arrays, path: Path) -> None:
    """A run that was started before a setting existed behaves as with these values."""
    _add(run["config"], signed_bits=True, importance_on_entropy=False, sample_teacher=False)
    _add(run["config"], saturation_weight=None, keep_properties=None)


def _run_3_to_4(run: Content, arrays: Arrays, path: Path) -> None:
    """A run that was started before a setting existed behaves as with these values."""
    _add(run["config"], autoregressive=False, main_momentum_decay=0.9, main_interval=1)
    _add(run["config"], affine=False, action_error_weight=0.0, sample_bits=True)
    _add(run["config"], selection_episodes=0, selection_steps=700_000)


def _checkpoint_3_to_4(header: Content, arrays: Arrays, path: Path) -> None:
    """No action was affine, and no weights were kept for a final choice."""
    _add(header, best_affine=False)
    arrays["recent.steps"], arrays["recent.affine"] = np.zeros(0, int), np.zeros(0, bool)
    arrays["recent.parameters"] = np.zeros((0, *arrays["best"].shape), np.float32)


def _checkpoint_2_to_3(header: Content, arrays: Arrays, path: Path) -> None:
    """Only the later checkpoints of format 2 say how the kept weights did."""
    _add(header, kept={})


def _networks_1_to_2(header: Content, arrays: Arrays, path: Path) -> None:
    """A network had a slope in place of its activation's name."""
    for name in [name for name in arrays if name.endswith("negative_slope")]:
        activation = "leaky_relu" if arrays.pop(name) else "relu"
        arrays[name.replace("negative_slope", "activation")] = np.array(activation)


def _latent_1_to_2(header: Content, arrays: Arrays, path: Path) -> None:
    """Labels saw observations that had been cast to the space's type."""
    _add(header, labels_cast=True)


def _certificate_1_to_2(certificate: Content, arrays: Arrays, path: Path) -> None:
    """A certificate left its task and its subject to the run around it, and had no audit."""
    run = path.parent.parent if path.parent.name == "certificates" else path.parent
    controller, latent = (
        _hash_of_format_1(run / "controller.npz"),
        _hash_of_format_1(run / "latent.npz"),
    )
    _add(
        certificate,
        policy={"description": f"the {certificate['controller']} controller", "sha256": controller},
        model="count",
        model_sha256={"count": latent, "network": latent},
        withdrawn="those of format 1 can be too small. Certify again to get them",
    )
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        signature = json.loads((run / "run.json").read_bytes())["signature"]
        _add(certificate, signature={"event_names": [], "observation_names": None, **signature})
    if certificate.get("seed_fixes_episode") is False:
        certificate["void"] = (
            "the environment has randomness or memory that reset(seed) does not set, and its "
            "copies may have repeated each other's episodes. Certify again"
        )


def _certificate_2_to_3(certificate: Content, arrays: Arrays, path: Path) -> None:
    """Actions were always clipped, and an event lasted as a state does."""
    _add(certificate, clip_actions=True, events_last=True, environment=certificate.get("task"))


def _paths_2_to_3(header: Content, arrays: Arrays, path: Path) -> None:
    """No table of the episodes was kept."""
    arrays["table.names"] = np.array([], str)


def _attempts_2_to_3(attempts: Content, arrays: Arrays, path: Path) -> None:
    """An attempt had consecutive seeds, and so no key."""
    attempts["seeds"] = [[*attempt, None] for attempt in attempts["seeds"]]


def _rule_3_to_4(header: Content, arrays: Arrays, path: Path) -> None:
    """A shield knew no masks, and had no memory."""
    _add(arrays, masked=np.array(False), text=np.array(""))


def _record_3_to_4(header: Content, arrays: Arrays, path: Path) -> None:
    """Every candidate for a shield was made of cells."""
    for candidate in header["record"]["candidates"]:
        _add(candidate, kind="cells", memory=False)


def _hash_of_format_1(path: Path) -> str | None:
    """Format 1 never replaced a stage's file, so one that it wrote is the one that it certified."""
    unreadable = OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*unreadable), open(path, "rb") as file, np.load(file) as archive:
        if json.loads(str(archive["header"]))["format"] == 1:
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return None


def _add(content: Content, **absent: Any) -> None:
    for key, value in absent.items():
        content.setdefault(key, value)


# By the format that a step starts from. A kind of file that did not change has no step.
_STEPS: dict[int, dict[Kind, Callable[[Content, Arrays, Path], None]]] = {
    1: {
        "run": _run_1_to_2,
        "checkpoint": _checkpoint_1_to_2,
        "networks": _networks_1_to_2,
        "latent": _latent_1_to_2,
        "certificate": _certificate_1_to_2,
    },
    2: {
        "run": _run_2_to_3,
        "checkpoint": _checkpoint_2_to_3,
        "certificate": _certificate_2_to_3,
        "paths": _paths_2_to_3,
        "attempts": _attempts_2_to_3,
    },
    3: {
        "run": _run_3_to_4,
        "checkpoint": _checkpoint_3_to_4,
        "rule": _rule_3_to_4,
        "record": _record_3_to_4,
    },
}
