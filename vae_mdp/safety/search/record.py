"""What a finished search stores, and how that is put in words."""

from typing import Any, NamedTuple

import numpy as np

from vae_mdp.pac.claims import Example
from vae_mdp.pac.wording import printable


class StoredSearch(NamedTuple):
    """A finished search.

    Attributes:
        number: Its place among the run's searches, from 1.
        record: Its figures, as in `layouts.SEARCH`.
        signature: That of its task, as plain data.
        episodes: The failures that were kept.
    """

    number: int
    record: dict[str, Any]
    signature: dict[str, Any]
    episodes: list[Example]

    @property
    def estimate(self) -> float:
        """The mean of the repeats' estimates."""
        return float(np.mean(self.record["estimates"] or [0.0]))

    @property
    def standard_error(self) -> float | None:
        """That of the mean, if several repeats differ."""
        estimates = self.record["estimates"]
        if len(set(estimates)) < 2:
            return None
        return float(np.std(estimates, ddof=1) / np.sqrt(len(estimates)))

    def sentences(self) -> list[str]:
        """The outcome, the estimate, and how the episodes were spent."""
        record = self.record
        text, total = printable(" ".join(record["property"].split())), record["episodes"]
        if record["found"]:
            lines = [
                f"FOUND: {record['found']:,} of {total:,} episodes went against {text}, the first "
                f"after {record['first_found_after']:,}. {len(self.episodes)} of them are stored, "
                "and can be replayed.",
                self._about_the_rate(),
            ]
        else:
            lines = [
                f"NOTHING FOUND: none of {total:,} episodes went against {text}.",
                "That proves nothing: failures can hide where a search does not look. Only a "
                "certificate bounds their rate.",
            ]
        if not record["redraws"]:
            lines.append(
                "No fresh randomness after the reset changed an episode, so only starts were "
                "ranked, by their first observation. What that does not show was merely sampled."
            )
        return [*lines, self._about_the_risk()]

    def _about_the_rate(self) -> str:
        estimates = self.record["estimates"]
        if not any(estimates):
            return (
                f"Their rate is not known: the {len(estimates)} repeats that were to estimate it "
                "found none. Allow more episodes."
            )
        error = f", with a standard error of {x:.1g}" if (x := self.standard_error) else ""
        return (
            f"Their rate is estimated at {self.estimate:.2g}{error}: {len(estimates)} independent "
            f"repeats gave {', '.join(f'{one:.2g}' for one in estimates)}. That is no guarantee. "
            "It misses any kind of failure that the search did not reach."
        )

    def _about_the_risk(self) -> str:
        risk = self.record["risk"]
        which = f"{risk['episodes']:,} {'earlier' if risk['stored'] else 'of the'} episodes"
        source = f"{which}, {risk['provoked']:,} of them with noisy actions"
        if risk["learnt"]:
            return f"The risk was learnt from {source}. A provoked failure never counts."
        return (
            f"No risk could be learnt, since hardly a failure showed in {source}. The search "
            "went for extreme signals and observations instead."
        )
