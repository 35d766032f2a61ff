"""What each file of a run holds. Each is replaced atomically, and none holds a path."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vae_mdp._support import layouts, storage
from vae_mdp._support.migration import Kind
from vae_mdp.errors import InputError
from vae_mdp.latent.abstraction import Coding
from vae_mdp.latent.exploration.explored import Explored
from vae_mdp.latent.models import NOT_EXPLORED, LatentModels
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.latent.risk import View
from vae_mdp.latent.risk_coding import RiskCoding
from vae_mdp.latent.samples import Samples
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.claims import Player
from vae_mdp.runs import consistency
from vae_mdp.runs.monitoring import MonitorStore
from vae_mdp.runs.recording import Recording
from vae_mdp.runs.store import CERTIFICATE_FILES, LATEST, REPORT, Store
from vae_mdp.safety.monitor import StoredMonitor
from vae_mdp.safety.shield.rule import Rule
from vae_mdp.safety.shield.verdict import StoredShield, sentences
from vae_mdp.tasks.signature import Signature
from vae_mdp.vae.config import fields
from vae_mdp.vae.config.abstraction import AbstractionConfig
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.controller import LatentPolicy
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE

DESCRIPTION, CONTROLLER, TRAINING = "run.json", "controller.npz", "training.json"
LATENT, REFINED, EXPLORED = "latent.npz", "refined.npz", "explored.npz"
CODING = "coding.npz"  # A run of `abstract` has it in place of the controller and its training.
VISITED = "visited.npz"  # A run with `controller_only` has it in place of the latent models.
_STAGE_FILES = (CHECKPOINT_FILE, CONTROLLER, CODING, LATENT, TRAINING, REFINED, EXPLORED)
_NO_MODEL = (
    "this run has a controller and no latent model. To add one, repeat the command that made the "
    "run without controller_only: nothing is trained again"
)
_REDO = "To make it again, delete it and repeat the command that made the run"


class RunFolder(Store):
    """The store of a run. It reads each of the run's own files at most once until it is written.

    Attributes:
        shield_store: One store for all its shields, so that every attempt is counted. Shield n
            belongs to its certificate n. The run's lock covers it.
        monitor_store: The same for its monitors.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.shield_store = Store(self.path / "shields")
        self.monitor_store = MonitorStore(self.path / "monitors")

    @property
    def started(self) -> bool:
        """Whether the folder holds a run with something to lose. Refuses other people's files."""
        present = [name for name in (*_STAGE_FILES, *CERTIFICATE_FILES, REPORT) if self.has(name)]
        if present and not self.has(DESCRIPTION):
            raise InputError(
                f"{self.path} already holds a {present[0]} that is not from a run, since there is "
                f"no {DESCRIPTION}. Choose another folder."
            )
        return bool(present)

    @property
    def trained(self) -> bool:
        """Whether the latent states and their counted model are there."""
        return self.has(DESCRIPTION) and self.has(*self.model_files)

    @property
    def is_controller_only(self) -> bool:
        """Whether the run has its controller, and was asked to do without latent models."""
        return self.has(CONTROLLER, VISITED) and not self.trained

    @property
    def is_distilled(self) -> bool:
        """Whether the run is about a controller, and not about a user's own policy."""
        return "policy" not in self.description

    @property
    def model_files(self) -> tuple[str, ...]:
        """The files of the stages before refinement. The first gives the codes."""
        return (CONTROLLER, LATENT, TRAINING) if self.is_distilled else (CODING, LATENT)

    @property
    def finished(self) -> bool:
        """Whether `distill` or `abstract` has nothing left to do."""
        return self.trained and self.has(LATEST, REPORT)

    @property
    def finished_without_model(self) -> bool:
        """Whether `distill` has nothing left to do under `controller_only`."""
        return self.is_controller_only and self.has(LATEST, REPORT)

    def check_has_model(self) -> None:
        """Refuse what needs a latent model, if the run does without."""
        if self.is_controller_only:
            raise InputError(_NO_MODEL)

    def check_nothing_lost(self) -> None:
        """Refuse a run that lacks a stage's file, although it has that of a later stage."""
        stages = *((CONTROLLER,) if self.has(VISITED) else self.model_files), REFINED, LATEST
        for name, later in itertools.combinations(stages, 2):
            if name != REFINED and self.has(later) and not self.has(name):
                raise storage.DamagedFileError(self.path / name, f"it is missing. {_REDO}")

    def save_description(self, description: dict[str, Any]) -> None:
        """Write run.json."""
        storage.write_json(self.path / DESCRIPTION, description)
        self.forget()

    def save_controller(self, policy: LatentPolicy) -> None:
        """Write the frozen controller. What was fitted to an earlier one is dropped."""
        for name in (VISITED, TRAINING, REFINED, EXPLORED):
            (self.path / name).unlink(missing_ok=True)
        self._save(CONTROLLER, policy.to_arrays())

    def save_fit(self, models: LatentModels, samples: Samples, figures: dict[str, Any]) -> None:
        """Write the counted and the network's MDP, with their held-out figures."""
        (self.path / REPORT).unlink(missing_ok=True)  # With it, the run would look finished.
        self.save_models(models, samples)
        storage.write_json(self.path / TRAINING, figures)  # It marks the stage done.
        (self.path / VISITED).unlink(missing_ok=True)

    def save_visited(self, rows: np.ndarray, codes: np.ndarray) -> None:
        """Write some observations with their codes, in place of the latent models."""
        self._save(VISITED, {"observations": rows, "codes": codes})

    def save_coding(self, coding: RiskCoding, risks: list[dict[str, Any]]) -> None:
        """Write the coding, with how each risk was learnt. What an earlier one gave is dropped."""
        for name in (LATENT, REFINED, EXPLORED):
            (self.path / name).unlink(missing_ok=True)
        storage.write_arrays(self.path / CODING, {"risks": risks}, coding.to_arrays())
        self.forget()

    def save_models(self, models: LatentModels, samples: Samples) -> None:
        """Write the models over the codes, with some held-out steps."""
        self._save(LATENT, models.to_arrays() | storage.prefixed("samples", samples._asdict()))

    def save_recording(self, recording: Recording, number: int = 0) -> None:
        """Write the episodes that tell the run's policy, or the task of certificate `number`."""
        storage.write_arrays(self._recording_file(number), *recording.to_stored())

    def save_refined(self, refined: Refined) -> None:
        """Write the refined model, in place of any earlier one."""
        self._save(REFINED, refined.to_arrays())

    def save_explored(self, explored: Explored) -> None:
        """Write the explored model, in place of any earlier one."""
        self._save(EXPLORED, explored.to_arrays())

    def save_rule(self, rule: Rule) -> str | None:
        """Write the next shield's rule, before it is certified. Returns the file's hash."""
        path = self._shield_file(self.shield_store.next_number(), "rule")
        storage.write_arrays(path, {}, rule.to_arrays())
        return storage.sha256(path)

    def save_shield(self, shield: StoredShield) -> StoredShield:
        """Store the rest. The certificate comes last, since it marks the shield as finished."""
        steps = {"rows": shield.rows, "overridden": shield.overridden}
        path = self._shield_file(shield.certificate.number, "record")
        storage.write_arrays(path, {"record": shield.record}, steps)
        return self.shield(self.shield_store.add(shield.certificate).number)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """The content of run.json."""
        if not self.has(DESCRIPTION):
            raise InputError(f"{self.path} is not a run folder: it has no {DESCRIPTION}")
        with storage.reading(self.path / DESCRIPTION, "run") as (content, _):
            is_distilled = "policy" not in content
            layouts.check_data(content, layouts.RUN if is_distilled else layouts.ABSTRACT_RUN)
            kind = Config if is_distilled else AbstractionConfig
            kind(**{f.name: content["config"][f.name] for f in dataclasses.fields(kind)})
            view = View.of(Signature.from_dict(content["signature"]))
            consistency.check_signature(view.model_signature)
            return content

    @functools.cached_property
    def config(self) -> Config:
        """The settings that a distilled run was started with."""
        return fields.build(Config, self.description["config"])

    @functools.cached_property
    def settings(self) -> AbstractionConfig:
        """The settings that a run of `abstract` was started with."""
        return fields.build(AbstractionConfig, self.description["config"])

    @property
    def seed(self) -> int:
        """The run's, which fixes every episode but those of certificates."""
        return self.description["config"]["seed"]

    @property
    def fitting_episodes(self) -> int:
        """The setting that the run's other budgets follow."""
        return self.description["config"]["fitting_episodes"]

    @property
    def player(self) -> Player:
        """The policy that a run of `abstract` is about."""
        stored = self.description["policy"]
        return Player(stored["description"], stored["sha256"])

    @property
    def has_recording(self) -> bool:
        """Whether episodes tell the policy of `abstract`, or a teacher that has no hash."""
        return self._recording_file(0).exists()

    def recording(self, number: int = 0) -> Recording:
        """The episodes that tell the run's policy, or the task of certificate `number`."""
        with storage.reading(self._recording_file(number), "recording") as stored:
            return Recording.from_stored(*stored)

    @functools.cached_property
    def model_signature(self) -> Signature:
        """That of the latent models, where signals may stand in for the observation."""
        return View.of(self.signature).model_signature

    @functools.cached_property
    def coding(self) -> Coding:
        """What gives the latent states and the latent actions."""
        if self.is_distilled:
            return self.policy
        with self._reading(CODING, "coding", {"networks": "index"}, _REDO) as arrays:
            return RiskCoding.from_arrays(arrays, self.signature)

    @functools.cached_property
    def risk_records(self) -> list[dict[str, Any]]:
        """For each requirement that `abstract` got, how its risk was learnt, and its "bits"."""
        with storage.reading(self.path / CODING, "coding", _REDO) as (header, _):
            layouts.check_data(header, layouts.CODING_HEADER)
            return header["risks"]

    @functools.cached_property
    def signature(self) -> Signature:
        """The signature of the task that the run was trained on."""
        return Signature.from_dict(self.description["signature"])

    @functools.cached_property
    def training(self) -> dict[str, Any]:
        """The content of training.json."""
        with storage.reading(self.path / TRAINING, "training", _REDO) as (content, _):
            layouts.check_data(content, layouts.TRAINING)
            consistency.check_training(content)
            return content

    @functools.cached_property
    def policy(self) -> LatentPolicy:
        """The controller's networks. A run of `abstract` has none, which is an InputError."""
        if not self.is_distilled:
            raise InputError(
                f"this run has no controller: it is about your own policy "
                f"({self.player.description}), and nothing was distilled. vae_mdp.distill makes one"
            )
        with self._reading(CONTROLLER, "networks", {"greedy": "boolean"}, _REDO) as arrays:
            policy = LatentPolicy.from_arrays(arrays, self.signature)
            consistency.check_policy(policy)
            return policy

    @functools.cached_property
    def abstraction(self) -> LatentModels:
        """The run's latent models. A damaged refined or explored one is left out."""
        models = self._fitted[0]
        refined = self.optional(lambda: self.refined) if self.has(REFINED) else None
        explored = self.optional(lambda: self.explored.mdp) if self.has(EXPLORED) else None
        files = {"refined": str(self.path / REFINED), "explored": str(self.path / EXPLORED)}
        why = {name: text for name in files for text in self.left_out if files[name] in text}
        return dataclasses.replace(models, refined=refined, explored=explored, unreadable=why)

    @functools.cached_property
    def refined(self) -> Refined:
        """The refined model with its map and its figures."""
        with self._reading(REFINED, "refined", layouts.REFINED, "Refine again") as arrays:
            refined = Refined.from_arrays(arrays, self.model_signature)
            cells = refined.state_map
            features = 1 + cells.layout.free_bits + self._sizes["columns"] + len(cells.memory)
            consistency.check_forest(cells.forest, len(cells.roots), features)
            layouts.check_data(refined.figures, layouts.REFINED_FIGURES)
            consistency.check_mdp(refined.mdp)
            return refined

    @functools.cached_property
    def explored(self) -> Explored:
        """The explored model with its cells and counts, for what cannot do without it."""
        if not self.has(EXPLORED):
            raise InputError(NOT_EXPLORED)
        with self._reading(EXPLORED, "explored", layouts.EXPLORED, "Explore again") as arrays:
            explored = Explored.from_arrays(arrays, self.model_signature)
            codes, forest = explored.cell_map.codes, explored.cell_map.forest
            consistency.check_forest(forest, len(codes), self._sizes["columns"])
            consistency.check_mdp(explored.mdp)
            return explored

    @property
    def samples(self) -> Samples:
        """Some held-out steps."""
        return self._fitted[1]

    @functools.cached_property
    def visited(self) -> tuple[np.ndarray, np.ndarray]:
        """Some held-out observation rows, and their codes."""
        if self.is_controller_only:
            with self._reading(VISITED, "visited", layouts.VISITED, _REDO) as arrays:
                return arrays["observations"], arrays["codes"]
        samples = self.samples
        rows = np.concatenate([samples.observations, samples.final_observations])
        return rows, np.concatenate([samples.codes, samples.final_codes])

    @functools.cached_property
    def labels_cast(self) -> bool:
        """Whether the labels of `visited` saw observations that were cast to the space's type."""
        if self.is_controller_only:
            return False
        return storage.read_arrays(self.path / LATENT, "latent")[0].get("labels_cast", False)

    @functools.cached_property
    def coding_sha256(self) -> str | None:
        """The hash of the file that gives the codes, which in a distilled run is the controller."""
        return storage.sha256(self.path / self.model_files[0])

    @functools.cached_property
    def model_sha256(self) -> dict[str, str | None]:
        """For each latent model, the hash of the file that holds it."""
        files = {"count": LATENT, "network": LATENT, "refined": REFINED}
        names = () if self.is_controller_only else self.abstraction.mdps
        return {name: storage.sha256(self.path / files[name]) for name in names}

    def certificate(self) -> Certificate | None:
        """The latest certificate, less its claims about models that have been replaced since.

        It is None if it is about another policy, such as an earlier controller.
        """
        found = self.latest()
        if not (found and found.policy and self._is_the_runs(found.policy)):
            return None
        hashes = (found.model_sha256 or {}).items()
        found = found.without_models(
            {name for name, sha in hashes if sha != self.model_sha256.get(name)}
        )
        if not found.support_graph:
            return found
        return dataclasses.replace(found, _graph=self.abstraction.count)

    def shield(self, number: int) -> StoredShield:
        """The finished shield with this number."""
        certificate, path = self.shield_store.numbered(number), self._shield_file(number, "rule")
        if not certificate.policy or storage.sha256(path) != certificate.policy.sha256:
            raise storage.DamagedFileError(path, "it is not the shield that was certified")
        with storage.reading(path, "rule") as (_, arrays):
            rule = Rule.from_arrays(arrays)
        with storage.reading(self._shield_file(number, "record"), "record") as (header, steps):
            layouts.check_data(header, {"record": layouts.SHIELD_RECORD})
            layouts.check_arrays(
                steps, layouts.SHIELD_STEPS, columns=self.signature.observations.size
            )
            shield = StoredShield(rule, certificate, header["record"], **steps)
            sentences(shield)  # The record must also fit its certificate.
            return shield

    def shields(self) -> list[StoredShield]:
        """Every finished shield that can be read, oldest first."""
        found = (self.optional(self.shield, number) for number in self.shield_store.numbers())
        return [shield for shield in found if shield]

    def monitors(self) -> list[StoredMonitor]:
        """Every finished monitor that can be read, oldest first."""
        store = self.monitor_store
        found = (self.optional(store.monitor, number) for number in store.numbers())
        return [monitor for monitor in found if monitor]

    @functools.cached_property
    def _fitted(self) -> tuple[LatentModels, Samples]:
        self.check_has_model()
        layout = layouts.LATENT if self.is_distilled else layouts.COUNTED
        with self._reading(LATENT, "latent", layout, _REDO) as arrays:
            models = LatentModels.from_arrays(arrays, self.model_signature)
            for mdp in models.mdps.values():
                consistency.check_mdp(mdp)
            return models, Samples(**storage.under("samples", arrays))

    @property
    def _sizes(self) -> dict[str, int]:
        """The sizes in `layouts` that the task decides."""
        signature = self.model_signature
        return {"columns": signature.observations.size, "action": signature.actions.size}

    def _is_the_runs(self, certified: Player) -> bool:
        if self.is_distilled:
            return certified.sha256 == self.coding_sha256
        return dataclasses.replace(certified, out_of_bounds=None) == self.player

    def _recording_file(self, number: int) -> Path:
        return self.path / "recordings" / f"{number:04}.npz"

    def _shield_file(self, number: int, part: str) -> Path:
        return self.shield_store.path / f"{number:04}.{part}.npz"

    @contextlib.contextmanager
    def _reading(
        self, name: str, kind: Kind, layout: dict[str, str], remedy: str
    ) -> Iterator[storage.Arrays]:
        sizes = self._sizes
        with storage.reading(self.path / name, kind, remedy) as (_, arrays):
            layouts.check_arrays(arrays, layout, **sizes)
            yield arrays

    def _save(self, name: str, arrays: storage.Arrays) -> None:
        storage.write_arrays(self.path / name, {}, arrays)
        self.forget()

    def forget(self) -> None:
        """Read the files anew from now on: this process or another may have changed them."""
        for name, member in vars(RunFolder).items():
            if isinstance(member, functools.cached_property):
                vars(self).pop(name, None)
        self.left_out.clear()
