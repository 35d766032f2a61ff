"""What a certificate is about, and one attempt at it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vae_mdp._support.journal import Journal
from vae_mdp._support.seeds import fresh_key
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.pac.alarms import AlarmMeter
from vae_mdp.policies.policy import Policy
from vae_mdp.tasks.task import Task
from vae_mdp.vae.controller import LatentPolicy


class Attempt(NamedTuple):
    """One try at a certificate, whether or not it is finished."""

    key: str  # Gives its seeds.
    number: int = 1  # The certificate's, if it is finished.
    tries: int | None = None  # Attempts so far, with this one. None if nothing keeps count.
    journal: Journal = Journal()  # Its episodes so far.

    @classmethod
    def unrecorded(cls, command: Any, episodes: int) -> "Attempt":
        """An attempt that no folder keeps."""
        return cls(fresh_key())


@dataclass(frozen=True)
class Latent:
    """What a run brings to its policy's certificate.

    Attributes:
        coding: Gives the latent states and actions. A controller is its own.
        mdps: Its latent models by name. "count" carries the paper's losses.
        default: The name of the one that makes the predictions.
        sha256: The hash of the file that holds each of them.
        teacher_returns: The teacher's held-out returns from training, if there was any.
    """

    coding: Coding
    mdps: dict[str, LatentMdp]
    default: str
    sha256: dict[str, str | None]
    teacher_returns: Sequence[float] = ()

    @property
    def controller(self) -> str | None:
        """Whether a distilled controller is "greedy" or "sampling". None for any other policy."""
        return self.coding.manner if isinstance(self.coding, LatentPolicy) else None


@dataclass(frozen=True)
class Subject:
    """What a certificate is about."""

    task: Task
    policy: Policy
    baseline: Policy | None = None
    latent: Latent | None = None
    monitor: AlarmMeter | None = None
