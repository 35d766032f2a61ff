"""The one number that trials are ranked by. It is a measurement, and no guarantee."""

from collections.abc import Mapping

from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.runs.request import Request
from vae_mdp.sampling.trial import random_returns, returns_of

MEASURES = ("return", "failures", "transition_loss")
_TRANSITION_WEIGHT = 0.02  # It decides between controllers that do about equally well.


def score_of(measured: Mapping[str, float], scale: tuple[float, float]) -> float:
    """The return on the scale, less the failures per episode and a little of the loss L_P."""
    share = (measured["return"] - scale[0]) / (scale[1] - scale[0])
    return share - measured["failures"] - _TRANSITION_WEIGHT * measured["transition_loss"]


def return_scale(request: Request) -> tuple[float, float]:
    """The returns that score 0 and 1: those of random actions and of the teacher."""
    config = request.config
    seeds = episode_seeds(Purpose.TUNING, config.seed, config.validation_episodes)
    teacher = returns_of(request.task, request.actor, seeds)
    random = random_returns(request.task, seeds)
    # A teacher may earn no more than random actions do, as one that only keeps safe may.
    width = max(abs(teacher.mean() - random.mean()), teacher.std(), random.std()) or 1.0
    return float(teacher.mean() - width), float(teacher.mean())
