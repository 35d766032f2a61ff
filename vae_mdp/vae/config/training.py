"""Every setting of a distillation. The defaults are the recipe for a task never seen before."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vae_mdp._support.mlp import ACTIVATIONS
from vae_mdp._support.validation import checked
from vae_mdp.errors import InputError
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.fields import setting, validate

MAX_LATENT_BITS = 62
MAX_HIDDEN_LAYERS = 16
MAX_HIDDEN_UNITS = 4096
MAX_GAINS = 10_000
ACTION_ERROR_WEIGHT = 125.0

_SHARE_PER_UPDATE = "[0, 1)"
_WEIGHT = "[0, 1e6]"
# A decay or growth left unset is this many e-foldings over the whole run.
_E_FOLDINGS = {
    "encoder_temperature_decay": 1.0,
    "prior_temperature_decay": 1.0,
    "entropy_decay": 10.0,
    "rate_growth": 5.0,
    "importance_growth": 5.0,
    "mimic_decay": 10.0,
}


def _widths(name: str, value: Any) -> int | tuple[int, ...]:
    """Check the widths of hidden layers. Two equal layers are always written as one number."""
    if isinstance(value, str):
        value = _parsed_widths(name, value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    widths = value if isinstance(value, Sequence) else (value, value)
    if not 1 <= len(widths) <= MAX_HIDDEN_LAYERS:
        raise InputError(f"{name} must list 1 to {MAX_HIDDEN_LAYERS} layers, not {len(widths)}")
    widths = tuple(checked(name, width, int, f"[1, {MAX_HIDDEN_UNITS}]") for width in widths)
    return widths[0] if widths == (widths[0],) * 2 else widths


def _parsed_widths(name: str, text: str) -> int | list[int]:
    """Read "64", or a list such as "128,64,64", "(128, 64)" or "64,"."""
    try:
        if text.strip().lstrip("+-").isdigit():
            return int(text)
        return [int(width) for width in text.strip("[]() ").removesuffix(",").split(",")]
    except ValueError:
        raise InputError(
            f"{name} must be a width, or widths such as 128,64,64, not {text!r:.100}"
        ) from None


@dataclass(frozen=True)
class Config:
    """The settings of a distillation.

    One that defaults to None is derived, by `resolve`, from the task or the number of steps.
    """

    seed: int = setting(
        0, "The seed of the networks, the noise and the episodes.", "[0, 4294967295]"
    )
    steps: int | None = setting(None, "How many gradient updates to train for.", "[1, 1e9]")
    compression: float = setting(1.0, "Run every schedule this many times faster.", "[1, 1e4]")

    latent_bits: int | None = setting(
        None,
        "Bits in a latent state: one for each label, one for the end, and the rest learnt.",
        f"[2, {MAX_LATENT_BITS}]",
    )
    latent_actions: int | None = setting(
        None, "How many latent actions stand for an action space that is not Discrete.", "[2, 64]"
    )
    hidden_units: int | tuple[int, ...] = setting(
        64,
        "Widths of each network's hidden layers, as in 128,64,64. One number gives two layers of "
        "that width, and one number with a comma gives one.",
        _widths,
    )
    activation: str = setting(
        "relu", "The function that follows each hidden layer.", tuple(ACTIVATIONS)
    )
    standardize: bool = setting(
        True, "Give observations and rewards mean 0 and deviation 1 before the networks see them."
    )
    signed_bits: bool = setting(
        True, "The first layers read a latent bit as -1 or 1. The published ones read 0 or 1."
    )
    autoregressive: bool = setting(
        False,
        "The transition network predicts each bit of the next latent state from the bits before "
        "it, so that labels and the end can depend on each other.",
    )
    scale_floor: float = setting(
        0.1, "The least deviation that a Gaussian decoder may predict.", "(0, 10]"
    )
    greedy: bool = setting(
        True, "The controller takes the likeliest latent action, and does not sample one."
    )
    affine: bool = setting(
        False,
        "With continuous actions, also learn an action that is affine in the observation for each "
        "latent state. Validation episodes choose between it and the constant one.",
    )

    action_weight: float = setting(
        20.0, "How much the loss values the likelihood of the teacher's action.", _WEIGHT
    )
    action_error_weight: float | None = setting(
        None,
        "With continuous actions, how much the loss penalises the distance from the controller's "
        f"own action to the teacher's. It is {ACTION_ERROR_WEIGHT:g} with affine, and otherwise 0.",
        _WEIGHT,
    )
    state_weight: float = setting(
        0.1, "How much the loss values reconstructing the observation.", _WEIGHT
    )
    reward_weight: float = setting(0.1, "How much the loss values predicting the reward.", _WEIGHT)
    value_weight: float = setting(
        3.0, "How much the loss values predicting the return that follows a state.", _WEIGHT
    )
    rate_weight: float = setting(
        1.0,
        "How much the loss values predicting the next latent state, once annealed (the value that"
        " the paper's beta grows to).",
        _WEIGHT,
    )
    indecision_weight: float = setting(
        1.0,
        "How much the loss penalises bits that are neither clearly 0 nor clearly 1. It is "
        "annealed like rate_weight.",
        _WEIGHT,
    )
    saturation_weight: float | None = setting(
        None,
        "How much the loss penalises bits that are too certain to change any more. It is 0.1 if "
        "the observation has discrete values, and otherwise off.",
        _WEIGHT,
    )
    surprise_weight: float = setting(
        0.0,
        "How much the loss penalises the latent transitions' Brier score, a proxy of the "
        "transition loss. It is annealed like rate_weight.",
        _WEIGHT,
    )
    entropy_weight: float = setting(
        0.0,
        "How much the loss at first rewards spreading over many latent states (the paper's alpha).",
        _WEIGHT,
    )
    action_entropy_weight: float = setting(
        1.0,
        "How much the latent actions' entropy counts beside the latent states' (the paper's "
        "alpha_A).",
        _WEIGHT,
    )
    importance_on_entropy: bool = setting(
        False, "Importance weights multiply the entropy too, as in the published runs."
    )
    analytic_rate: bool = setting(
        True, "Compute the rate as an exact KL between bits, and not from one relaxed sample."
    )
    straight_through: bool = setting(
        False, "Train on hard bits, with the gradients of relaxed ones."
    )
    sample_bits: bool = setting(
        True,
        "Train on latent bits that are drawn from the encoder. Otherwise they are the "
        "controller's own, with straight-through gradients.",
    )
    condition_on_action: bool = setting(
        True,
        "With discrete actions, predict the next latent state from the executed action, and not "
        "from the latent policy's mixture.",
    )
    sum_latent_actions: bool = setting(
        True,
        "With continuous actions, sum over the latent actions, and do not sample a relaxed one.",
    )

    encoder_temperature: float = setting(
        2 / 3,
        "How soft the encoder's relaxed bits are at first (the paper's lambda_1 for states).",
        "(0, 10]",
    )
    prior_temperature: float = setting(
        1 / 2,
        "How soft the predicted next state's relaxed bits are at first (the paper's lambda_2 for "
        "states).",
        "(0, 10]",
    )
    action_encoder_temperature: float | None = setting(
        None,
        "How soft the action encoder's relaxed choice is at first (the paper's lambda_1 for "
        "actions).",
        "(0, 10]",
    )
    action_prior_temperature: float | None = setting(
        None,
        "How soft the latent policy's relaxed choice is at first (the paper's lambda_2 for "
        "actions).",
        "(0, 10]",
    )
    annealing_start: int = setting(
        0, "The update at which annealing starts (the paper's t_0).", "[0, 1e9]"
    )
    encoder_temperature_decay: float | None = setting(
        None,
        "The share by which both encoders' temperatures fall at each update.",
        _SHARE_PER_UPDATE,
    )
    prior_temperature_decay: float | None = setting(
        None, "The share by which both priors' temperatures fall at each update.", _SHARE_PER_UPDATE
    )
    entropy_decay: float | None = setting(
        None,
        "The share by which entropy_weight falls at each update (the paper's tau_alpha).",
        _SHARE_PER_UPDATE,
    )
    rate_growth: float | None = setting(
        None,
        "The share of the way to rate_weight that the rate's weight goes at each update (the "
        "paper's tau_beta).",
        _SHARE_PER_UPDATE,
    )

    batch_size: int = setting(128, "How many transitions each update learns from.", "[1, 16384]")
    learning_rate: float = setting(3e-3, "The size of Adam's steps at the start.", "(0, 1]")
    cosine_decay: bool = setting(True, "Decay the learning rate to 1% along a cosine.")
    main_momentum_decay: float = setting(0.9, "Adam's beta_1, for the main loss.", "[0, 1)")
    main_interval: int = setting(
        1,
        "The main loss is minimised at one in this many updates. An objective's critics learn at "
        "all of them.",
        "[1, 1000]",
    )
    gradient_clip: float = setting(
        10.0, "Shorten gradients whose norm is above this; 0 never does.", _WEIGHT
    )
    xla: bool | None = setting(None, "Compile the update with XLA.")

    replay: str = setting(
        "reverb",
        "Where transitions are kept. Reverb listens on loopback only; where it cannot, the local "
        "buffer is used, which opens no port and can be seeded.",
        ("reverb", "local"),
    )
    priority: str = setting(
        "uniform",
        "Which transitions are sampled more often: those of rare latent states, those with a high"
        " loss, or none.",
        ("bucket", "loss", "uniform"),
    )
    priority_exponent: float = setting(
        0.3, "How strongly priorities skew sampling; 0 is uniform (the paper's zeta).", "[0, 1]"
    )
    importance_exponent: float = setting(
        0.4,
        "How fully the loss undoes that skew at first; it grows to 1 (the paper's omega).",
        "[0, 1]",
    )
    importance_growth: float | None = setting(
        None,
        "The share of the way to 1 that importance_exponent goes at each update (the paper's "
        "tau_omega).",
        _SHARE_PER_UPDATE,
    )
    buffer_size: int = setting(
        200_000, "How many of the latest transitions the buffer keeps.", "[1, 1e8]"
    )
    transitions_per_item: int = setting(
        8, "How many transitions share one item of the buffer, and so one priority.", "[1, 1024]"
    )
    warmup_transitions: int = setting(
        10_000, "How many transitions are collected before the first update.", "[1, 1e8]"
    )
    transitions_per_update: int = setting(
        8, "How many new transitions are collected for each update.", "[1, 4096]"
    )
    environments: int = setting(
        16, "How many environments collect transitions side by side.", "[1, 1024]"
    )
    sample_teacher: bool = setting(
        False,
        "A SAC teacher draws its action, as it did while it learnt, and does not take its mode.",
    )
    mimic: float = setting(
        0.0,
        "The share of steps that the controller at first takes in the teacher's episodes (the "
        "paper's epsilon).",
        "[0, 1]",
    )
    mimic_decay: float | None = setting(
        None,
        "The share by which mimic falls at each update (the paper's tau_epsilon).",
        _SHARE_PER_UPDATE,
    )
    relabel: float = setting(
        0.5,
        "The share of episodes that the controller drives while the teacher says what it would "
        "have done.",
        "[0, 1]",
    )
    keep_properties: bool | None = setting(
        None,
        "Choose the weights on the properties as well as the return, and relabel the steps before "
        "the controller's failures more often. It is on unless you turn it off.",
    )

    validations: int = setting(
        10,
        "How many times the controller is tried during training, to choose the weights to keep.",
        "[1, 10000]",
    )
    validation_episodes: int = setting(32, "How many episodes each validation plays.", "[2, 1e5]")
    selection_episodes: int | None = setting(
        None,
        "How many fresh episodes the best of the last validations' weights play before one is "
        "kept. It is eight times validation_episodes. With 0, the validations alone decide.",
        "[0, 1e6]",
    )
    selection_steps: int = setting(
        700_000, "About the most steps that those episodes take together.", "[1, 1e9]"
    )
    fitting_episodes: int = setting(
        1000, "How many episodes the latent MDP is counted on.", "[1, 1e6]"
    )
    evaluation_episodes: int = setting(
        300, "How many held-out episodes compare the teacher and the controller.", "[2, 1e5]"
    )

    def __post_init__(self) -> None:
        validate(self)
        if self.batch_size % self.transitions_per_item:
            raise InputError(
                f"batch_size ({self.batch_size}) must be a multiple of transitions_per_item "
                f"({self.transitions_per_item})"
            )
        if self.main_interval > 1 and self.priority != "uniform":
            raise InputError(
                f"priority={self.priority} needs the main loss of every minibatch, so "
                f"main_interval must be 1, not {self.main_interval}"
            )
        for name in ("buffer_size", "warmup_transitions"):
            if getattr(self, name) < self.batch_size:
                raise InputError(f"{name} must be at least batch_size ({self.batch_size})")

    @property
    def hidden_layers(self) -> tuple[int, ...]:
        """The width of each hidden layer."""
        return (self.hidden_units,) * 2 if isinstance(self.hidden_units, int) else self.hidden_units


def resolve(config: Config, signature: Signature) -> Config:
    """Derive every setting that was left unset, and apply the compression.

    Args:
        config: The user's settings.
        signature: That of the task.

    Returns:
        The settings that training runs with, and that the run stores.

    Raises:
        InputError: If the settings do not suit the task.
    """
    signature.check_networks_take_it()
    derived = _derived(config, signature)
    values = {
        name: derived[name] if value is None else value
        for name, value in dataclasses.asdict(config).items()
    }
    _check_sizes(values, signature)
    _check_affine(values, signature)
    factor = values.pop("compression")
    values["steps"] = max(1, round(values["steps"] / factor))
    values["annealing_start"] = round(values["annealing_start"] / factor)
    for name in _E_FOLDINGS:
        values[name] = min(values[name] * factor, 0.5)
    return Config(**values)


def _derived(config: Config, signature: Signature) -> dict[str, Any]:
    actions = signature.actions
    dimensions = signature.observations.size + (0 if actions.discrete else 2 * actions.size)
    steps = config.steps or min(60_000, max(15_000, 4_000 * dimensions))
    free_bits = min(16, max(8, dimensions + 2))
    if actions.factored:  # The latent state alone must be able to name any action.
        naming = math.ceil(np.log2(actions.spec["counts"]).sum()) + 2
        room = MAX_LATENT_BITS - CodeLayout(len(signature.label_names)).hard_bits
        free_bits = max(free_bits, min(naming, room))
    one_hot = not np.isnan(signature.observations.feature_map[1]).all()
    count = config.latent_actions or min(8, 1 + 2 * actions.size)
    return {
        "steps": steps,
        "latent_bits": CodeLayout(len(signature.label_names), free_bits).bits,
        "latent_actions": None if actions.discrete else count,
        "action_encoder_temperature": 1 / (count - 1),
        "action_prior_temperature": 1 / (1.5 * (count - 1)),
        "action_error_weight": ACTION_ERROR_WEIGHT if config.affine else 0.0,
        "selection_episodes": 8 * config.validation_episodes,
        "saturation_weight": 0.1 if one_hot else None,
        "keep_properties": True,  # Stored settings that lack it keep None, which is off.
        "xla": max(config.hidden_layers) <= 128,
        **{name: folds / steps for name, folds in _E_FOLDINGS.items()},
    }


def _check_sizes(values: dict[str, Any], signature: Signature) -> None:
    labels = len(signature.label_names)
    least = CodeLayout(labels, free_bits=1).bits
    if values["latent_bits"] < least:
        raise InputError(
            f"latent_bits is {values['latent_bits']}, but {labels} labels, the end bit and one "
            f"free bit need at least {least}"
        )
    if signature.actions.discrete and values["latent_actions"] is not None:
        raise InputError("latent_actions does not apply to Discrete actions, which are their own")


def _check_affine(values: dict[str, Any], signature: Signature) -> None:
    for name in ("affine", "action_error_weight"):
        if values[name] and not signature.actions.continuous:
            raise InputError(f"{name} applies to continuous actions, and this task's are not")
    if values["affine"] and not values["action_error_weight"]:
        raise InputError("affine needs an action_error_weight above 0, which is what trains it")
    if values["affine"] and not takes_affine(signature):
        raise InputError(
            f"affine needs 1 to {MAX_GAINS:,} gains, one for each action dimension and real "
            "number of the observation"
        )


def takes_affine(signature: Signature) -> bool:
    """Whether an affine action would have any gains, and not too many."""
    return 0 < signature.actions.size * len(signature.observations.copied_features) <= MAX_GAINS
