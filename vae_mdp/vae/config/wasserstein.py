"""The settings of the Wasserstein objective. They are apart from it, which needs TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vae_mdp.vae.config.fields import setting, validate

_WEIGHT = "[0, 1e6]"


@dataclass(frozen=True)
class WassersteinSettings:
    """What `vae_mdp.Wasserstein` takes besides the run's settings."""

    steady_state_weight: float = setting(
        20.0,
        "How much the Wasserstein loss values that encoded steps are distributed like the latent "
        "model's own (WAE-MDP's beta for the steady state).",
        _WEIGHT,
    )
    transition_weight: float = setting(
        10.0,
        "How much the Wasserstein loss values predicting the next latent state (WAE-MDP's beta "
        "for the transitions).",
        "(0, 1e6]",
    )
    imitation_weight: float = setting(
        5.0,
        "How much the Wasserstein loss values the latent policy's likelihood of the teacher's "
        "action. The published objective has 0.",
        _WEIGHT,
    )
    distance_power: int = setting(
        1, "The power to which the Wasserstein loss raises the reconstruction's distance.", "[1, 2]"
    )
    clip_encoder: bool = setting(
        False, "The Wasserstein loss passes the encoder's output through tanh."
    )
    gradient_penalty: float = setting(
        10.0, "How strongly the Wasserstein critics are held to a slope of 1.", "(0, 1e6]"
    )
    critic_learning_rate: float = setting(
        2e-3,
        "The size of the Wasserstein critics' steps at the start. It decays like learning_rate.",
        "(0, 1]",
    )
    critic_momentum_decay: float = setting(
        0.5, "Adam's beta_1, for the Wasserstein critics.", "[0, 1)"
    )

    def __post_init__(self) -> None:
        validate(self)

    def run_settings(self) -> Mapping[str, Any]:
        """Give the defaults that suit this objective.

        Returns:
            Some of the run's settings, by name.
        """
        return {
            "autoregressive": True,
            "state_weight": 0.3,
            "action_weight": 5.0,
            "reward_weight": 0.3,
            "value_weight": 0.0,
            "learning_rate": 2e-3,
            "main_momentum_decay": 0.5,
            "main_interval": 3,
            "batch_size": 64,
            "gradient_clip": 0.0,
            "transitions_per_update": 2,
            "prior_temperature": 1 / 2,
            "action_encoder_temperature": 1 / 3,
            "action_prior_temperature": 1 / 2,
        }
