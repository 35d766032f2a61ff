"""Certifies RL policies, makes latent MDPs of them, and distils them into discrete controllers."""

import importlib
from typing import TYPE_CHECKING, Any

from vae_mdp._support.quiet import load_tensorflow as _load_tensorflow
from vae_mdp.errors import InputError, RunError
from vae_mdp.errors import has_train_extra as _has_train_extra
from vae_mdp.version import __version__

if TYPE_CHECKING:
    from vae_mdp.pac.certificate import Certificate
    from vae_mdp.policies.agent import Agent
    from vae_mdp.policies.files import Teacher
    from vae_mdp.runs.abstracting import abstract
    from vae_mdp.runs.comparison import Comparison, compare
    from vae_mdp.runs.distillation import distill
    from vae_mdp.runs.policies import certify, replay
    from vae_mdp.runs.run import Run, load
    from vae_mdp.runs.tuning.tune import tune
    from vae_mdp.tasks.signals import Signal
    from vae_mdp.tasks.task import Task
    from vae_mdp.vae.model.objectives import Elbo, Optimizer
    from vae_mdp.vae.model.wasserstein import Wasserstein

__all__ = [
    "Agent",
    "Certificate",
    "Comparison",
    "Elbo",
    "InputError",
    "Optimizer",
    "Run",
    "RunError",
    "Signal",
    "Task",
    "Teacher",
    "Wasserstein",
    "__version__",
    "abstract",
    "certify",
    "compare",
    "distill",
    "load",
    "replay",
    "tune",
]
if not _has_train_extra():  # help() and `import *` fetch every name that is listed.
    __all__.remove("Elbo")
    __all__.remove("Optimizer")
    __all__.remove("Wasserstein")

# Imported on first use, so that `vae-mdp --help` waits for neither SciPy nor TensorFlow.
_HOMES = {
    "Agent": "policies.agent",
    "Certificate": "pac.certificate",
    "Comparison": "runs.comparison",
    "Elbo": "vae.model.objectives",
    "Optimizer": "vae.model.objectives",
    "Run": "runs.run",
    "Signal": "tasks.signals",
    "Task": "tasks.task",
    "Teacher": "policies.files",
    "Wasserstein": "vae.model.wasserstein",
    "abstract": "runs.abstracting",
    "certify": "runs.policies",
    "compare": "runs.comparison",
    "distill": "runs.distillation",
    "load": "runs.run",
    "replay": "runs.policies",
    "tune": "runs.tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vae_mdp' has no attribute {name!r}")
    if _HOMES[name].startswith("vae.model."):
        _load_tensorflow(f"vae_mdp.{name}")
    return getattr(importlib.import_module(f"vae_mdp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
