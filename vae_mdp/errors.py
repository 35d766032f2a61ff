"""The two errors that the library raises on purpose."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A task, teacher, setting, property or file cannot be used as given."""


class RunError(RuntimeError):
    """Work that had started could not go on. The last saved state is intact."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {module}, which is not installed: "
            f'run `pip install ".[{extra}]"` in a checkout of vae_mdp, '
            f'or `pip install "vae_mdp[{extra}] @ <the URL you installed from>"`'
        ) from error
