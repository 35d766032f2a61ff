"""Rebuilds the VAE of a finished run from its checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.codes import to_signs
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, label_bits
from vae_mdp.vae.config import fields
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.model.trained import TrainedVae
from vae_mdp.vae.training.freeze import kept_networks

_RIDGE = 1e-3


def open_vae(
    folder: Path,
    stored_config: Mapping[str, Any],
    signature: Signature,
    visited: tuple[np.ndarray, np.ndarray],
    task: Callable[[], Task],
) -> TrainedVae:
    """Open the networks that a run kept. It runs no code from the folder.

    Args:
        folder: The run folder.
        stored_config: The "config" of its run.json.
        signature: The one that it stores.
        visited: The held-out observation rows that it stores, and their codes.
        task: Gives the run's task. It is called only when labels are needed, to encode.

    Raises:
        InputError: If the checkpoint is missing, unfinished or from another run.
    """
    config = fields.build(Config, stored_config)
    networks, units = kept_networks(folder, config, signature)
    decoder, count = networks["state_decoder"], signature.observations.feature_count
    if not decoder.layers[-1][1][: 2 * count].any():  # No gradient ever moved these biases from 0.
        rows, codes = visited
        features = signature.observations.features(rows)
        standard = (features - units.feature_mean) / units.feature_scale
        networks["state_decoder"] = _with_fitted_features(decoder, codes, standard, config)

    def labeller(rows: np.ndarray) -> np.ndarray:
        """The labels of observation rows. A task with none need not be given."""
        return label_bits(task(), rows) if signature.label_names else np.empty((len(rows), 0))

    return TrainedVae(networks, units, config, signature, labeller)


def _with_fitted_features(
    decoder: Mlp, codes: np.ndarray, features: np.ndarray, config: Config
) -> Mlp:
    """Fit the outputs that decode the observation, which would otherwise be random numbers."""
    hidden, count = decoder.hidden(to_signs(codes, len(decoder.layers[0][0]))), features.shape[1]
    centred = hidden - hidden.mean(axis=0)
    gram = centred.T @ centred + _RIDGE * np.eye(hidden.shape[1])
    slopes = np.linalg.solve(gram, centred.T @ features)
    intercepts = features.mean(axis=0) - hidden.mean(axis=0) @ slopes
    excess = (np.std(features - hidden @ slopes, axis=0) - config.scale_floor).clip(min=1e-6)
    kernel, bias = (part.copy() for part in decoder.layers[-1])
    kernel[:, : 2 * count] = np.hstack([slopes, np.zeros_like(slopes)])
    bias[: 2 * count] = [*intercepts, *(excess + np.log(-np.expm1(-excess)))]  # Softplus, inverted.
    return decoder.with_last_layer(kernel, bias)
