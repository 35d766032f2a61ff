"""The latent models of one policy, by the names that users give them."""

import functools
from dataclasses import dataclass, field

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.latent.regions import Regions
from vae_mdp.tasks.signature import Signature

MODELS = ("refined", "count", "network", "explored")
NOT_EXPLORED = "this run has no explored model: call run.explore(), or vae-mdp explore"
_NOT_REFINED = "this run has no refined model: call run.refine(), or vae-mdp refine"
_NO_NETWORK = "this run has no network model, since nothing was distilled: use count or refined"
_FITTED = ("count", "network")


@dataclass(frozen=True)
class LatentModels:
    """A policy's latent models.

    Attributes:
        count: The MDP over its codes, counted on its episodes.
        network: The MDP that the VAE's own transitions give on those codes, if one was distilled.
        mass_cut: The share of probability that `network` drops, by keeping visited codes only.
        regions: The observations behind each state of `count`.
        refined: The model that also tracks time and memory. It is stored apart.
        explored: The MDP with the other actions too. It is stored apart, and never certified.
        unreadable: By name, why a model that was stored apart is left out.
    """

    count: LatentMdp
    network: LatentMdp | None
    mass_cut: float
    regions: Regions
    refined: Refined | None = None
    explored: LatentMdp | None = None
    unreadable: dict[str, str] = field(default_factory=dict)

    @property
    def mdps(self) -> dict[str, LatentMdp]:
        """The models that certificates measure, by name, with the default first."""
        refined = {"refined": self.refined.mdp} if self.refined else {}
        network = {"network": self.network} if self.network else {}
        return {**refined, "count": self.count, **network}

    @property
    def default(self) -> str:
        """The name of the model that answers if none is named."""
        return next(iter(self.mdps))

    @property
    def needing_refined(self) -> Refined:
        """The refined model, for what cannot do without it."""
        if self.refined is None:
            raise InputError(self.unreadable.get("refined", _NOT_REFINED))
        return self.refined

    def named(self, name: str | None) -> str:
        """A user's `model` argument as the name of a model."""
        return self.default if name is None else checked("model", name, str, MODELS)

    def model(self, name: str | None) -> LatentMdp:
        """The model that a user's `model` argument names."""
        name = self.named(name)
        if name == "explored":
            if self.explored is None:
                raise InputError(self.unreadable.get("explored", NOT_EXPLORED))
            return self.explored
        if name == "network" and not self.network:
            raise InputError(_NO_NETWORK)
        return self.needing_refined.mdp if name == "refined" else self.mdps[name]

    def to_arrays(self) -> storage.Arrays:
        """The arrays of the fitted models."""
        arrays = storage.prefixed("regions", self.regions._asdict())
        for name in (name for name in _FITTED if name in self.mdps):
            arrays |= storage.prefixed(name, self.model(name).to_arrays())
        return {"mass_cut": np.array(self.mass_cut), **arrays}

    @classmethod
    def from_arrays(cls, arrays: storage.Arrays, signature: Signature) -> "LatentModels":
        """The inverse of `to_arrays`."""
        count, network = (storage.under(name, arrays) for name in _FITTED)
        read = functools.partial(LatentMdp.from_arrays, signature=signature.without_events)
        regions = Regions(*(arrays[f"regions.{name}"] for name in Regions._fields))
        return cls(
            read(count), read(network) if network else None, float(arrays["mass_cut"]), regions
        )
