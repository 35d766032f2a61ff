"""Fits scikit-learn's perceptrons, and freezes them as networks that can be stored and exported."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from vae_mdp._support.mlp import Mlp

_BATCH = 256
_RATES = (3e-3, 1e-3, 3e-4)  # Adam's, for the first half, the next third, and the rest.


def fitted_network(
    inputs: np.ndarray,
    targets: np.ndarray,
    random: np.random.Generator,
    updates: int,
    hidden: tuple[int, ...] = (64, 64),
    loss: Callable[[Mlp], float] | None = None,
) -> Mlp:
    """Fit a ReLU network. It takes inputs, and gives numbers, in their own units.

    Args:
        inputs: [rows, features]
        targets: [rows, outputs] Numbers, or booleans, for which it gives logits. A classifier needs
            at least two outputs.
        random: Gives the first weights and the order of the rows.
        updates: How many steps of gradient descent to take.
        hidden: The width of each hidden layer.
        loss: Of a network on held-out data. Of twelve along the way, the best by this is returned.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor  # A second, spent only here.

    is_classifier = targets.dtype == bool
    mean, scale = mean_and_scale(inputs)
    offset, unit = (0.0, 1.0) if is_classifier else mean_and_scale(targets)
    rows = ((inputs - mean) / scale).astype(np.float32)
    wanted = targets if is_classifier else ((targets - offset) / unit).astype(np.float32)
    wanted = wanted[:, 0] if wanted.shape[1] == 1 else wanted
    kind = MLPClassifier if is_classifier else MLPRegressor
    # With warm_start, each call of fit goes on from the last weights, with a new rate.
    model = kind(hidden_layer_sizes=hidden, batch_size=_BATCH, max_iter=1, warm_start=True)
    model.set_params(shuffle=False, alpha=1e-3, random_state=int(random.integers(1 << 31)))
    found = []
    for rate in np.repeat(_RATES, (6, 4, 2)).tolist():
        picked = random.integers(len(rows), size=max(1, updates // 12) * _BATCH)
        with warnings.catch_warnings(action="ignore"):  # It has not converged, and need not.
            model.set_params(learning_rate_init=rate).fit(rows[picked], wanted[picked])
        found.append(_frozen(model, offset, unit).standardizing(mean, scale))
    return min(found, key=loss) if loss else found[-1]


def mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its deviation or, if it is constant, 1."""
    mean, deviation = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    return mean, np.where(deviation > 1e-9 * np.maximum(abs(mean), 1e-9), deviation, 1.0)


def _frozen(model: Any, offset: Any, unit: Any) -> Mlp:
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    network = Mlp.from_weights([weight for pair in pairs for weight in pair])
    kernel, bias = network.layers[-1]
    return network.with_last_layer(kernel * unit, bias * unit + offset)
