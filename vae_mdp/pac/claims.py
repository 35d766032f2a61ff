"""The parts of a certificate. Each claim has an estimate, its bounds and its share of delta."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vae_mdp._support.records import nullable
from vae_mdp.latent.mdp import LatentMdp
from vae_mdp.logic.paths import Paths
from vae_mdp.pac.model_error import ModelError
from vae_mdp.pac.provenance import Provenance

IN_TURN, SIDE_BY_SIDE, IN_VECTOR = "in turn", "side by side", "in a vector environment"

Example = dict[str, Any]  # One episode, as `Run.replay` returns it.


@dataclass(frozen=True)
class Interval:
    """A mean or a probability, bounded on both sides."""

    estimate: float
    lower: float
    upper: float
    delta: float


@dataclass(frozen=True)
class Difference(Interval):
    """The policy's figure less the baseline's, on the same seeds. `baseline` is as measured."""

    baseline: float
    clipped: int | None = None  # For returns: the baseline's episodes that fell outside the range.
    unclipped: float | None = None  # The measured difference, if any episode was clipped.
    allowed: float | None = None  # How much worse `max_drop` lets the policy be.
    verdict: str | None = None  # Whether it is certified to be at most that much worse.


@dataclass(frozen=True)
class ReturnClaim(Interval):
    """The mean return, with each episode's clipped to `range`."""

    range: list[float]
    clipped: int
    unclipped: float | None = None  # The measured mean, if any episode was clipped.
    predicted: float | None = None
    difference: Difference | None = None
    suggested_range: list[float] | None = None  # Set if `range` is what makes the interval wide.
    episodes: int | None = None  # Set if they are not the certificate's own.


@dataclass(frozen=True)
class UpperBound:
    """A mean or a probability that is bounded from above. `most` is the trivial bound."""

    estimate: float
    upper: float
    delta: float
    most: float | None = None
    upper_if_independent: float | None = None  # By Lemma 3.4, which is no guarantee.
    clipped: int | None = None


@dataclass(frozen=True)
class Failure:
    """An episode that went against a requirement, with the step that settled that, if known."""

    seed: int
    step: int | None = None


@dataclass(frozen=True)
class PropertyClaim(Interval):
    """The probability that an episode satisfies a formula, or a mean, a quantile or a CVaR.

    With a threshold it has a verdict and perhaps a counterexample. Without one, `examples` has a
    "satisfying" and a "violating" episode, as far as there were any.
    """

    kind: str | None = None  # "probability", "mean", "quantile" or "cvar".
    threshold: float | None = None
    failures: list[Failure] | None = None  # The first ones, or a statistic's worst episodes.
    counterexample: dict[str, Any] | None = nullable()  # noqa: RUF009
    examples: dict[str, Example] | None = None
    verdict: str | None = None
    episodes_to_decide: int | None = nullable(beside="verdict")
    desired: bool | None = None  # Whether the threshold wants the formula to hold.
    difference: Difference | None = None
    # By the name of a kept episode: what the baseline would have done at each of its steps.
    baseline_actions: dict[str, list[list[float]]] | None = None
    predicted: float | None = nullable(beside="prediction_disagrees")
    prediction_disagrees: bool | None = None
    value_gap: UpperBound | None = None

    @property
    def verdicts(self) -> list[str]:
        """Those that passing depends on: against the threshold, and against the baseline."""
        return list(
            filter(None, [self.verdict, self.difference.verdict if self.difference else None])
        )

    @property
    def is_decided(self) -> bool:
        """Whether the requirement has failed, or is met in full."""
        return "fails" in self.verdicts or "undecided" not in self.verdicts

    @property
    def listed_failures(self) -> list[Failure]:
        """The `failures`, or the counterexample of a certificate that has no such list."""
        if self.failures is not None or not (self.verdict and (kept := self.counterexample)):
            return self.failures or []
        return [Failure(kept["seed"], kept["first_step"] + len(kept["actions"]))]

    @property
    def named_examples(self) -> dict[str, Example]:
        """The kept episodes, each under the words that say what it is."""
        found = {f"{name} episode": example for name, example in (self.examples or {}).items()}
        if self.counterexample:
            found["counterexample" if self.verdict else "violating episode"] = self.counterexample
        return found


@dataclass(frozen=True)
class Rate:
    """A share of the failing episodes, or of the safe ones: `count` of so many `episodes`."""

    estimate: float | None  # None if there was no such episode.
    lower: float
    upper: float
    delta: float
    count: int
    episodes: int


@dataclass(frozen=True)
class MonitorClaim:
    """How a monitor did on the certificate's episodes. docs/monitors.md defines each field."""

    property: str
    lead: int
    allowed: float
    sha256: str | None
    verdict: str
    recall: Rate
    false_alarms: Rate
    too_few_failures: bool
    steps_ahead: list[int]
    announced_at_start: int
    failed_before_lead: int


@dataclass(frozen=True)
class PaperBound:
    """One of the paper's bounds. It is vacuous if the quantity cannot exceed it anyway."""

    upper: float
    vacuous: bool


@dataclass(frozen=True)
class PaperBounds:
    """Section 3 of the paper, from the certified losses, so at no further delta."""

    K_R: float
    K_P: float
    K_V: float
    reward_bisimulation: PaperBound
    label_bisimulation: PaperBound
    return_gap: PaperBound
    reachability_gap: PaperBound
    theorem_steps: int

    @property
    def by_name(self) -> dict[str, PaperBound]:
        """The four bounds."""
        return {name: value for name, value in vars(self).items() if isinstance(value, PaperBound)}


@dataclass(frozen=True)
class KeptPaths:
    """The first episodes' paths, which bound every formula chosen afterwards at once."""

    episodes: int
    delta: float
    sha256: str | None = None


@dataclass(frozen=True)
class Independence:
    """How the episodes were played, and what was done to check that they are independent."""

    played: str  # "side by side", "in turn" or "in a vector environment".
    batch: int  # Episodes played at once.
    new_env_per_episode: bool
    checks: list[str]
    distinct: int
    distinct_among: int  # The first episodes, which were compared.
    assumed: list[str]
    slower_because: list[str] | None = None  # Why a faster way was not used.
    in_workers: bool | None = None
    replayable: bool | None = None  # Whether this library gets an episode again from its seed.

    @property
    def in_vector(self) -> bool:
        """Whether the task's vector environment played them."""
        return self.played == IN_VECTOR


@dataclass(frozen=True)
class Player:
    """A policy that was played. It has a hash if it has a file or weights."""

    description: str
    sha256: str | None
    out_of_bounds: float | None = None  # The share of its continuous actions that were.


@dataclass(frozen=True, kw_only=True, repr=False)
class Claims:
    """All that a certificate says, as it is stored. `Certificate` adds what users do with it."""

    format: int
    number: int
    attempt: int | None = None
    first_seed: int
    seed_key: str | None = None  # Gives the seeds. With none, they are consecutive.
    episodes: int
    steps: int
    delta: float
    until_decided: bool | None = None
    most_episodes: int | None = None
    max_drop: float | None = None
    task: str | None = nullable()
    environment: str | None = None  # The built-in task, or the environment's id.
    library: str | None = None  # Whose environment that is, with its version.
    provenance: Provenance | None = field(default=None, compare=False)
    policy: Player | None = None
    baseline: Player | None = None
    void: str | None = nullable(beside="independence")
    seed_fixes_episode: bool | None = None
    independence: Independence | None = None
    assumptions: list[str]
    horizon: int
    earliest_time_out: int | None = None  # If a time limit cut episodes before the horizon.
    clip_actions: bool
    events_last: bool | None = None  # Its own formulas read an event as a state that lasts.
    discount: float
    reward_range: list[float]
    signature: dict[str, Any] | None = None
    return_: ReturnClaim
    properties: dict[str, PropertyClaim]
    monitor: MonitorClaim | None = None
    kept_paths: KeptPaths | None = None
    # Only a run's certificate has the rest.
    controller: str | None = None
    model: str | None = None
    model_sha256: dict[str, str | None] | None = None
    model_error: dict[str, ModelError] | None = None
    latent_bits: int | None = None
    latent_states_used: int | None = None
    transition_loss: UpperBound | None = None
    reward_loss: UpperBound | None = None
    policy_loss: UpperBound | None = None
    value_gap: UpperBound | None = None
    support_graph: UpperBound | None = None
    paper_bounds: PaperBounds | None = None
    withdrawn: str | None = None  # Why `paper_bounds` must not be relied on.
    teacher_return: ReturnClaim | None = None
    _paths: Callable[[], Paths] | None = field(default=None, compare=False)
    _table: Callable[[], dict[str, Any]] | None = field(default=None, compare=False)
    _graph: LatentMdp | None = field(default=None, compare=False)

    @property
    def verdict(self) -> str:
        """One of "passed", "failed", "undecided" and "void"."""
        found = {verdict for claim in self.properties.values() for verdict in claim.verdicts}
        if gain := self.return_.difference:
            found.add(gain.verdict or "holds")
        if self.void:
            return "void"
        return "failed" if "fails" in found else "undecided" if "undecided" in found else "passed"
