"""A shield, as users hold it."""

import contextlib
import functools
import html
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from vae_mdp._support import storage
from vae_mdp.errors import InputError
from vae_mdp.export import shield_files
from vae_mdp.export.files import checked_output
from vae_mdp.pac import junit, summary
from vae_mdp.pac.certificate import Certificate
from vae_mdp.policies.masks import checked_masks, masks_if_any
from vae_mdp.policies.policy import Inputs
from vae_mdp.safety.shield import verdict
from vae_mdp.safety.shield.rule import Masking, checked_actions, checked_truths
from vae_mdp.safety.shield.verdict import StoredShield
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.spaces import Observed
from vae_mdp.tasks.task import Task


class Shield:
    """Replaces a policy's risky actions. It comes from `Run.shield` or `Run.shields`.

    Its certificate holds for the policy that it was made for, and for no other.
    """

    def __init__(self, stored: StoredShield, task: Callable[[], Task] | None = None) -> None:
        assert stored.certificate.signature
        self._stored, self._signature = stored, Signature.from_dict(stored.certificate.signature)
        self._task = task if self.atoms else None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as in a worker, gets the task without the run. Only `wrap` would miss it."""
        task = None
        if self._task:
            with contextlib.suppress(InputError, pickle.PicklingError, TypeError, AttributeError):
                # Labels are often lambdas, which the plain pickle refuses.
                task = functools.partial(cloudpickle.loads, cloudpickle.dumps(self._task()))
        return vars(self) | {"_task": task}

    def __call__(self, observations: Any, proposed_actions: Any, masks: Any = None) -> np.ndarray:
        """Let each action pass, or replace it.

        Args:
            observations: A batch in the observation space's structure, such as [batch, 4].
            proposed_actions: [batch, ...] in the action space's shape.
            masks: Booleans [batch, choices], true where a choice is allowed. Required if the
                environment has action masks, unless they are the observation's "action_mask".
                If it gives one only at times, a row may be None.

        Returns:
            The actions to take: [batch, ...], in the action space's shape and type.

        Raises:
            InputError: A batch has another shape, a NaN or an infinity, or an unknown action. Or
                the masks are missing, or the shield has a memory.
        """
        if self._stored.rule.memory:
            raise InputError(
                "this shield remembers the episode so far, so call shield.step, or use "
                "shield.wrap(env). For a shield that needs neither, pass memory=False to run.shield"
            )
        return self.step(observations, proposed_actions, None, masks=masks)[0]

    def step(
        self,
        observations: Any,
        proposed_actions: Any,
        state: Any,
        atoms: Mapping[str, Any] | None = None,
        masks: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like calling it, for a shield with or without a memory. Call it at every step.

        Args:
            observations: As in calling it.
            proposed_actions: Likewise.
            state: What the step before returned, or None at the start. To start one episode of a
                batch anew, set its row to 0.
            atoms: For each name in `shield.atoms`, booleans [batch]: whether it holds now. An
                event, or a comparison of a signal, is about the step before, and false at first.
            masks: As in calling it.

        Returns:
            The actions to take, and the state for the next step: integers [batch, 2].

        Raises:
            InputError: As in calling it, or an atom is missing, or the state is not this shield's.
        """
        rule, signature = self._stored.rule, self._signature
        rows, space = signature.observations.flatten(observations), signature.actions
        if not np.isfinite(rows).all():
            raise InputError("the shield was given a NaN or infinite observation")
        proposed = checked_actions(space, proposed_actions, len(rows))
        truths = checked_truths(self.atoms, {} if atoms is None else atoms, len(rows))
        allowed, state = self._masks(rows, masks), rule.checked_state(state, len(rows))
        actions, _, state = rule.decide(space, rows, proposed, allowed, state, truths)
        return space.unflatten(actions), state

    @property
    def has_memory(self) -> bool:
        """Whether it follows the formula or the clock, and so must be used by `step` or `wrap`."""
        return self._stored.rule.memory is not None

    @property
    def atoms(self) -> tuple[str, ...]:
        """The labels, events and comparisons that `step` must be told."""
        return self._stored.rule.memory.atoms if self._stored.rule.memory else ()

    @property
    def certificate(self) -> Certificate:
        """The shielded policy's certificate, with the unshielded one as its baseline."""
        return self._stored.certificate

    @property
    def passed(self) -> bool:
        """Whether the requirement is certified, and the measured return is within the floor."""
        return verdict.passed(self._stored)

    def junit(self, path: str | Path) -> Path:
        """Write a JUnit XML file as `Certificate.junit` does, with a case for the return's floor.

        Args:
            path: The file.

        Returns:
            The path written.

        Raises:
            InputError: It cannot be written, or holds something else than a JUnit file.
        """
        certificate, cases = self.certificate, junit.cases_of(self.certificate)
        if not certificate.void and (gain := certificate.return_.difference):
            allowed = self._stored.record["max_return_loss"]
            figures = (
                f"The measured mean return is {gain.baseline + gain.estimate:.4g}, and without the "
                f"shield {gain.baseline:.4g}. It may lose a share of {allowed:g}."
            )
            outcome = "holds" if verdict.keeps_return(self._stored) else "fails"
            cases.append(junit.Case("max_return_loss", outcome, figures))
        return junit.write(path, [(junit.suite_name(certificate), cases)])

    def to_dict(self) -> dict[str, Any]:
        """How the shield was chosen, as plain data.

        Returns:
            "property", "passed", "overridden" (the share of steps), "max_return_loss", and from
            validation episodes "floor", "candidates" and the index of the "chosen" one.
        """
        return {**storage.as_json(self._stored.record), "passed": self.passed}

    def export(self, output: str | Path, format: str | None = None) -> list[Path]:
        """Write the shield as a file that takes the same decisions.

        Args:
            output: The file.
            format: c or onnx. Default: the suffix of `output`.

        Returns:
            The paths written.

        Raises:
            InputError: There is no such format, or the output cannot be such a file.
        """
        path, chosen = checked_output(output, format, shield_files.WRITERS)
        storage.write_bytes(path, shield_files.WRITERS[chosen](self._stored.rule, self._signature))
        return [path]

    def wrap(self, env: Any) -> Any:
        """Put a Gymnasium environment behind the shield.

        Args:
            env: One environment with the task's spaces.

        Returns:
            A wrapper whose `info` has "shield_overrode", and the "shield_action" that was taken.
            It clips actions if the task had `clip_actions`.

        Raises:
            InputError: It is no Gymnasium environment, or has other spaces. Or the shield has
                `atoms`, and its run was loaded without the task that defines them.
        """
        from vae_mdp.safety.shield.wrapper import ShieldedEnv

        if self.atoms and not self._task:
            raise InputError(
                "this copy of a shield has no task, which its run lacked or could not pickle: "
                "wrap with vae_mdp.load(run_dir, task).shields[-1]"
            )
        task, clips = self._task() if self._task else None, self.certificate.clip_actions
        return ShieldedEnv(env, self._stored.rule, self._signature, task, clips)

    def _masks(self, rows: np.ndarray, given: Any) -> np.ndarray | None:
        signature = self._signature
        if given is not None:
            if len(given) != len(rows):
                raise InputError(
                    f"masks must be a batch, with one mask for each of {len(rows)} rows"
                )
            may_lack = self._stored.rule.masked != Masking.ALWAYS
            return checked_masks(list(given), signature.actions, may_lack)
        if not self._stored.rule.masked:
            return None
        seen = Inputs(Observed(signature.observations, rows), (), np.ndarray)
        if (found := masks_if_any(seen, signature.actions)) is None:
            raise InputError(
                "this shield's environment has action masks, and it must keep to them: pass "
                "masks=, or use shield.wrap(env)"
            )
        return found

    def __repr__(self) -> str:
        return "\n".join(verdict.gist(self._stored))

    def _repr_html_(self) -> str:
        said = "".join(f"<p><b>{html.escape(line)}</b></p>" for line in verdict.gist(self._stored))
        return said + summary.as_html(self.certificate, with_headline=False)
