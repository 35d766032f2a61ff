"""WAE-MDP beside the VAE-MDP: returns, and held-out transition losses with the states used."""

import argparse

import numpy as np

from benchmarks.harness import RUNS, TASKS, Row, print_table, trained
from vae_mdp._support import storage
from vae_mdp.runs.folder import RunFolder

# The settings of Delgrange, Nowé and Pérez (2023), as far as our flags can say them.
_PUBLISHED_BY_ALL = (
    "--steps=1000000 --batch_size=128 --buffer_size=1000000 --transitions_per_update=16 "
    "--environments=8 --standardize=false --greedy=false --relabel=0 --keep_properties=false "
    "--state_weight=1 --action_weight=1 --reward_weight=1 --cosine_decay=false --validations=100 "
    "--validation_episodes=30 --encoder_temperature_decay=0 --prior_temperature_decay=0 "
    "--annealing_start=10000"
)
_PUBLISHED = {  # Each lists the five tasks in the order of TASKS.
    "hidden_units": ("64,64,64", 512, 512, "256,256,256", "256,"),
    "activation": ("tanh", "relu", "leaky_relu", "relu", "relu"),
    "clip_encoder": (False, True, True, True, False),
    "encoder_temperature": (1 / 3, 2 / 3, 2 / 3, 2 / 3, 0.6),
    "prior_temperature": (1 / 3, 1 / 3, 0.1, 2 / 3, 0.75),
    "action_prior_temperature": (2 / 3, 1 / 3, 0.5, 0.5, 0.5),
    "steady_state_weight": (75, 100, 10, 25, 100),
    "transition_weight": (10, 25, 10, 25, 50),
    "gradient_penalty": (20, 10, 20, 10, 20),
    "distance_power": (1, 2, 2, 2, 2),
    "main_interval": (5, 20, 20, 5, 15),
    "learning_rate": (2e-4, 1e-4, 2e-4, 3e-4, 3e-4),
    "critic_learning_rate": (2e-4, 1e-4, 1e-4, 3e-4, 3e-4),
    "main_momentum_decay": (0.5, 0, 0, 0.5, 0),
    "critic_momentum_decay": (0.5, 0, 0, 0.5, 0),
}
_PUBLISHED_BY_ONE = {
    "cartpole": "--encoder_temperature_decay=1e-6 --prior_temperature_decay=2e-6",
    "mountaincar": "--cosine_decay=true",
    "pendulum": "--task=pendulum_wide --teacher=pendulum_soft --steps=400000 --cosine_decay=true "
    "--mimic=0.5 --mimic_decay=1e-5",
}
_RECIPES = ("wae", "tuned", "tuned-autoregressive", "wae-published")
_COLUMNS = {
    "Teacher": ("teacher", ".1f"),
    "Controller": ("controller", ".1f"),
    "L_P, counted": ("transition_loss", ".3f"),
    "L_P, network": ("network_loss", ".3f"),
    "Network's log-loss": ("log_loss", ".2f"),
    "Network's error on formulas": ("formula_error", ".3f"),
    "States": ("states", ",.0f"),
    "Effective states": ("effective_states", ",.0f"),
    "Value error": ("latent", ".2f"),
    "Seconds": ("seconds", ".0f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--recipes", nargs="+", choices=_RECIPES, default=_RECIPES[:3])
    parser.add_argument("--seeds", type=int, default=5)
    asked, lines = parser.parse_args(), []
    for task in asked.tasks:
        for recipe in asked.recipes:
            rows = {str(seed): _row(task, recipe, seed) for seed in range(asked.seeds)}
            median = {key: np.median([row[key] for row in rows.values()]) for key in rows["0"]}
            for seed, row in {**rows, "**median**": median}.items():
                cells = (format(row[key], style) for key, style in _COLUMNS.values())
                lines.append([task, recipe, seed, *cells])
    print_table(["Task", "Recipe", "Seed", *_COLUMNS], lines)


def _row(task: str, recipe: str, seed: int) -> Row:
    name = f"{recipe}/{task}-{seed}"  # The tuned runs are those of five_tasks.
    return trained(name, *_flags(task, recipe), f"--seed={seed}") | _model_figures(
        RunFolder(RUNS / name)
    )


def _model_figures(folder: RunFolder) -> Row:
    """The network's held-out losses, and the perplexity of the visits to the latent states."""
    certificate = storage.read_json(folder.path / "certificate.json")
    visits = folder.abstraction.regions.visits
    shares = visits[visits > 0] / visits.sum()
    return {
        "network_loss": folder.training["transition_loss"]["network"],
        "log_loss": folder.training["log_loss"]["network"],
        "formula_error": certificate["model_error"]["network"]["measured"],
        "effective_states": float(np.exp(-shares @ np.log(shares))),
    }


def _flags(task: str, recipe: str) -> list[str]:
    if recipe.startswith("tuned"):
        return [f"--config={task}", f"--autoregressive={recipe != 'tuned'}"]
    flags = [f"--config=wae/{task}"]
    if recipe == "wae-published":
        flags += _PUBLISHED_BY_ALL.split()
        flags += [f"--{name}={values[TASKS.index(task)]}" for name, values in _PUBLISHED.items()]
        flags += _PUBLISHED_BY_ONE.get(task, "").split()
    return flags


if __name__ == "__main__":
    main()
