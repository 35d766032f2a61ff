"""A record of unfinished work, which grows by whole entries and survives a kill."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vae_mdp._support import storage
from vae_mdp.errors import InputError

FOLDER = "unfinished"
SECONDS_BETWEEN_ENTRIES = 15


class Journal:
    """The entries of one command in a store's folder. Hold the store's lock to use it.

    Args:
        store: The folder. None keeps nothing.
        command: Plain data that tells this command from others, whose journals are left alone.

    Attributes:
        path: The folder of the entries, or None.
    """

    def __init__(self, store: Path | None = None, command: Any = None) -> None:
        name = hashlib.sha256(json.dumps(command, sort_keys=True).encode()).hexdigest()[:16]
        self.path = store and store / FOLDER / name
        self._written = -float("inf")

    @property
    def is_due(self) -> bool:
        """Whether so much work would be lost by now that an entry should be written."""
        return bool(self.path) and time.monotonic() - self._written > SECONDS_BETWEEN_ENTRIES

    @property
    def remedy(self) -> str:
        """What a user can do if the work cannot go on."""
        return f"To start again, delete {self.path}"

    def entries(self) -> Iterator[tuple[dict[str, Any], storage.Arrays]]:
        """The header and the arrays of each entry, oldest first."""
        for number in range(len(self._files())):
            with storage.reading(self._file(number), "journal", self.remedy) as entry:
                pass
            yield entry

    def append(self, header: Mapping[str, Any], arrays: storage.Arrays) -> None:
        """Add an entry, atomically."""
        if self.path:
            storage.write_arrays(self._file(len(self._files())), header, arrays)
            self._written = time.monotonic()

    def after_error(self, error: BaseException, seconds: float, save: Callable[[], None]) -> None:
        """`save` the work of so many `seconds`. A prompt refusal leaves nothing instead."""
        if isinstance(error, InputError) and seconds < SECONDS_BETWEEN_ENTRIES:
            self.clear()
        else:
            save()

    def clear(self) -> None:
        """Delete the entries, once the work is stored or can never be finished."""
        if self.path and self.path.exists():
            shutil.rmtree(self.path)
            if not any(self.path.parent.iterdir()):
                self.path.parent.rmdir()

    def _files(self) -> list[Path]:
        return list(self.path.glob("*.npz")) if self.path else []

    def _file(self, number: int) -> Path:
        assert self.path
        return self.path / f"{number:06}.npz"
