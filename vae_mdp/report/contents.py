"""The data that a run's report is made from."""

from dataclasses import dataclass
from typing import Any

from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.models import LatentModels
from vae_mdp.latent.samples import Samples
from vae_mdp.pac.certificate import Certificate
from vae_mdp.safety.monitor import StoredMonitor
from vae_mdp.safety.search.record import StoredSearch
from vae_mdp.safety.shield.verdict import StoredShield


@dataclass(frozen=True)
class RunContents:
    """All that the page about a run shows.

    Attributes:
        folder: Where the run is, as a command may name it.
        description: The content of run.json.
        training: The content of training.json, or None if the run has none.
        models: None, like `samples`, if the run has only its controller.
        about_bits: Sentences on what the free bits of such a run's codes stand for.
        remarks: Sentences on how far the counted model can be believed.
        left_out: A sentence on each part of the run that is not shown.
        fit_key: Changes whenever the controller, its training or its fitted models do.
    """

    name: str
    folder: str
    description: dict[str, Any]
    training: dict[str, Any] | None
    coding: Coding
    models: LatentModels | None
    samples: Samples | None
    certificate: Certificate | None
    monitors: list[StoredMonitor]
    shields: list[StoredShield]
    searches: list[StoredSearch]
    about_bits: list[str]
    remarks: list[str]
    left_out: list[str]
    fit_key: str
