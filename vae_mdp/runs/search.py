"""A search for rare failures, as users hold it."""

import html
from typing import Any

from vae_mdp._support import storage
from vae_mdp.safety.search.record import StoredSearch


class Search:
    """The failures that a search found, and its estimate of their rate. It guarantees nothing.

    It comes from `Run.search` or `Run.searches`.
    """

    def __init__(self, stored: StoredSearch) -> None:
        self._stored = stored

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Up to ten failing episodes, as `Run.replay` returns them. It takes each one's "seed".

        That is a text such as "7+12:340" if the episode's randomness was redrawn on the way.
        """
        return storage.as_json(self._stored.episodes)

    @property
    def estimate(self) -> float:
        """The share of episodes that fail: the mean of `estimates`. 0 means that it is unknown."""
        return self._stored.estimate

    @property
    def estimates(self) -> list[float]:
        """The estimate of each independent repeat. Their spread shows how far to trust it."""
        return list(self._stored.record["estimates"])

    def to_dict(self) -> dict[str, Any]:
        """The search's figures, as plain data.

        Returns:
            Its "number", "property" and "policy"; the "estimate", its "standard_error" and the
            repeats' "estimates"; how many "episodes" were played of "most_episodes", how many of
            them were "found" to fail, and "first_found_after" how many; the seed and step of the
            stored "failures"; the episodes behind the "risk"; its own "provoking_episodes" and
            "pilot_episodes"; and whether it "redraws" randomness within episodes.
        """
        stored = self._stored
        figures = {"estimate": stored.estimate, "standard_error": stored.standard_error}
        return {"number": stored.number, **storage.as_json(stored.record), **figures}

    def __repr__(self) -> str:
        return "\n".join(self._stored.sentences())

    def _repr_html_(self) -> str:
        first, *others = map(html.escape, self._stored.sentences())
        return f"<p><b>{first}</b></p>" + "".join(f"<p>{line}</p>" for line in others)
