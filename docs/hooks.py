"""MkDocs hooks that make pages from README.md and from the code, so that neither is copied."""

import dataclasses
import html
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import vae_mdp
from vae_mdp.cli.flags import flags_of
from vae_mdp.cli.table import COMMANDS
from vae_mdp.vae.config.abstraction import AbstractionConfig
from vae_mdp.vae.config.fields import default_text
from vae_mdp.vae.config.teacher import TeacherConfig
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.config.wasserstein import WassersteinSettings

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent

# Classes that users are handed but that vae_mdp does not export, under their headings.
HANDED_OUT = {
    "What a run returns": (
        "vae.controller.Controller",
        "latent.checking.answers.Answers",
        "vae.model.trained.TrainedVae",
        "latent.refinement.tracker.EpisodeTracker",
        "runs.search.Search",
        "runs.shield.Shield",
        "runs.monitor.Monitor",
        "latent.exploration.optimal_policy.OptimalPolicy",
    ),
    "What a search of settings returns": ("runs.tuning.result.Tuning", "runs.tuning.ledger.Trial"),
    "What an objective is given": (
        "vae.model.objectives.ForwardPass",
        "vae.model.vae.Terms",
        "vae.model.batch.Transitions",
        "vae.model.batch.Coefficients",
        "vae.model.layout.Sizes",
    ),
}
SETTINGS = {
    "Distillation": Config,
    "A latent model of your own policy": AbstractionConfig,
    "The Wasserstein objective": WassersteinSettings,
    "Teacher training": TeacherConfig,
}

# Code comes first, to be passed over: a formula may look like a link.
_CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])")


def on_files(files: Files, config: Any) -> Files:
    """Add the home page, the generated pages and the files that pages link to, and order them."""
    written = {page.src_uri: DOCS / page.src_uri for page in files.documentation_pages()}
    pages = {"api.md": _api(), "commands.md": _commands(), "settings.md": _settings()}
    generated = list(pages)
    linked: set[Path] = set()
    for name, source in {"index.md": ROOT / "README.md", **written}.items():
        pages[name] = _relinked(source, name, linked)
    for path in sorted(linked):
        pages |= _linked_files(path)
    for name, content in pages.items():
        if name in files.src_uris:
            files.remove(files.src_uris[name])
        files.append(File.generated(config, name, content=content))
    # The README's links give the order. A page that it does not mention comes last.
    mentioned = [
        name for name in re.findall(r"\| \[.*?\]\((.*?)\)", pages["index.md"]) if name in written
    ]
    manual = list(dict.fromkeys([*mentioned, *sorted(written)]))
    config.nav = [{"Home": "index.md"}, {"Manual": manual}, {"From the code": generated}]
    return files


def _relinked(source: Path, name: str, linked: set[Path]) -> str:
    """A page whose links lead into the site. Folders, and files outside docs/, go in `linked`."""

    def relink(match: re.Match) -> str:
        """Give the link's place in the site. A broken one is left for MkDocs to report."""
        if not match["path"]:
            return match[0]
        target = (source.parent / match["path"]).resolve()
        if target.is_dir() or not target.is_relative_to(DOCS):
            if not (target.exists() and target.is_relative_to(ROOT)):
                return match[0]
            linked.add(target)
        return "](" + os.path.relpath(_place(target), Path(name).parent)

    return _CODE_OR_LINK.sub(relink, source.read_text(encoding="utf-8"))


def _place(path: Path) -> str:
    """Where a file or folder of the repository is in the site."""
    if path == ROOT / "README.md":
        return "index.md"
    inside = path.is_relative_to(DOCS)
    place = path.relative_to(DOCS) if inside else "repository" / path.relative_to(ROOT)
    return str(place / "listing.md" if path.is_dir() else place)


def _linked_files(path: Path) -> dict[str, Any]:
    """The site's files for a linked file, or for a folder: its files and a list of them."""
    if path == ROOT / "README.md":
        return {}
    if path.is_file():
        return {_place(path): path.read_bytes()}
    members = sorted(filter(Path.is_file, path.glob("[!.]*")))
    listing = "".join(f"- [{member.name}]({member.name})\n" for member in members)
    contents = {_place(member): member.read_bytes() for member in members}
    return {_place(path): f"# {path.name}\n\n{listing}", **contents}


def _api() -> str:
    public = (getattr(vae_mdp, name) for name in vae_mdp.__all__ if not name.startswith("_"))
    sections = {"The package": [f"{each.__module__}.{each.__name__}" for each in public]}
    sections |= {
        title: [f"vae_mdp.{name}" for name in names] for title, names in HANDED_OUT.items()
    }
    lines = ["# Python interface"]
    for title, names in sections.items():
        lines += [
            f"## {title}",
            *(f"::: {name}\n    options: {{heading_level: 3}}" for name in names),
        ]
    return "\n\n".join(lines)


def _commands() -> str:
    settings = {flag for kind in SETTINGS.values() for flag in flags_of(kind)}
    lines = ["# Commands"]
    for name, (purpose, flags) in COMMANDS.items():
        rows = [
            (f"`--{flag.name}`", _plain(flag.meaning) + " Required." * flag.required)
            for flag in flags
            if flag not in settings
        ]
        lines += [f"## vae-mdp {name}", _plain(purpose), _table(("Flag", "Meaning"), rows)]
        if len(rows) < len(flags):
            lines.append("It also takes its [settings](settings.md) as flags.")
    return "\n\n".join(lines)


def _settings() -> str:
    lines = [
        "# Settings",
        "Each is a flag, `--name=value`, and a line of a flag file. Those of a distillation are "
        "also keywords of `distill`.",
    ]
    for title, kind in SETTINGS.items():
        header = ("Setting", "Default", "Allowed", "Meaning")
        lines += [f"## {title}", _table(header, _setting_rows(kind))]
    return "\n\n".join(lines)


def _setting_rows(kind: type) -> Iterator[Sequence[str]]:
    for field in dataclasses.fields(kind):
        allowed = field.metadata["allowed"]
        allowed = ", ".join(allowed) if isinstance(allowed, tuple) else allowed
        cells = (default_text(field), allowed if isinstance(allowed, str) else "")
        yield f"`{field.name}`", *map(_plain, (*cells, field.metadata["help"]))


def _plain(text: str) -> str:
    """Text from the code, with nothing left that Markdown would act on."""
    return re.sub(r"[|*_\[\]\\]", lambda match: f"&#{ord(match[0])};", html.escape(text, False))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
