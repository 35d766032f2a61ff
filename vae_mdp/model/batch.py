"""What the objective takes: transitions, annealed coefficients and noise."""

from typing import Any, NamedTuple


class Transitions(NamedTuple):
    """Each field is [batch, columns], in the networks' units."""

    features: Any
    labels: Any
    action: Any  # Executed.
    target_action: Any  # To imitate. It differs from `action` where the teacher relabelled.
    reward: Any
    next_features: Any
    next_labels: Any  # The labels, then the end bit.
    next_value: Any  # The discounted return that followed.


class Coefficients(NamedTuple):
    """The annealed values at one step."""

    encoder_temperature: Any
    prior_temperature: Any
    action_encoder_temperature: Any
    action_prior_temperature: Any
    alpha: Any
    beta: Any
    learning_rate: Any


class Noise(NamedTuple):
    """Numbers strictly between 0 and 1."""

    state: Any  # [batch, free bits]
    next_state: Any  # [batch, free bits]
    action: Any  # [batch, latent actions]
