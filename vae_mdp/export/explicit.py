"""The latent model as model checkers need it: one start state, and non-negative rewards."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vae_mdp.latent.mdp import LatentMdp

# The keywords of PRISM and Storm, and the names that the exported files use themselves.
_RESERVED = frozenset(
    """bool ceil clock const ctmc ctmdp deadlock double dtmc end endinit endinvariant endmodule
    endobservables endplayer endrewards endsystem false filter floor formula func global init int
    invariant label log lra ma max mdp min mod module multi nondeterministic observable observables
    of player pmax pmin pomdp popta pow prob probabilistic pta quantile rate rewards rmax rmin
    round smg stochastic system true state gain cost""".split()  # noqa: SIM905
)


class Choice(NamedTuple):
    action: str
    successors: list[tuple[int, float]]
    gain: float
    cost: float


class ExplicitModel(NamedTuple):
    """State 0 draws the start distribution. Latent state i is state i + 1."""

    nondeterministic: bool
    choices: list[list[Choice]]  # By state.
    labels: dict[str, list[int]]  # The states that have each label. Some have none.


def explicit_model(model: LatentMdp, nondeterministic: bool) -> ExplicitModel:
    """An action that was never tried in a state is not offered there."""
    starts = np.flatnonzero(model.start)
    choices = [[_choice("start", starts, model.start[starts], 0)]] + [[] for _ in model.codes]
    if nondeterministic:
        matrix, rewards, owners = model.transitions, model.rewards, model.choice_states
        actions = [f"a{action}" for action in model.choices % model.action_count]
    else:
        matrix, rewards, owners = model.chain, model.chain_rewards, np.arange(model.size)
        actions = ["step"] * model.size
    for row, owner in enumerate(owners):
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        choices[owner + 1].append(
            _choice(actions[row], matrix.indices[span], matrix.data[span], rewards[row])
        )
    names = [*safe_names(model.signature.label_names), "end"]
    columns = np.column_stack([model.labels, model.ended]).T
    return ExplicitModel(
        nondeterministic,
        [own or [Choice("stay", [(state, 1.0)], 0.0, 0.0)] for state, own in enumerate(choices)],
        {
            name: (np.flatnonzero(held) + 1).tolist()
            for name, held in zip(names, columns, strict=True)
        },
    )


def safe_names(names: Sequence[str]) -> list[str]:
    """A name that is reserved, or is no identifier, becomes label_<its letters and digits>."""
    safe = [name if _is_safe(name) else "" for name in names]
    for index, name in enumerate(names):
        if not safe[index]:
            candidate = "label_" + re.sub(r"[^A-Za-z0-9]", "_", name)
            while candidate in safe:
                candidate += "_"
            safe[index] = candidate
    return safe


def _is_safe(name: str) -> bool:
    is_identifier = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]+|[a-z]", name)
    return bool(is_identifier) and name.lower() not in _RESERVED


def _choice(action: str, targets: np.ndarray, weights: np.ndarray, reward: float) -> Choice:
    # Storm checks no row sums in DRN, and is wrong about negative rewards.
    successors = sorted(
        zip((targets + 1).tolist(), (weights / weights.sum()).tolist(), strict=True)
    )
    return Choice(action, successors, max(0.0, float(reward)), max(0.0, -float(reward)))
