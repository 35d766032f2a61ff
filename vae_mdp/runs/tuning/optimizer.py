"""Asks Optuna which settings to try next, and whether a trial should stop.

Its study is rebuilt in memory from the ledger for each question, so there is no database to share.
"""

from collections.abc import Sequence
from typing import Any

from vae_mdp._support.streams import Stream
from vae_mdp.errors import import_extra
from vae_mdp.runs.tuning.ledger import Trial
from vae_mdp.runs.tuning.space import Space

_STARTUP_TRIALS = 4  # Optuna's 10 random ones would use up most budgets.
_MARGIN = 0.02  # Of score. Validations are too noisy to prune on less.


def load_optuna() -> Any:
    """Optuna, or an InputError that names the extra."""
    return import_extra("optuna", "tune")


def propose(space: Space, trials: Sequence[Trial], seed: int) -> dict[str, float]:
    """The next settings, by the tree-structured Parzen estimator (Bergstra et al., 2011)."""
    optuna = load_optuna()
    seed = int(Stream.TUNING.generator(seed, len(trials)).integers(2**32))
    sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
    points = _study(space, trials, sampler=sampler).ask(_distributions(space)).params
    return {name: one.value_at(points[name]) for name, one in space.items()}


def is_poor(curve: Sequence[float], validations: int, trials: Sequence[Trial]) -> bool:
    """The median stopping rule (Golovin et al., 2017), from a third of the way on.

    Args:
        curve: A trial's score at each validation so far.
        validations: How many it would have in all.
        trials: The others. The complete ones give the median at the same validation.
    """
    pruner = load_optuna().pruners.MedianPruner(1, n_warmup_steps=(validations - 1) // 3)
    asking = _study({}, trials, pruner=pruner).ask()
    for index, score in enumerate(curve):
        asking.report(score + _MARGIN, index)
    return asking.should_prune()


def _distributions(space: Space) -> dict[str, Any]:
    kind = load_optuna().distributions.FloatDistribution
    return {name: kind(x.low + x.shift, x.high + x.shift, log=True) for name, x in space.items()}


def _study(space: Space, trials: Sequence[Trial], **parts: Any) -> Any:
    optuna = load_optuna()
    verbosity, states = optuna.logging.get_verbosity(), optuna.trial.TrialState
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces every new study.
    study = optuna.create_study(direction="maximize", **parts)
    optuna.logging.set_verbosity(verbosity)
    # The sampler ignores failed trials, but ranks pruned ones with no curve last, and so avoids
    # their settings. It also keeps away from running ones.
    named = {"complete": states.COMPLETE, "unfinished": states.RUNNING}
    study.add_trials(
        optuna.trial.create_trial(
            state=named.get(trial.state, states.PRUNED),
            value=trial.score,
            params={name: trial.settings[name] + one.shift for name, one in space.items()},
            distributions=_distributions(space),
            intermediate_values=dict(enumerate(trial.curve)),
        )
        for trial in trials
    )
    return study
