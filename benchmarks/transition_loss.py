"""How a controller's counted L_P depends on its learnt bits, and on the steps that it is scored on.

python -m benchmarks.transition_loss RUN_DIR [RUN_DIR ...]    # Runs of a built-in task.
"""

import dataclasses
import sys

import numpy as np

import vae_mdp
from benchmarks.harness import print_table
from vae_mdp.latent.counting import count_codes
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.loop import side_by_side

COUNTED_STEPS = 34_000  # As in WAE-MDP's published runs.
SEEDS = range(1_000_000, 1_000_384)


def rows_of(run_dir: str) -> list[list[str]]:
    """One row for each number of learnt bits that the states keep."""
    controller, rows = vae_mdp.load(run_dir).controller, []
    policy, batches = controller.policy, side_by_side(controller.task, controller.act, SEEDS)
    episodes, layout = Episodes.joined(list(map(policy.coded, batches))), policy.layout
    counted = min(int(np.searchsorted(episodes.lengths.cumsum(), COUNTED_STEPS)), len(SEEDS) // 2)
    for bits in sorted({min(bits, layout.free_bits) for bits in (0, 2, 4, layout.free_bits)}):
        codes = episodes.codes % (1 << layout.hard_bits + bits)
        coarse = dataclasses.replace(episodes, codes=codes)
        model = count_codes(coarse[:counted], policy.action_count)
        losses = (model.local_losses(x)[0].mean() for x in (coarse[:counted], coarse[counted:]))
        figures = f"{episodes.returns.mean():.1f}", f"{episodes.lengths.mean():.0f}"
        rows.append([run_dir, *figures, str(bits), str(model.size), *(f"{x:.3f}" for x in losses)])
    return rows


if __name__ == "__main__":
    header = ["Run", "Return", "Steps", "Learnt bits", "States", "L_P: own steps", "held out"]
    print_table(header, [row for run_dir in sys.argv[1:] for row in rows_of(run_dir)])
