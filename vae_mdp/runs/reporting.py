"""Gathers what a run's report shows. Matplotlib is imported only to draw."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vae_mdp._support import storage
from vae_mdp.report import replay_command
from vae_mdp.report.contents import RunContents
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.remarks import about_bits, remarks_on
from vae_mdp.runs.searching import stored_searches
from vae_mdp.runs.store import REPORT
from vae_mdp.version import __version__


@contextlib.contextmanager
def following(folder: RunFolder) -> Iterator[None]:
    """Lock a run for a change, and then bring its report.html up to date."""
    with folder.locked():
        folder.forget()
        yield
        path, earlier_page = folder.path / REPORT, ""
        if path.is_file():
            earlier_page = path.read_text("utf-8", errors="replace")
            path.unlink()  # If drawing is interrupted, no report is better than a stale one.
        folder.optional(write_report, folder, path, earlier_page)


def write_report(folder: RunFolder, path: Path, earlier_page: str = "") -> None:
    """Write the page about a run and its latest certificate."""
    from vae_mdp.report.page import render

    storage.write_text(path, render(_contents(folder), earlier_page))


def figures(folder: RunFolder) -> dict[str, Any]:
    """The figures of that page, by name."""
    from vae_mdp.report.page import figures_of

    return figures_of(_contents(folder))


def _contents(folder: RunFolder) -> RunContents:
    folder.forget()
    models, shields = None if folder.is_controller_only else folder.abstraction, folder.shields()
    monitors = folder.monitors()
    searches = stored_searches(folder)
    certificate = folder.without_damaged_paths(folder.certificate())
    # No file of a run holds a path, so that the folder can be moved and shared.
    left_out = [reason.replace(f"{folder.path}{os.sep}", "") for reason in folder.left_out]
    left_out += [
        f"what the certificate says about the {name} model, since the run no longer has the one "
        "that was certified. Certify again."
        for name, sha256 in ((certificate and certificate.model_sha256) or {}).items()
        if sha256 != folder.model_sha256.get(name)
    ]
    hashes = (str(storage.sha256(folder.path / name)) for name in folder.model_files)
    return RunContents(
        name=folder.path.name,
        folder=replay_command.relative(folder.path) or replay_command.FOLDER,
        description=folder.description,
        training=folder.training if models and folder.is_distilled else None,
        coding=folder.coding,
        models=models,
        samples=folder.samples if models else None,
        certificate=certificate,
        monitors=monitors,
        shields=shields,
        searches=searches,
        about_bits=[] if folder.is_distilled else about_bits(folder),
        remarks=remarks_on(folder, certificate, "count") if models else [],
        left_out=left_out,
        fit_key="-".join([__version__, *(digest[:16] for digest in hashes)]),
    )
