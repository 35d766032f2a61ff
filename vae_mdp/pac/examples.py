"""Single episodes in the form that certificates keep and `replay` returns."""

import numpy as np

from vae_mdp.latent.risk import View
from vae_mdp.pac.claims import Example
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling.copies import written
from vae_mdp.sampling.episodes import Episodes

_MOST_KEPT_NUMBERS = 20_000


def example_of(episode: Episodes, codes: np.ndarray | None, until: int | None = None) -> Example:
    """One episode as plain data. It leaves out images, texts and their checksums.

    Args:
        episode: The episode.
        codes: [states] Its latent states, if a run's policy played it.
        until: Keep only a bounded stretch that ends at this step. Default: all of it.
    """
    first, last, signature = 0, len(episode.rewards), episode.signature
    if until is not None:
        width = max(signature.observations.size, signature.actions.size)
        first, last = max(0, until - _MOST_KEPT_NUMBERS // width), until
    states = slice(first, last + 1)
    latent: Example = {} if codes is None else {"latent_states": codes[states].tolist()}
    if latent and (view := View.of(signature)).signals:
        latent["signals"] = dict(
            zip(view.names, view.rows(episode)[states].T.tolist(), strict=True)
        )
    return {
        "seed": written(episode.seeds[0]),
        "steps": len(episode.rewards),
        "return": float(episode.rewards.sum()),
        "first_step": first,
        "observations": episode.observations[states, : signature.observations.numbers].tolist(),
        **latent,
        "labels": episode.labels[states].astype(int).tolist(),
        "events": episode.events[states].astype(int).tolist(),
        "ended": bool(episode.ended[last]),
        "actions": episode.actions[first:last, signature.actions.shown].tolist(),
        "rewards": episode.rewards[first:last].tolist(),
    }


def actions_of(policy: Policy, example: Example) -> list[list[float]]:
    """What a reactive policy would have done at each step of an example, asked one at a time."""
    shown = policy.signature.actions.shown
    return [policy(np.array([row]))[0, shown].tolist() for row in example["observations"][:-1]]
