"""The folder of a search: what it was asked, the time that it has spent, and its trials."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vae_mdp._support import layouts, storage
from vae_mdp.errors import InputError
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.store import Store

LEDGER, FLAGS, BEST, TRIALS = "tuning.json", "best.flags", "best", "trials"
_STATES = ("unfinished", "complete", "pruned", "failed")
_MEASURED = "return {return:.5g}, {failures:.3g} failures per episode, L_P {transition_loss:.2f}"


@dataclass(frozen=True)
class Trial:
    """One training within a search.

    Attributes:
        number: Trial 0 has the user's own settings.
        settings: The values of those that are searched.
        state: "unfinished", "complete", "pruned" or "failed".
        curve: The score at each validation during training.
        score: That of a complete trial's controller, on episodes that all trials share.
        measured: The "return", "failures" and "transition_loss" behind that score.
        error: Why it failed.
    """

    number: int
    settings: dict[str, Any]
    state: str = "unfinished"
    curve: list[float] = field(default_factory=list)
    score: float | None = None
    measured: dict[str, float] = field(default_factory=dict)
    error: str | None = None

    def __str__(self) -> str:
        if self.state == "complete":
            return f"score {self.score:.3f}, {_MEASURED.format(**self.measured)}"
        if self.state == "pruned":
            return f"pruned at validation {len(self.curve)}, with score {self.curve[-1]:.3f}"
        return f"failed: {self.error}" if self.error else self.state


class Ledger(Store):
    """The content of tuning.json. The searching process writes it, and trials read it.

    Attributes:
        asked: What makes scores comparable, and so cannot change when the search resumes.
        scale: The returns that score 0 and 1.
        seconds: The time spent so far, over all calls.
        trials: By number.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "tune_dir")
        self.asked: dict[str, Any] = {}
        self.scale, self.seconds = (0.0, 1.0), 0.0
        self.trials: list[Trial] = []

    @property
    def best(self) -> Trial | None:
        """The complete trial with the highest score, and the earliest of equals."""
        scores = {trial.number: trial.score for trial in self.trials if trial.score is not None}
        return self.trials[max(scores, key=scores.__getitem__)] if scores else None

    def folder_of(self, trial: Trial) -> RunFolder:
        """A trial is an ordinary run, which stops after its first stage unless it wins."""
        return RunFolder(self.path / TRIALS / f"{trial.number:04}")

    def open(self, asked: dict[str, Any]) -> None:
        """Take up the search in the folder, if there is one. Hold the lock.

        Raises:
            InputError: It was asked something else, or the folder has other files in the way.
        """
        link, self.asked = self.path / BEST, storage.as_json(asked)
        if link.exists() and not link.is_symlink():
            raise InputError(f"{link} is where the link to the winner goes: move it away")
        if not self.has(LEDGER):
            for name in filter(self.has, (FLAGS, TRIALS, BEST)):
                raise InputError(
                    f"{self.path} holds {name}, but no {LEDGER}: choose another tune_dir"
                )
            return
        now = self.asked
        self.read()
        if changed := [
            f"{name} was {was}, and is now {now.get(name)}"
            for name, was in self.asked.items()
            if was != now.get(name)
        ]:
            raise InputError(
                f"{self.path} holds a search that was started otherwise ({'; '.join(changed)}): "
                "repeat its command to resume it, or choose another tune_dir"
            )

    def read(self) -> "Ledger":
        """Load the file as it is now. A damaged one is an InputError."""
        with storage.reading(self.path / LEDGER, "tuning") as (content, _):
            layouts.check_data(content, layouts.TUNING)
            self.asked, self.seconds = content["asked"], content["seconds"]
            self.scale, self.trials = tuple(content["scale"]), []
            for number, stored in enumerate(content["trials"]):
                self.trials.append(trial := Trial(**stored))
                layouts.check_data(
                    trial.settings, dict.fromkeys(self.asked["searched"], int | float)
                )
                is_scored = trial.score is not None
                if (trial.number, is_scored) != (number, trial.state == "complete"):
                    raise ValueError(f"trial {number} contradicts itself")
                if trial.state not in _STATES:
                    raise ValueError(f"a trial cannot be {trial.state!r:.40}")
        return self

    def save(self) -> None:
        """Replace the file."""
        trials = [dataclasses.asdict(trial) for trial in self.trials]
        content = {"asked": self.asked, "scale": self.scale, "seconds": self.seconds}
        storage.write_json(self.path / LEDGER, content | {"trials": trials})
