"""The one interface through which every policy is played."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vae_mdp._support.streams import Stream
from vae_mdp.errors import InputError
from vae_mdp.tasks.environments import Info
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observed


class Latest(NamedTuple):
    """What the task makes of the latest state of some episodes, and of the step that led to it.

    Attributes:
        labels: Booleans [batch, labels].
        events: Booleans [batch, events]. None holds in the first state.
        signals: [batch] By name, with "reward". Empty in the first state.
    """

    labels: np.ndarray
    events: np.ndarray
    signals: Mapping[str, np.ndarray]


class Inputs(NamedTuple):
    """What a policy is given at one step of a batch of episodes.

    Attributes:
        observed: The observations.
        infos: The info dict that came with each.
        draw: Gives numbers in [0, 1), [batch, action size], that the episodes' seeds fix.
            Within an episode it takes a `Stream`, for numbers that are independent of those,
            and then the number of steps for which they stay the same.
        masks: Gives what each environment's `action_masks()` returns, or nothing if they have none.
        latest: Gives the labels, events and signals, within an episode. Only a shield reads them.
    """

    observed: Observed
    infos: Sequence[Info]
    draw: Callable[..., np.ndarray]
    masks: Callable[[], Sequence[Any]] = tuple
    latest: Callable[[], Latest] | None = None


class Decision(NamedTuple):
    """A policy's answer.

    Attributes:
        actions: Rows [batch, action size]. Floats reach the environment in the type they have.
        state: The state for the next step.
        extras: By name, one value for each row, which the episodes record.
    """

    actions: np.ndarray
    state: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = {}


class Policy:
    """Maps observations, infos and a state to actions, as Acme's `ActorCore` does.

    All that it remembers within an episode is in the state, an array with one entry for each.

    Attributes:
        signature: That of the task which it plays.
        description: One line that says what it is.
        sha256: The hash of the files or the weights that decide its actions, if they are known.
        source: The user's own object, whose random generators get a state for each episode.
        reactive: Its action depends on the latest observation alone: not on a state or an info.
    """

    signature: Signature
    description = "a policy"
    sha256: str | None = None
    source: Any = None
    reactive = True

    def start(self, seeds: Sequence[int]) -> np.ndarray | None:
        """Begin some episodes.

        Args:
            seeds: One for each.

        Returns:
            Their state, or None if the policy has none.
        """
        return None

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """Choose an action in each episode that is still running.

        Args:
            inputs: What each of them has just shown.
            state: Their entries of the state.

        Returns:
            The actions, with the next state.
        """
        raise NotImplementedError

    def check_unchanged(self) -> None:
        """Raise InputError if it is known to have learnt anything since it was loaded."""

    def __call__(self, rows: np.ndarray, uniforms: np.ndarray | None = None) -> np.ndarray:
        """Ask a reactive policy about observations outside an episode.

        Args:
            rows: Observations [batch, observation size].
            uniforms: Numbers in [0, 1), [batch, action size], for a policy that samples. The
                default gives its median action.

        Returns:
            Action rows [batch, action size], in float64.
        """
        drawn = (
            np.full((len(rows), self.signature.actions.size), 0.5) if uniforms is None else uniforms
        )
        inputs = Inputs(Observed(self.signature.observations, rows), (), lambda: drawn)
        return self.signature.actions.numbers(self.act(inputs, None).actions)

    def within_bounds(self, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Like calling it, with the actions clipped. A controller can imitate no others."""
        return self(rows, uniforms).clip(*self.signature.actions.bounds)


class PolicyVariant(Policy):
    """A dataclass that changes the actions of its field `policy`, and is otherwise that policy."""

    policy: Policy

    def __post_init__(self) -> None:
        inner = self.policy
        self.signature, self.source, self.reactive = inner.signature, inner.source, inner.reactive

    def start(self, seeds: Sequence[int]) -> np.ndarray | None:
        """The state is that policy's."""
        return self.policy.start(seeds)

    def check_unchanged(self) -> None:
        """Ask that policy."""
        self.policy.check_unchanged()


@dataclass
class RowPolicy(Policy):
    """A policy given by a function from observation rows and uniform numbers to action rows."""

    signature: Signature
    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    description: str = "a policy"

    @classmethod
    def uniform(cls, signature: Signature) -> "RowPolicy":
        """The policy that takes uniformly random actions in a task with this signature."""
        return cls(signature, lambda _, uniforms: signature.actions.from_uniform(uniforms))

    def act(self, inputs: Inputs, state: np.ndarray | None) -> Decision:
        """Call the function, and give its actions the space's type."""
        actions = self.function(inputs.observed.rows, inputs.draw())
        return Decision(self.signature.actions.typed(actions))


def as_numpy(returned: Any) -> Any:
    """A copy of what a user's code returned, with arrays in place of PyTorch's tensors."""
    if isinstance(returned, int | float | np.generic):
        return returned
    if isinstance(returned, dict):
        return {key: as_numpy(part) for key, part in returned.items()}
    if type(returned) in (list, tuple):
        return type(returned)(map(as_numpy, returned))
    if hasattr(returned, "detach"):
        tensor = returned.detach().cpu()
        return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy().copy()
    return copy.deepcopy(returned)


@contextlib.contextmanager
def calling(name: str) -> Iterator[None]:
    """Name the user's code in whatever it raises, so that an exit cannot pass for a verdict."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed: {error!r}") from error


def random_choices(inputs: Inputs, share: float, count: int) -> np.ndarray:
    """For a random `share` of the episodes a random number below `count`, and -1 for the rest."""
    drawn = inputs.draw(Stream.NOISE)[:, 0]
    return np.where(drawn < share, (drawn / share * count).astype(int).clip(max=count - 1), -1)
