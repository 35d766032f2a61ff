"""The settings of `abstract`."""

from dataclasses import dataclass, replace

from vae_mdp.errors import InputError
from vae_mdp.latent.codes import CodeLayout
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config.fields import setting, validate
from vae_mdp.vae.config.training import Config, resolve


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

    encoder: str = setting(
        "risk",
        "What the free bits of a latent state are: the levels of each requirement's risk, or the "
        "bits of a VAE-MDP that decodes those too, which needs the train extra.",
        ("risk", "vae"),
    )
    vae_bits: int = setting(8, "How many bits that VAE-MDP learns.", "[1, 24]")
    vae_updates: int = setting(4000, "How many gradient updates it trains for.", "[1, 1e9]")

    def __post_init__(self) -> None:
        validate(self)
        for name in ("vae_bits", "vae_updates"):
            if self.encoder != "vae" and getattr(self, name) != getattr(type(self), name):
                raise InputError(f'{name} applies only with encoder="vae"')

    def training(self, signature: Signature) -> Config:
        """The resolved settings of the VAE-MDP. Raises InputError if it cannot take the task."""
        if cause := signature.actions.beyond_networks:
            raise InputError(f'encoder="vae" cannot take this task: {cause}. The default can')
        bits = CodeLayout(len(signature.label_names), self.vae_bits).bits
        # No controller is made, so the observation counts for more than the action and the return.
        weighted = Config(state_weight=1.0, action_weight=0.1, value_weight=0.1)
        config = replace(weighted, seed=self.seed, steps=self.vae_updates, latent_bits=bits)
        return resolve(config, signature)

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
