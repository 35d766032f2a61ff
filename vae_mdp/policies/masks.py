"""Finds out which actions an environment allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vae_mdp.errors import InputError
from vae_mdp.policies.policy import Inputs
from vae_mdp.tasks.actions import Actions

_KEY = "action_mask"


def choice_counts(space: Actions) -> list[int]:
    """How many choices each column of an action has. Empty if actions are real numbers."""
    return [space.count] if space.discrete else space.spec.get("counts", [])


def masks_of(inputs: Inputs, space: Actions, who: str) -> np.ndarray:
    """Booleans [batch, choices], true where a choice is allowed.

    They come from the environment's `action_masks()`, as in sb3-contrib, or else from the key
    "action_mask" of the info, as in Gymnasium, or of the observation, as in PettingZoo.

    Args:
        inputs: The step.
        space: The task's actions.
        who: Names the policy that needs them.

    Raises:
        InputError: There is no mask, or it does not fit the actions.
    """
    found = given_masks(inputs, space)
    if any(mask is None for mask in found):
        raise InputError(
            f"{who} needs an action mask, and the environment gives none. Give it a method "
            f'action_masks(), as sb3-contrib\'s ActionMasker does, or put info["{_KEY}"] in what '
            "reset and step return"
        )
    return checked_masks(found, space)


def masks_if_any(inputs: Inputs, space: Actions) -> np.ndarray | None:
    """Like `masks_of`, but an episode with no mask now may take any action. None if all may."""
    found = given_masks(inputs, space)
    if all(mask is None for mask in found):
        return None
    return checked_masks(found, space, may_lack=True)


def given_masks(inputs: Inputs, space: Actions) -> list[Any]:
    """Each episode's mask as it was given. None if it has none, or the actions are no choices."""
    found = [None] * len(inputs.observed.rows)
    if not choice_counts(space):
        return found
    found = _or_under_key(list(inputs.masks()) or found, inputs.infos)
    if any(keys == (_KEY,) for keys, _ in inputs.observed.space.leaves):
        found = _or_under_key(found, inputs.observed.one_by_one())
    return found


def uniformly_allowed(space: Actions, uniforms: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Numbers [batch, size] in [0, 1) -> random action rows among those that the masks allow."""
    if masks is None:
        return space.from_uniform(uniforms)
    columns = np.split(masks, np.cumsum(choice_counts(space))[:-1], axis=1)
    return np.column_stack([*map(any_allowed, columns, uniforms.T)]) + space.bounds[0]


def any_allowed(allowed: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each row of booleans, the index of a true one, which a number in [0, 1) picks."""
    totals = allowed.cumsum(axis=1)
    return (totals > totals[:, -1:] * uniforms[:, None]).argmax(axis=1)


def checked_masks(found: Sequence[Any], space: Actions, may_lack: bool = False) -> np.ndarray:
    """One mask for each episode, as booleans [batch, choices], or refused if it does not fit.

    With `may_lack`, None allows every choice.
    """
    width, masks = sum(choice_counts(space)), []
    for one in found:
        if one is None and may_lack:
            mask = np.ones(width, bool)
        elif isinstance(one, tuple | list) and one and np.ndim(one[0]):
            # Gymnasium gives one mask for each column of a MultiDiscrete.
            mask = np.concatenate([np.ravel(part) for part in one])
        else:
            mask = np.ravel(one)
        if mask.size != width or not (mask.dtype == bool or ((mask == 0) | (mask == 1)).all()):
            raise InputError(
                f"an action mask must be {width} booleans, true where a choice is allowed, "
                f"but the environment gave {one!r:.100}"
            )
        masks.append(mask)
    return np.array(masks, bool)


def _or_under_key(found: list[Any], holders: Sequence[Any]) -> list[Any]:
    """The masks that were `found`, with those of the holders where there was none."""
    if not len(holders) or all(mask is not None for mask in found):
        return found
    return [
        holder.get(_KEY) if mask is None and isinstance(holder, Mapping) else mask
        for mask, holder in zip(found, holders, strict=True)
    ]
