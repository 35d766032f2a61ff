"""What a search found."""

import collections
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vae_mdp.runs.run import Run
from vae_mdp.runs.tuning.ledger import Trial


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. Print it to read it.

    Attributes:
        run: The winner, as a finished run. Only its certificate is a guarantee.
        config: The flag file with its settings, for `distill` and `vae-mdp train`.
        settings: The same settings, as keywords of `distill`.
        best: The winning trial.
        trials: All of them. Trial 0 has the user's own settings.
        minutes: The time that the search has taken, over all calls.
    """

    run: Run
    config: Path
    settings: dict[str, Any]
    best: Trial
    trials: list[Trial]
    minutes: float

    def summary(self) -> str:
        """How the search went, and what the winner changes."""
        own, counts = self.trials[0], collections.Counter(trial.state for trial in self.trials)
        states = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
        lines = [f"Trials in {self.minutes:.1f} minutes: {states}.", f"Your own settings: {own}."]
        if self.best.number:
            lines.append(f"The best, trial {self.best.number}: {self.best}.")
            lines += [
                f"  {name}: {own.settings[name]:g} -> {value:g}"
                for name, value in self.best.settings.items()
                if value != own.settings[name]
            ]
            lines.append("Being chosen flatters those figures. The certificate's episodes are new.")
        elif counts["complete"] + counts["pruned"] > 1:
            lines.append("No other trial did better.")
        else:
            lines.append("No others were compared with them. A larger budget goes on from here.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{self.summary()}\n\n{self.run}"
