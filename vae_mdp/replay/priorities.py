"""The priorities of section 4.3 and appendix C.2."""

from collections import Counter

import numpy as np
from scipy.special import expit

_MOST_LOSS_PRIORITY = 10.0


class BucketPriority:
    """N / b(z): transitions from rarely seen latent states come up more often."""

    def __init__(self) -> None:
        self._visits: Counter[int] = Counter()
        self._total = 0

    def __call__(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """[updates, batch] each -> priorities of that shape."""
        unique, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
        self._visits.update(dict(zip(unique.tolist(), counts.tolist(), strict=True)))
        self._total += codes.size
        visits = np.array([self._visits[code] for code in unique.tolist()])
        return (self._total / visits)[inverse].reshape(codes.shape)


class LossPriority:
    """x* sigmoid(k (loss - x_0)), between running means of each batch's extremes."""

    def __init__(self) -> None:
        self._extremes, self._batches = np.zeros(2), 0

    def __call__(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """[updates, batch] each -> priorities of that shape."""
        self._extremes += [losses.min(axis=1).sum(), losses.max(axis=1).sum()]
        self._batches += len(losses)
        least, most = self._extremes / self._batches
        growth = _MOST_LOSS_PRIORITY / max(most - least, 1e-6)
        # The floor keeps every transition within reach, and its importance weight finite.
        return np.maximum(_MOST_LOSS_PRIORITY * expit(growth * (losses - (most + least) / 2)), 1e-6)


def importance_weights(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """(|D| P)^-omega over the batch's largest, where |D| cancels. [updates, batch]."""
    return (probabilities.min(axis=-1, keepdims=True) / probabilities) ** exponent
