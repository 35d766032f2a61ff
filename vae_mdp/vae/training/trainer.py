"""The training loop: the learner updates on one core while the driver collects on the other."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from vae_mdp._support.seeds import Purpose, episode_seeds, training_seeds
from vae_mdp._support.streams import Stream
from vae_mdp.errors import InputError
from vae_mdp.logic.properties import Property, Statistic
from vae_mdp.policies.policy import Policy
from vae_mdp.sampling.loop import side_by_side
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.config.training import Config
from vae_mdp.vae.controller import Controller, LatentPolicy
from vae_mdp.vae.dynamics import Dynamics
from vae_mdp.vae.model.batch import column_counts
from vae_mdp.vae.replay.experience import Experience, Minibatches
from vae_mdp.vae.training import schedules, selection, validation
from vae_mdp.vae.training.behaviour import MixedBehaviour
from vae_mdp.vae.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from vae_mdp.vae.training.driver import Collector
from vae_mdp.vae.training.failures import Expectations
from vae_mdp.vae.training.freeze import freeze, frozen_networks
from vae_mdp.vae.training.learner import Learner
from vae_mdp.vae.training.packing import measure_units, pack, updates_per_round
from vae_mdp.vae.training.selection import Candidate, Outcomes

_LOOKAHEAD = 300
_VALIDATED_TRANSITIONS = 1024
_LOGGED_MINIBATCHES = 4
_MOST_REFILLED = 100_000
_SECONDS_BETWEEN_CHECKPOINTS = 30
_FAILURE_SHARE = 0.25
_MOST_REPEATS = 10


class Trainer:
    """Starts or resumes the training in `folder`. Close it to stop Reverb and the environments.

    `objective` is the instance whose loss is minimised, or None for the ELBO. `properties` are
    those that the controller should keep. `watch` takes the progress bar's place: it sees the state
    after each round, and may raise KeyboardInterrupt to save and stop.
    """

    state: Checkpoint
    _upcoming: Minibatches
    _saved_at: float

    def __init__(
        self,
        task: Task,
        teacher: Policy,
        config: Config,
        folder: Path,
        objective: Any = None,
        properties: Sequence[Property | Statistic] = (),
        watch: Callable[[Checkpoint], None] | None = None,
    ) -> None:
        assert config.steps is not None, "resolve the config first"
        self._task, self._config, self._signature = task, config, signature_of(task)
        self._steps, self._folder, self._path = config.steps, folder, folder / CHECKPOINT_FILE
        self._learner = Learner(config, self._signature, objective)
        self._teacher, self._watch = teacher, watch
        self._validation_seeds = episode_seeds(
            Purpose.VALIDATION, config.seed, config.validation_episodes
        )
        watched = properties if config.keep_properties else ()
        self._expected = Expectations.of(task, watched, teacher, self._validation_seeds)
        self._has_own_objective = objective is not None
        columns = sum(column_counts(self._signature))
        self._round = updates_per_round(self._signature, config)
        saved = self._load() if self._path.exists() else None
        step = saved.step if saved else 0
        self._behaviour = MixedBehaviour(teacher, config, self._signature.actions.size, step)
        with contextlib.ExitStack() as resources:
            seeds = training_seeds(config.seed, step)
            lookahead = min(self._signature.horizon, _LOOKAHEAD) if config.value_weight else 0
            self._collector = Collector(
                task, self._behaviour, config.environments, seeds, lookahead
            )
            resources.callback(self._collector.close)
            self._experience = Experience(config, columns, self._round)
            resources.callback(self._experience.close)
            self._worker = resources.enter_context(ThreadPoolExecutor(1))
            self._resume(saved) if saved else self._start()
            self.close = resources.pop_all().close

    def train(self) -> tuple[LatentPolicy, Dynamics]:
        """Train to the last step, and return the networks that validated best."""
        state, validations = self.state, self._config.validations
        stops = sorted({math.ceil(self._steps * (k + 1) / validations) for k in range(validations)})
        shown = {"desc": "Training", "mininterval": 1} | ({"disable": True} if self._watch else {})
        with tqdm(total=self._steps, initial=state.step, **shown) as bar:
            try:
                for stop in [stop for stop in stops if stop > state.validated_step]:
                    self.advance(stop, bar)
                    self._validate()
                    self._save()
                    bar.set_postfix_str(f"return {self.state.history[-1]['return']:.1f}", False)
            except KeyboardInterrupt:
                self._save()
                raise
        return self._freeze(self.state.best)

    def advance(self, stop: int, bar: tqdm) -> None:
        """Update until step `stop`. What a round sees does not depend on timing."""
        learnt: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        while (step := self.state.step) < stop:
            batches, count = self._upcoming, min(self._round, stop - step)
            arguments = self.state.weights, batches.rows, batches.importance, step, count
            update = self._worker.submit(self._learner.update, *arguments)
            if learnt:
                self._experience.reprioritize(*learnt)
            self._collect(count * self._config.transitions_per_update)
            self._upcoming = self._sample()
            weights, feedback = update.result()
            # One assignment, so that an interrupt cannot part the weights from their step.
            self.state = dataclasses.replace(self.state, weights=weights, step=step + count)
            learnt = (batches.keys, *feedback)
            bar.update(count)
            if self._watch:
                self._watch(self.state)
            if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save()
        if learnt:
            self._experience.reprioritize(*learnt)

    def _load(self) -> Checkpoint:
        saved, objective = Checkpoint.load(self._path), self._learner.objective
        if list(saved.extra_networks.items()) != list(objective.extra_networks.items()):
            raise InputError(
                f"the objective {objective.name} declares the networks {objective.extra_networks}, "
                f"but the run in {self._folder} began with {saved.extra_networks}"
            )
        saved.check_fits(objective.layout, self._path)
        return saved

    def _start(self) -> None:
        steps = self._collector.collect(self._config.warmup_transitions)
        assert steps is not None
        units = measure_units(self._signature, steps, self._config.standardize)
        weights = self._learner.initial_weights()
        self.state = Checkpoint(
            weights,
            units,
            weights.parameters,
            extra_networks=self._learner.objective.extra_networks,
        )
        self._experience.add(pack(self._task, steps, units))
        self._upcoming = self._sample()
        self._save()

    def _resume(self, saved: Checkpoint) -> None:
        """A checkpoint leaves the buffer out, to stay small, so it is collected afresh."""
        config, self.state, self._saved_at = self._config, saved, time.monotonic()
        since = min(saved.step * config.transitions_per_update, _MOST_REFILLED)
        self._collect(min(config.warmup_transitions + since, config.buffer_size))
        self._upcoming = self._sample()

    def _collect(self, count: int) -> None:
        # The kind of action that did better at the last validation is the one that drives.
        last = self.state.history[-1] if self.state.history else {}
        self._behaviour.controller = self._controller(last.get("affine", self._config.affine))
        self._behaviour.mimic_share = schedules.mimic_share(self._config, self.state.step)
        if steps := self._collector.collect(count):
            self._experience.add(pack(self._task, steps, self.state.units))

    def _sample(self) -> Minibatches:
        return self._experience.sample(schedules.importance_exponent(self._config, self.state.step))

    def _validate(self) -> None:
        config, state = self._config, dataclasses.replace(self.state)
        kinds = (False, True) if config.affine else (False,)
        controllers = [self._controller(affine) for affine in kinds]
        played = [self._expected.play(one, self._validation_seeds) for one in controllers]
        better = selection.favourite([outcomes for outcomes, _ in played])
        controller, (outcomes, episodes) = controllers[better], played[better]
        rows = np.concatenate(self._upcoming.rows)[:_VALIDATED_TRANSITIONS]
        codes = self._learner.sampled_codes(self.state.weights.parameters, rows)
        chances = self._upcoming.probabilities.ravel()[: len(rows)]
        entry = {
            "step": self.state.step,
            **self._learner.evaluate(self.state.weights.parameters, rows),
            **validation.summarize(episodes, controller.policy.action_count),
            "failures": float(outcomes.failures.mean()),
            **({"affine": kinds[better]} if config.affine else {}),
            **self._logged_terms(),
            "histograms": validation.replay_histograms(codes, chances, controller.policy.bits),
        }
        validation.log(self._folder / "logs", entry)
        for affine, ((returns, failures, _), _) in zip(kinds, played, strict=True):
            state.consider(returns, failures, affine)
        if state.step == self._steps:
            entry["selection"] = self._select(state, outcomes.lengths.mean())
        # One assignment, so that an interrupt cannot leave a validation without its choice.
        self.state = dataclasses.replace(state, history=[*state.history, entry])
        if outcomes.failures.any() and config.relabel and state.step < self._steps:
            self._store_lead_ups(controller)

    def _select(self, state: Checkpoint, length: float) -> list[dict[str, Any]]:
        """Choose among the finalists on fresh episodes, and return what those gave."""
        config = self._config

        def play(candidate: Candidate, seeds: Sequence[int]) -> Outcomes:
            if self._watch:
                self._watch(self.state)
            return self._expected.play(Controller(self._freeze(candidate)[0], self._task), seeds)[0]

        seeds = episode_seeds(Purpose.SELECTION, config.seed, config.selection_episodes or 0)
        winner, table = selection.successive_halving(
            state.finalists, play, seeds, config.selection_steps, length
        )
        state.keep(winner or state.best)
        state.recent = []
        return table

    def _store_lead_ups(self, controller: Controller) -> None:
        """Look for failures in fresh episodes, and store what led to them several times over."""
        config, done = self._config, len(self.state.history)
        count, random = config.validation_episodes, Stream.FAILURES.generator(config.seed, done)
        seeds = episode_seeds(Purpose.FAILURE_SEARCH, config.seed, done * count)[-count:]
        batches = side_by_side(self._task, controller.act, seeds)
        found = [self._expected.lead_ups(batch, self._teacher, random) for batch in batches]
        if parts := [pack(self._task, s, self.state.units) for s in found if len(s.rewards)]:
            rows = random.permutation(np.concatenate(parts).repeat(_MOST_REPEATS, axis=0))
            inflow = self._steps * config.transitions_per_update / config.validations
            self._experience.add(rows[: round(_FAILURE_SHARE * min(inflow, config.buffer_size))])

    def _logged_terms(self) -> dict[str, float | None]:
        """What the objective logs, on minibatches that it has not yet learnt from."""
        if not self._has_own_objective:
            return {}
        state, first = self.state, slice(_LOGGED_MINIBATCHES)
        rows, importance = self._upcoming.rows[first], self._upcoming.importance[first]
        return self._learner.logged_terms(state.weights.parameters, rows, importance, state.step)

    def _save(self) -> None:
        self.state.save(self._path)
        self._saved_at = time.monotonic()

    def _controller(self, affine: bool) -> Controller:
        latest = Candidate(self.state.step, affine, self.state.weights.parameters)
        return Controller(self._freeze(latest)[0], self._task)

    def _freeze(self, candidate: Candidate) -> tuple[LatentPolicy, Dynamics]:
        networks = frozen_networks(self._learner.layout, candidate)
        return freeze(networks, self.state.units, self._signature, self._config.greedy)
