"""A certificate, as users hold it."""

import dataclasses
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import layouts, records, storage
from vae_mdp._support.seeds import random_seeds
from vae_mdp._support.validation import checked, checked_path
from vae_mdp.errors import InputError
from vae_mdp.logic import parser
from vae_mdp.logic.paths import Paths
from vae_mdp.pac import guarantees, headline, junit, paper_bounds, summary
from vae_mdp.pac.claims import Claims, KeptPaths
from vae_mdp.pac.evidence import table_from_arrays

ASSUMPTIONS = (
    "Episodes are independent, and with random seeds they start as they will in use.",
    "The environment, its labels and events, and the policy are the ones that ran here.",
    "Delta covers this certificate alone. Deltas add up over attempts, so repeating until one "
    "passes proves nothing.",
    "Every claim is an average or a probability over episodes, not a worst case over states.",
)
_ABOUT_COUNT = (
    *("transition_loss", "reward_loss", "policy_loss"),
    *("value_gap", "support_graph", "paper_bounds"),
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(Claims):
    """Claims about a policy that hold together with probability at least 1 - delta.

    It comes from `certify`, `Run.certify` or `Certificate.load`. Print it to read it. Its fields
    are the keys of `to_dict`, with `return_` for "return".

    Attributes:
        void: Why its episodes are not independent, and the remedy. None if it is valid.
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Certificate":
        """Open a stored certificate. It runs no code from the folder.

        Args:
            path: The folder that `certify` wrote to, or a certificate's .json file in it.

        Returns:
            That certificate, or the folder's latest.

        Raises:
            InputError: There is none, or it is damaged.
        """
        file = checked_path("path", path).absolute()
        file = file / "certificate.json" if file.is_dir() else file
        if not file.exists():
            raise InputError(f"there is no certificate at {file}")
        return cls.read(file)

    @classmethod
    def read(cls, file: Path) -> "Certificate":
        """The certificate in exactly this file. Its paths are read when they are first needed."""
        with storage.reading(file, "certificate") as (content, _):
            found = records.from_plain(cls, content)
            layouts.check_certificate(content)
            repr(found)  # Its parts must also fit each other.
        if not found.kept_paths:
            return found
        kept = _KeptEpisodes(functools.partial(_kept_arrays, file, found.number, found.kept_paths))
        return dataclasses.replace(found, _paths=kept.paths, _table=kept.table)

    def to_dict(self) -> dict[str, Any]:
        """The certificate as plain data.

        Returns:
            The content of certificate.json, as the manual's page on formats describes it.
        """
        return records.to_plain(self)

    @property
    def seeds(self) -> list[int]:
        """The seed of each episode, in order."""
        if self.seed_key:
            return random_seeds(self.seed_key, self.episodes).tolist()
        return list(range(self.first_seed, self.first_seed + self.episodes))

    @property
    def passed(self) -> bool:
        """Whether it is valid, every requirement holds, and any `max_drop` is kept."""
        return self.verdict == "passed"

    def table(self) -> dict[str, Any]:
        """The episodes behind the claims.

        Returns:
            Columns by name, with a row for each episode: "seed", "steps" and "return"; under each
            property's text, whether it was satisfied, or its quantity; "total(x)", "least(x)" and
            "greatest(x)" for each signal x; and a baseline's under "baseline return" and so on.

        Raises:
            InputError: The certificate kept none, or its file is damaged.
        """
        if not (self._table and (kept := self._table())):
            raise InputError("this certificate kept no table of its episodes: certify again")
        return {"seed": np.array(self.seeds), **{name: kept[name].copy() for name in kept}}

    def details(self) -> str:
        """All its claims and evidence as text. Printing it gives only the verdict and the gist."""
        return f"{self!r}\n\n{summary.as_text(self)}"

    def junit(self, path: str | os.PathLike[str]) -> Path:
        """Write a JUnit XML file, with a test case for each property and each gate of `max_drop`.

        One that fails or is undecided is a failure, and in a void certificate each is an error.
        A question passes, with its figures.

        Args:
            path: The file.

        Returns:
            The path written.

        Raises:
            InputError: It cannot be written, or holds something else than a JUnit file.
        """
        return junit.write(path, [(junit.suite_name(self), junit.cases_of(self))])

    def bounds(self, text: str) -> tuple[float, float]:
        """Bound the probability of a formula that was chosen afterwards, with no new episodes.

        The intervals of all formulas hold at once, within the certificate's delta, so any number
        may be tried. A longer formula gets a wider one.

        Args:
            text: One property in PRISM's syntax, over the labels, the events and "end".

        Returns:
            The lower and the upper bound.

        Raises:
            InputError: The formula is malformed, or the certificate is void or kept no paths.
        """
        if self.void:
            raise InputError(f"this certificate is void, so it bounds nothing: {self.void}")
        signature = guarantees.signature_of(self)
        found = signature and guarantees.guarantee_of(self, parser.parse(text, signature))
        if not found:
            raise InputError("this certificate kept no paths that decide that: certify again")
        return found.content["lower"], found.content["upper"]

    def same_state_bounds(self, mass: float, other_mass: float) -> dict[str, float]:
        """The paper's Eqs. 2 and 4: how far apart two states with one latent state can be.

        Args:
            mass: The share of steps spent in one of the states.
            other_mass: The same for the other.

        Returns:
            A bound under each name of the certificate's "paper_bounds".

        Raises:
            InputError: A mass is outside (0, 1], or there is no valid claim about a latent model.
        """
        if self.withdrawn:
            raise InputError(f"the paper's bounds are withdrawn: {self.withdrawn}")
        masses = [checked("mass", value, float, "(0, 1]") for value in (mass, other_mass)]
        bounds = self._about_a_model(self.paper_bounds).by_name.items()
        return {name: paper_bounds.between_states(bound.upper, *masses) for name, bound in bounds}

    def mass_beyond(self, gap: float) -> float:
        """Bound the share of steps at which the counted model's value is far off.

        Args:
            gap: How far, in the units of the discounted return.

        Returns:
            An upper bound on that share, by Markov's inequality.

        Raises:
            InputError: The gap is not positive, or there is no valid claim about a latent model.
        """
        claim, gap = self._about_a_model(self.value_gap), checked("gap", gap, float, "(0, inf)")
        return paper_bounds.mass_beyond(claim.upper, min(gap, claim.most))

    def without_models(self, names: set[str]) -> "Certificate":
        """The same, less all that it says about the latent models with these names."""
        changes: dict[str, Any] = dict.fromkeys(_ABOUT_COUNT if "count" in names else ())
        if self.model_error:
            changes["model_error"] = {k: v for k, v in self.model_error.items() if k not in names}
        dropped: dict[str, Any] = {"value_gap": None} if "count" in names else {}
        if self.model in names:
            changes |= {"model": None, "return_": dataclasses.replace(self.return_, predicted=None)}
            dropped |= {"predicted": None, "prediction_disagrees": None}
        claims = {
            text: dataclasses.replace(one, **dropped) for text, one in self.properties.items()
        }
        return dataclasses.replace(self, properties=claims, **changes)

    def __repr__(self) -> str:
        return "\n".join(headline.gist(self))

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    def _about_a_model(self, claim: Any) -> Any:
        if self.void or claim is None:
            raise InputError(
                f"this certificate {'is void' if self.void else 'has no latent model'}"
            )
        return claim


def paths_file(folder: Path, number: int) -> Path:
    """Where the certificate with this number keeps its paths and its table."""
    return folder / "paths" / f"{number:04}.npz"


class _KeptEpisodes:
    """Reads them once. It can be pickled, and so can a shield or a monitor that holds it."""

    def __init__(self, read: Callable[[], storage.Arrays]) -> None:
        self._read = read

    def paths(self) -> Paths:
        return self._paths

    def table(self) -> dict[str, Any]:
        return table_from_arrays(self._arrays)

    @functools.cached_property
    def _arrays(self) -> storage.Arrays:
        return self._read()

    @functools.cached_property
    def _paths(self) -> Paths:
        return Paths.from_arrays(self._arrays)


def _kept_arrays(certificate: Path, number: int, kept: KeptPaths) -> storage.Arrays:
    home = certificate.parents[1 if certificate.parent.name == "certificates" else 0]
    # A named output, such as out.json, has a folder of its own.
    for folder in (home, certificate.parent, certificate.with_suffix("")):
        if storage.sha256(file := paths_file(folder, number)) == kept.sha256:
            return storage.read_arrays(file, "paths")[1]
    raise storage.DamagedFileError(f"{paths_file(home, number)} is missing or damaged")
