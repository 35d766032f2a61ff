"""The settings of `abstract`."""

from dataclasses import dataclass

from vae_mdp.vae.config.fields import setting, validate


@dataclass(frozen=True)
class AbstractionConfig:
    """How a latent model of a user's own policy is made."""

    seed: int = setting(
        0, "The seed of the networks, the noise and the episodes.", "[0, 4294967295]"
    )
    fitting_episodes: int = setting(
        1000,
        "The most episodes that the latent MDP is counted on. Risks are learnt from up to twice "
        "as many, and refinement plays up to nine times as many.",
        "[2, 1e5]",
    )
    max_steps: int = setting(
        1_400_000, "About the most steps to play before the certificate.", "[100, 1e8]"
    )

    def __post_init__(self) -> None:
        validate(self)

    @property
    def provoking_steps(self) -> int:
        """The part of `max_steps` that risks are learnt from."""
        return self.max_steps * 3 // 14

    @property
    def fitting_steps(self) -> int:
        """The part that the latent MDP is counted on."""
        return self.max_steps // 14

    @property
    def refining_steps(self) -> int:
        """The rest."""
        return self.max_steps - self.provoking_steps - self.fitting_steps
