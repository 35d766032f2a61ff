"""The latent model for model checkers, and the controller for use outside this library."""

from vae_mdp.export.files import write

__all__ = ["write"]
