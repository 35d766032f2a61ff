"""Runs a user's Python file, which imports its own neighbours as under `python file.py`."""

import contextlib
import re
import runpy
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vae_mdp.errors import InputError


def run_file(path: Path, kind: str, beside: Iterable[Path]) -> dict[str, Any]:
    """The variables of a file.

    Args:
        path: The file.
        kind: What it is for, in a message.
        beside: The files whose variables will be used with its own.

    Raises:
        InputError: It is missing or fails, or its modules cannot be kept from those of `beside`.
    """
    if not path.is_file():
        raise InputError(f"the {kind} file {path} does not exist")
    folder = path.resolve().parent
    for other in {file.parent for file in beside} - {folder}:
        _check_no_late_import(folder, other)
    try:
        with _own_neighbours(folder):
            return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"the {kind} file {path} failed: {type(error).__name__}: {error}"
        ) from error


@contextlib.contextmanager
def _own_neighbours(folder: Path) -> Iterator[None]:
    """Two versions of a project have modules of one name, and Python would keep only the first."""
    shadowing = {name for name in _modules_in(folder) if _is_a_users_elsewhere(name, folder)}
    hidden = {name: one for name, one in sys.modules.items() if name.split(".")[0] in shadowing}
    for name in hidden:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] in shadowing]:
            del sys.modules[name]
        sys.modules.update(hidden)
        with contextlib.suppress(ValueError):  # The file may have set the path anew.
            sys.path.remove(str(folder))
        sys.path.append(str(folder))  # For imports within its functions.


def is_users(module_name: str, path: Path) -> bool:
    """Whether the module at a path is neither Python's own, installed, nor this library."""
    return (
        module_name.partition(".")[0] != "vae_mdp"
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )


def _is_a_users_elsewhere(name: str, folder: Path) -> bool:
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    places = [Path(file)] if file else map(Path, getattr(module, "__path__", ()))
    return name not in ("__main__", *sys.stdlib_module_names) and any(
        is_users(name, place)
        and folder / name not in (place.resolve().with_suffix(""), place.resolve().parent)
        for place in places
    )


def _check_no_late_import(folder: Path, other: Path) -> None:
    """An import within a function runs later, when only one module can have the name."""
    if shared := _modules_in(folder) & _modules_in(other):
        late = re.compile(rf"^[ \t]+(?:import|from) +({'|'.join(shared)})\b", re.MULTILINE)
        for file in (*folder.glob("*.py"), *other.glob("*.py")):
            if found := late.search(file.read_text("utf-8", "replace")):
                raise InputError(
                    f"{folder} and {other} both have a module {found[1]}, so the indented import "
                    f"in {file} could get the wrong one. Import it at the top, or rename one"
                )


def _modules_in(folder: Path) -> set[str]:
    files, packages = folder.glob("*.py"), (x for x in folder.iterdir() if x.is_dir())
    names = {file.stem for file in files} | {x.name for x in packages if any(x.glob("*.py"))}
    return set(filter(str.isidentifier, names))
