"""The settings that are searched, and their ranges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature


@dataclass(frozen=True)
class Range:
    """The values of one setting, searched on the logarithm of the value plus `shift`.

    Attributes:
        shift: Lets the range include 0, or leaves the bits that are not learnt out of the scale.
        multiple: What an integer setting is rounded to. Other settings keep two digits.
    """

    low: float
    high: float
    shift: float = 0
    multiple: int | None = None

    def value_at(self, point: float) -> float:
        """The setting's value for a point on the shifted scale."""
        value = point - self.shift
        if self.multiple:
            value = round(value / self.multiple) * self.multiple
        else:
            value = float(f"{value:.2g}")
        return min(max(value, self.low), self.high)


Space = dict[str, Range]


def search_space(own: Mapping[str, Any], signature: Signature, fixed: Collection[str]) -> Space:
    """The ranges of the settings that are not `fixed`, widened to include the user's own values."""
    hard = CodeLayout(len(signature.label_names), 0).bits
    ranges = {
        "latent_bits": Range(hard + 4, hard + 20, shift=-hard, multiple=1),
        "latent_actions": Range(2, 16, multiple=1),
        "hidden_units": Range(32, 128, multiple=16),
        "learning_rate": Range(5e-4, 1e-2),
        "action_weight": Range(5.0, 200.0, shift=1),
        "state_weight": Range(0.0, 1.0, shift=0.03),
        "value_weight": Range(0.0, 10.0, shift=0.3),
        "rate_weight": Range(0.1, 10.0, shift=0.1),
        "relabel": Range(0.1, 0.9, shift=1),
        "steady_state_weight": Range(1.0, 100.0, shift=1),
        "transition_weight": Range(1.0, 100.0),
    }
    return {
        name: replace(one, low=min(one.low, value), high=max(one.high, value))
        for name, one in ranges.items()
        # A task or an objective may lack a setting, and a list of layers lies on no scale.
        if name not in fixed and isinstance(value := own.get(name), int | float)
    }
