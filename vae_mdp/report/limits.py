"""How much a report draws, so that its cost does not grow with the task. The page says the rest."""

from vae_mdp.latent.mdp import LatentMdp

PROPERTIES, SHIELDS, MONITORS = 6, 3, 3  # With figures.
COLUMNS, LABELS, STEPS = 8, 12, 2000  # In the plot of an episode.
FRAMES, PIXELS = 300, 640  # In a video, and along its longer side.
_EDGES_FOLLOWED = 200_000_000  # For one curve: under a second.
_STEP_OVERHEAD = 20_000  # What any step of value iteration costs, in edges.


def affordable_steps(mdp: LatentMdp) -> int:
    """How far ahead a report follows a model: to its horizon, or at most 10,000 steps."""
    return min(mdp.signature.horizon, _EDGES_FOLLOWED // (mdp.chain.nnz + _STEP_OVERHEAD))
