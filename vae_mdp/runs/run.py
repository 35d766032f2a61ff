"""A trained run, and all that can be done with it."""

import dataclasses
import functools
import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vae_mdp._support import storage
from vae_mdp._support.quiet import importing_gym, load_tensorflow
from vae_mdp._support.validation import checked, checked_path
from vae_mdp.errors import InputError
from vae_mdp.export import files
from vae_mdp.export.companions import state_map
from vae_mdp.latent.checking import answers
from vae_mdp.latent.exploration.optimal_policy import OptimalPolicy
from vae_mdp.latent.refinement.tracker import EpisodeTracker
from vae_mdp.logic.parser import Texts, parse_all, parse_questions
from vae_mdp.logic.properties import path_properties
from vae_mdp.pac import guarantees
from vae_mdp.pac.certificate import Certificate
from vae_mdp.pac.examples import actions_of, example_of
from vae_mdp.pac.plan import DEFAULT_DELTA, Plan
from vae_mdp.policies.policy import Policy
from vae_mdp.report.risk import predicted_along
from vae_mdp.runs import exploring, replaying, reporting, searching, shielding, stages
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.live import Live
from vae_mdp.runs.monitor import Monitor
from vae_mdp.runs.monitoring import goal_of
from vae_mdp.runs.policies import policy_for
from vae_mdp.runs.remarks import about_bits, remarks_on
from vae_mdp.runs.search import Search
from vae_mdp.runs.shield import Shield
from vae_mdp.runs.store import REPORT
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.workers import Workers, checked_workers
from vae_mdp.tasks.lookup import find_task, running_files_once
from vae_mdp.tasks.registry import default_library
from vae_mdp.tasks.signature import Signature
from vae_mdp.tasks.task import Task, signature_of
from vae_mdp.vae.controller import Controller

if TYPE_CHECKING:
    from vae_mdp.vae.model.trained import TrainedVae


@running_files_once()
def load(run_dir: str | Path, task: Task | str | None = None, policy: Any = None) -> "Run":
    """Open a run. It runs no code from the folder, and does not import TensorFlow.

    Args:
        run_dir: The folder that `distill` or `abstract` wrote.
        task: The run's task. Labels are code, so whatever acts or plays episodes needs it, unless
            it is built in. Its ranges, events, signals and properties replace the stored ones.
        policy: For a run of `abstract`, its policy. Whatever plays episodes needs it, unless it is
            a shipped one. It is held against the stored hash, and against some stored episodes.

    Returns:
        The run.

    Raises:
        InputError: The folder holds no such run, or the task or the policy is not the run's.

    Examples:
        >>> run = load("runs/demo")
        >>> run.certificate.passed
        True
    """
    folder = RunFolder(run_dir)
    if folder.description and not (folder.trained or folder.is_controller_only):
        folder.check_nothing_lost()
        work = "training" if folder.is_distilled else "abstract"
        raise InputError(f"{work} in {folder.path} has not finished: repeat its command to resume")
    if policy is not None and folder.is_distilled:
        raise InputError(f"{folder.path} is about its own controller, so load takes no policy")
    run = Run(folder, None if task is None else find_task(task), policy)
    # What does not match is refused now, not at first use.
    if policy is not None:
        run._playing()
    elif task is not None:
        _ = run._live.task
    return run


class Run:
    """A policy's latent models and certificates, from `distill`, `abstract` or `load`.

    The run's policy is the controller that `distill` made, or the one that `abstract` was given.

    Wherever a method takes `properties`, they are texts in PRISM's syntax, or a pathlib.Path to a
    file of them. The default is the task's.
    """

    def __init__(self, folder: RunFolder, task: Task | None, policy: Any = None) -> None:
        self._folder, self._task, self._live = folder, task, Live(folder, task, policy)
        self._applies: dict[int, bool] = {}  # By a certificate's number: it is about this task.

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.path

    @property
    def controller(self) -> Controller:
        """The distilled policy: a function from a batch of observations to a batch of actions.

        Raises:
            InputError: The run is from `abstract`, or its task is missing.
        """
        return self._live.controller

    @functools.cached_property
    def model(self) -> "TrainedVae":
        """The trained VAE as a TensorFlow module, in the environment's units.

        Raises:
            InputError: The run is from `abstract`, or lacks checkpoint.npz or the `train` extra.
        """
        if not self._folder.is_distilled:
            raise InputError("this run has no VAE model: it is about your own policy")
        load_tensorflow("run.model")
        from vae_mdp.vae.training.reopening import open_vae

        folder, config = self._folder, self._folder.description["config"]
        return open_vae(
            folder.path, config, folder.signature, folder.visited, lambda: self.controller.task
        )

    @property
    def certificate(self) -> Certificate | None:
        """The policy's latest certificate, or None if it has none for this task.

        If the run was loaded with a task, the first use plays some of the certificate's episodes
        again. Another environment, or another definition of a label, event or signal, shows there.
        """
        found = self._folder.certificate()
        if found and found.number not in self._applies:
            self._applies[found.number] = self._live.is_subject_of(found)
        return found if found and self._applies[found.number] else None

    def certify(
        self,
        properties: Texts | None = None,
        episodes: int | None = None,
        delta: float = DEFAULT_DELTA,
        *,
        epsilon: float | None = None,
        workers: Workers = None,
        baseline: Any = None,
        until_decided: bool = False,
        max_drop: float | None = None,
        plain_loop: bool = False,
    ) -> Certificate:
        """Certify the run's policy and its latent models on fresh episodes.

        Args:
            properties: What to certify.
            episodes: 1,000 unless it, or epsilon, is given.
            delta: The chance that any claim of this certificate is wrong.
            epsilon: Play enough episodes for each property's interval to have this half-width.
            workers: A number of processes, or an Executor. The certificate does not depend on it.
            baseline: A policy, such as the teacher, to compare with on the same seeds.
            until_decided: As in `vae_mdp.certify`. The models' errors are then not bounded.
            max_drop: As in `vae_mdp.certify`.
            plain_loop: As in `vae_mdp.certify`.

        Returns:
            The new certificate, which is stored beside the earlier ones.

        Raises:
            InputError: An argument cannot be used, or an episode breaks the task's declarations.
            RunError: The environment or a worker process gave up.

        Examples:
            >>> run.certify('P>=0.9 [G<=10 "safe_position"]', episodes=100).passed
            True
        """
        (task, policy), workers = self._playing(), checked_workers(workers, plain_loop)
        parsed = parse_all(self._texts(properties), signature_of(task))
        plan = Plan.of(
            parsed, episodes, epsilon, delta, until_decided, max_drop, baseline is not None
        )
        other = None if baseline is None else policy_for(baseline, task)
        with reporting.following(self._folder):
            return self._certified(policy, plan, other, workers, plain_loop)

    def refine(
        self,
        properties: Texts | None = None,
        *,
        max_states: int | None = None,
        episodes: int | None = None,
        workers: Workers = None,
    ) -> dict[str, Any]:
        """Make the refined model anew: for an older run, for new events, or with fewer states.

        The policy stays as it is. Certify again to bound the new model's error.
        After an interruption, the same call goes on where it was.

        Args:
            properties: They join the formulas that the model's error is measured on.
            max_states: The most states. Default: 100,000.
            episodes: The most episodes to play. Default: nine times the run's `fitting_episodes`.
            workers: A number of processes, or an Executor.

        Returns:
            Its figures on held-out episodes, among them "error", "value_error" and "states".
            "left_out" lists the properties that are nested or about signals, which cannot join.

        Raises:
            InputError: An argument cannot be used, or `max_states` is too small for the labels.
            RunError: The environment or a worker process gave up.
        """
        folder, (task, policy), workers = self._folder, self._playing(), checked_workers(workers)
        parsed = parse_all(self._texts(properties), signature_of(task))
        budget = None if episodes is None else checked("episodes", episodes, int, "[8, 1e6]")
        folder.check_has_model()
        with reporting.following(folder):
            stages.refine(folder, task, policy, parsed, workers, max_states, budget)
        return storage.as_json(folder.abstraction.needing_refined.figures)

    def explore(self, episodes: int = 20_000, *, workers: Workers = None) -> dict[str, Any]:
        """Try the other latent actions, and count model="explored", which answers Pmax and Pmin.

        After an interruption, the same call goes on where it was.

        Args:
            episodes: The most to play. It also stops at three million steps.
            workers: A number of processes, or an Executor.

        Returns:
            Its "states", "episodes", "choices", "thin_choices" and "untried_choices".

        Raises:
            InputError: An argument cannot be used, or the run's task is missing.
            RunError: The environment or a worker process gave up.
        """
        budget, workers = checked("episodes", episodes, int, "[12, 1e6]"), checked_workers(workers)
        self._folder.check_has_model()
        with self._folder.locked():
            exploring.explore(self._folder, *self._playing(), budget, workers)
        return self._folder.explored.figures

    def optimal_policy(self, property: str, *, workers: Workers = None) -> OptimalPolicy:
        """Plan on the explored model. Certifying the result bounds the real optimum on one side.

        The model proposes up to 15 policies, and at most 512 episodes of each choose between them.

        Args:
            property: One Pmax or Pmin of a plain F, G or U, or one Rmax or Rmin.
            workers: A number of processes, or an Executor.

        Returns:
            A function from a batch of observations to a batch of actions. It has no clock.

        Raises:
            InputError: The property is of another kind, or the run has no explored model.
            RunError: The environment or a worker process gave up.
        """
        workers = checked_workers(workers)
        questions = parse_questions(property, self._vocabulary())
        if len(questions) != 1:
            raise InputError(f"an optimal policy is for one property, not {len(questions)}")
        return exploring.best_policy(self._folder, *self._playing(), questions[0], workers)

    def search(
        self, property: str, episodes: int = 10_000, *, policy: Any = None, workers: Workers = None
    ) -> Search:
        """Look for failures that are too rare to sample, estimate their rate, and store them.

        It is adaptive multilevel splitting on the requirement's risk. Where all randomness is in
        the start, it ranks many starts and plays the worst. Neither the policy nor the environment
        is changed. After an interruption, the same call goes on where it was.

        Args:
            property: The requirement, such as 'P>=0.99 [G !"fell"]'. A failure violates its
                formula, or under P<= satisfies it. The threshold does not matter.
            episodes: The most to play, at least 300. Any that provoke a new risk count too.
            policy: As in `shield`.
            workers: A number of processes, or an Executor.

        Returns:
            The failures and the estimate, which is no guarantee. Finding nothing proves nothing.

        Raises:
            InputError: An argument cannot be used, or the seed does not fix the episode.
            RunError: The environment or a worker process gave up.

        Examples:
            >>> run.search('P>=0.99 [G<=3 "safe_position"]', episodes=300).failures
            []
        """
        folder, workers = self._folder, checked_workers(workers)
        request = searching.SearchRequest.of(*self._playing(policy), property, episodes)
        is_own = policy is None or not folder.is_distilled or policy is self.controller

        def describe(episode: Episodes) -> dict[str, Any]:
            return self._example(episode) if is_own else example_of(episode, None)

        with reporting.following(folder):
            found = searching.make_search(folder, request, folder.seed, workers, describe, is_own)
        return Search(found)

    @property
    def searches(self) -> list[Search]:
        """The stored searches, oldest first. They need neither the task nor the policy.

        Raises:
            InputError: The last one is damaged. An earlier one is left out, with a warning.
        """
        if numbers := searching.search_numbers(self._folder):
            # Or `searches[-1]` would be another search.
            searching.stored_search(self._folder, numbers[-1])
        return [Search(stored) for stored in searching.stored_searches(self._folder)]

    def shield(
        self,
        property: str,
        policy: Any = None,
        *,
        max_return_loss: float = 0.1,
        memory: bool = True,
        exploring_episodes: int = 6000,
        episodes: int | None = None,
        delta: float = DEFAULT_DELTA,
        workers: Workers = None,
    ) -> Shield:
        """Make a shield that replaces a policy's risky actions, certify it, and store it.

        After an interruption, the same call goes on where it was.

        Args:
            property: The requirement, such as 'P>=0.99 [G !"fell"]'.
            policy: Whatever `distill` takes as a teacher. Default: the run's own, which is the
                only one that a run of `abstract` takes.
            max_return_loss: The share of the mean return's size that the shield may cost.
            memory: Let it follow the formula's automaton and the clock, if that does notably
                better. Such a shield is used through `Shield.step` or `Shield.wrap`.
            exploring_episodes: The most for each search to explore with. Choosing among its
                candidates plays up to twice as many more.
            episodes: How many fresh ones to certify on. Default: 2,000, or more if the threshold
                needs it, such as 3,000 for 0.99. Long episodes are fewer: 1,000 for 0.99.
            delta: The chance that any claim of its certificate is wrong.
            workers: A number of processes, or an Executor.

        Returns:
            The best shield found. If it does not meet the requirement, its `passed` is False.

        Raises:
            InputError: An argument cannot be used, or the task's episodes are not independent.
            RunError: The environment or a worker process gave up.
        """
        folder, workers = self._folder, checked_workers(workers)
        budgets = max_return_loss, exploring_episodes, episodes, delta, memory
        task, guarded = self._playing(policy)
        request = shielding.ShieldRequest.of(task, guarded, property, *budgets)
        with reporting.following(folder):
            return Shield(shielding.make_shield(folder, request, workers), lambda: self._live.task)

    @property
    def shields(self) -> list[Shield]:
        """The stored shields, oldest first. They need neither the task nor the policy.

        Each one's certificate is about the task that it was made on, which may be another.

        Raises:
            InputError: The last one is damaged. An earlier one is left out, with a warning.
        """
        if numbers := self._folder.shield_store.numbers():
            self._folder.shield(numbers[-1])  # Or `shields[-1]` would be another shield.
        return [Shield(stored, lambda: self._live.task) for stored in self._folder.shields()]

    def monitor(
        self,
        property: str,
        lead: int = 15,
        false_alarms: float = 0.05,
        *,
        policy: Any = None,
        training_episodes: int | None = None,
        episodes: int | None = None,
        delta: float = DEFAULT_DELTA,
        workers: Workers = None,
    ) -> Monitor:
        """Make a monitor that warns before a failure, certify its two rates, and store it.

        After an interruption, the same call goes on where it was.

        Args:
            property: The requirement, such as 'P>=0.99 [G !"fell"]'.
            lead: A failure is announced if an alarm sounds at least so many steps before it.
            false_alarms: The share of safe episodes that may have an alarm.
            policy: Default: the run's own. A distilled run takes any other, as `certify` does.
            training_episodes: How many set the threshold. At most as many more teach the risk.
                Default: half of the default of `episodes`.
            episodes: How many fresh ones to certify on. Default: 2,000, or more if they are short
                or `false_alarms` is below 0.05.
            delta: The chance that either rate's bounds, or another claim made with them, are wrong.
            workers: A number of processes, or an Executor.

        Returns:
            The monitor: a function from a batch of observations to booleans.

        Raises:
            InputError: An argument cannot be used, the task's episodes are not independent, or
                they hardly ever fail even with noisy actions, or hardly ever succeed.
            RunError: The environment or a worker process gave up.
        """
        folder, workers = self._folder, checked_workers(workers)
        task, watched = self._playing(policy)
        budgets = training_episodes, episodes, delta
        goal = goal_of(signature_of(task), property, lead, false_alarms, *budgets)
        with reporting.following(folder):
            return Monitor(folder.monitor_store.make(task, watched, goal, folder.seed, workers))

    @property
    def monitors(self) -> list[Monitor]:
        """The stored monitors, oldest first. They need neither the task nor the policy.

        Raises:
            InputError: The last one is damaged. An earlier one is left out, with a warning.
        """
        if numbers := self._folder.monitor_store.numbers():
            self._folder.monitor_store.monitor(numbers[-1])  # Or `monitors[-1]` would be another.
        return [Monitor(stored) for stored in self._folder.monitors()]

    def check(
        self, properties: Texts | None = None, *, engine: str = "scipy", model: str | None = None
    ) -> answers.Answers:
        """Answer properties on a latent model, and bound them by the latest certificate.

        It plays no episode. The model's answers are predictions; only the bounds are guarantees.

        Args:
            properties: What to ask.
            engine: "scipy" or "storm".
            model: "refined", "count", "network" or "explored". Default: "refined" if there is one.

        Returns:
            Each property's prediction and guarantee, and the predicted discounted return.

        Raises:
            InputError: A property is malformed, or past the engine's limits.

        Examples:
            >>> text = 'P=? [G<=3 "safe_position"]'
            >>> round(run.check(text).to_dict()["properties"][text]["predicted"], 6)
            1.0
        """
        folder, certificate = self._folder, self._folder.without_damaged_paths(self.certificate)
        name = folder.abstraction.named(model)
        found = answers.check(
            folder.abstraction,
            name,
            self._texts(properties),
            engine,
            functools.partial(guarantees.guarantee_of, certificate),
            self._vocabulary(),
            remarks_on(folder, certificate, name),
        )
        if name != "explored":
            return found
        asked = parse_questions(self._texts(properties), self._vocabulary())
        return exploring.with_thin_shares(found, folder.explored, asked)

    def export(
        self,
        output: str | Path,
        format: str | None = None,
        *,
        properties: Texts | None = None,
        kind: str | None = None,
        model: str | None = None,
    ) -> list[Path]:
        """Write a latent model for a model checker, its picture, or the controller to deploy.

        Args:
            output: The file. A model also gets a .props and a .states.json file beside it.
            format: drn, prism, jani or umb for a model; dot or svg for its picture; onnx or c for
                the controller. Default: the suffix of `output`.
            properties: What the .props file holds.
            kind: "chain" (default), which the policy induces, or "mdp".
            model: As in `check`.

        Returns:
            The paths written.

        Raises:
            InputError: An argument cannot be used or does not apply to the format, or a file of
                the user's beside `output` would be replaced.

        Examples:
            >>> [path.name for path in run.export("model.drn")]
            ['model.drn', 'model.props', 'model.states.json']
        """
        folder, (path, chosen) = self._folder, files.checked_output(output, format, files.FORMATS)
        if chosen in files.CONTROLLER_FORMATS:
            if not folder.is_distilled:
                raise InputError(
                    f"the format {chosen} is for a distilled controller, and this run is about "
                    "your own policy. Export a latent model, a shield or a monitor"
                )
            for option, value in {"properties": properties, "kind": kind, "model": model}.items():
                if value is not None:
                    raise InputError(f"the format {chosen} is the controller, and has no {option}")
            storage.write_bytes(path, files.CONTROLLER_FORMATS[chosen](folder.policy))
            return [path]
        is_mdp = kind is not None and checked("kind", kind, str, ("chain", "mdp")) == "mdp"
        models, name = folder.abstraction, folder.abstraction.named(model)
        mdp, texts = models.model(name), self._texts(properties)
        questions = parse_questions(texts, self._vocabulary(), stored=properties is None)
        if chosen in files.PICTURE_FORMATS:
            if is_mdp:
                raise InputError(f"{chosen} draws the {self._actor}'s chain, and no kind mdp")
            drawn = [prop for question in questions if (prop := question.as_property())]
            picture = files.PICTURE_FORMATS[chosen](mdp, folder.coding, models.regions, drawn)
            storage.write_text(path, picture)
            return [path]
        meanings = models.needing_refined.meanings() if name == "refined" else None
        meanings = folder.explored.meanings() if name == "explored" else meanings
        states = state_map(mdp, folder.coding, models.regions, meanings)
        return files.write_model(path, chosen, is_mdp, mdp, questions, states)

    def replay(
        self,
        seed: int | str,
        *,
        properties: Texts | None = None,
        teacher: Any = None,
        video: str | Path | None = None,
    ) -> dict[str, Any]:
        """Play the policy's episode for one seed, such as a counterexample's.

        Args:
            seed: The episode's seed, or the "seed" of a failure from `search`.
            properties: Adds "predicted": for each plain F, G or U among them, its probability
                [T + 1] as the refined model saw it after each step. That knows no signals.
            teacher: Adds "teacher_actions" [T]: what that policy would have done.
            video: A .gif or .mp4 file to film the episode to, as in `vae_mdp.replay`.

        Returns:
            Lists over its T steps: "observations", "latent_states", "labels" and "events" [T + 1],
            and "actions" and "rewards" [T]. Also its "seed", "steps", "return" and "ended".

        Raises:
            InputError: An argument cannot be used, the run's task is missing, or the seed is that
                of a search's failure and now gives another episode.
        """
        (task, policy), earlier = self._playing(), self._folder.certificates()
        found, signature = searching.stored_failures(self._folder), signature_of(task)
        episode = self._example(
            replaying.replay(task, policy, seed, earlier, video, failures=found)
        )
        if properties is not None:
            refined, events = self._folder.abstraction.needing_refined, signature.event_names
            along = {
                p.text: predicted_along(refined, p, episode, events)
                for p in path_properties(parse_all(properties, signature))
            }
            episode["predicted"] = {text: x.tolist() for text, x in along.items() if x is not None}
        if teacher is not None:
            if not (other := policy_for(teacher, task)).reactive:
                raise InputError("a teacher with memory has no action for another's episode")
            episode["teacher_actions"] = actions_of(other, episode)
        return episode

    def tracker(self) -> EpisodeTracker:
        """Follow an episode of your own loop through the refined model, to predict its risk.

        Returns:
            A tracker with `reset`, `step` and `predict`.

        Raises:
            InputError: The run has no refined model, or its task is missing.
        """
        folder = self._folder
        return EpisodeTracker(folder.abstraction.needing_refined, folder.coding, self._live.task)

    def figures(self) -> dict[str, Any]:
        """Draw the report's figures.

        Returns:
            Matplotlib figures by name.
        """
        return reporting.figures(self._folder)

    def report(self, output: str | Path | None = None) -> Path:
        """Write one self-contained HTML page about the run and its latest certificate.

        Args:
            output: An .html file. Default: report.html in the run folder.

        Returns:
            The path written.

        Raises:
            InputError: The output is no .html file.
        """
        path = self.path / REPORT if output is None else checked_path("output", output)
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"the output {path} must be an .html file")
        reporting.write_report(self._folder, path)
        return path

    def tf_policy(self) -> Any:
        """Wrap the controller for TF-Agents.

        Returns:
            A TFPolicy. It calls the Python labels, so it cannot be saved.

        Raises:
            InputError: The run's task is missing, or the `train` extra.
        """
        controller = self.controller
        load_tensorflow("run.tf_policy")
        from vae_mdp.export.tf_policy import ControllerPolicy

        return ControllerPolicy(controller)

    def latent_env(self, model: str | None = None) -> Any:
        """Wrap a latent MDP as an environment, whose returns are predictions.

        Like the built-in tasks, it is gym's with the `train` extra, and otherwise Gymnasium's.

        Args:
            model: As in `check`. "network" has every action in every state, and "explored" those
                that were tried. Default: "network", or in a run of `abstract` "refined".

        Returns:
            An environment whose observations are state indices and whose actions are latent ones.

        Raises:
            InputError: The run has no such model.
        """
        from vae_mdp.export.latent_env import LatentEnv

        models = self._folder.abstraction
        name = "network" if model is None and models.network else model
        env = LatentEnv(models.model(name), self._actor)
        if default_library() != "gym":
            return env
        with importing_gym():
            from vae_mdp.export.gym_env import GymLatentEnv

        return GymLatentEnv(env)

    def __repr__(self) -> str:
        return f"{self.certificate or self._uncertified()}\n{self._headline()}"

    def _repr_html_(self) -> str:
        certificate = self.certificate
        details = certificate._repr_html_() if certificate else f"<p>{self._uncertified()}</p>"
        return f"<p>{html.escape(self._headline())}</p>{details}"

    def _playing(self, policy: Any = None) -> tuple[Task, Policy]:
        """The task, with a user's `policy` or else the one that the run is about."""
        return self._live.task, self._live.playing(policy)

    def _example(self, episode: Episodes) -> dict[str, Any]:
        return example_of(episode, self._folder.coding.states_of(episode))

    def _certified(
        self,
        policy: Policy,
        plan: Plan,
        baseline: Policy | None,
        workers: Workers,
        plain_loop: bool = False,
    ) -> Certificate:
        task = self._live.task
        made = stages.certify(self._folder, task, policy, plan, baseline, workers, plain_loop)
        self._applies[made.number] = True
        return made

    @property
    def _actor(self) -> str:
        return "controller" if self._folder.is_distilled else "policy"

    def _uncertified(self) -> str:
        return f"There is no certificate for this {self._actor} on this task. Certify it."

    def _headline(self) -> str:
        if not (folder := self._folder).is_distilled:
            states = f"{folder.abstraction.model(None).size:,} latent states"
            first = f"Run {self.path.name}: {states} of the policy ({folder.player.description})."
            return "\n".join([first, *about_bits(folder)])
        if folder.is_controller_only:
            return f"Run {self.path.name}: a controller, with no latent model."
        training = self._folder.training
        means = {name: np.mean(returns) for name, returns in training["returns"].items()}
        returns = ", ".join(f"{name} {mean:.1f}" for name, mean in means.items())
        states = f"{training['latent_states']:,} latent states"
        return f"Run {self.path.name}: {states}. Mean held-out returns: {returns}."

    def _texts(self, properties: Texts | None) -> Texts:
        if properties is not None:
            return properties
        return (self._task and self._task.properties) or self._folder.description["properties"]

    def _vocabulary(self) -> Signature:
        """The run's signature, with every event and signal of its task, models and certificate."""
        folder, certificate = self._folder, self._folder.certificate()
        known = [
            signature_of(self._task) if self._task else None,
            guarantees.signature_of(certificate) if certificate else None,
            folder.signature,
            *(mdp.signature for mdp in folder.abstraction.mdps.values()),
            folder.abstraction.explored.signature if folder.abstraction.explored else None,
        ]
        events = (name for signature in filter(None, known) for name in signature.event_names)
        signals = {k: v for one in filter(None, known[::-1]) for k, v in one.signal_ranges.items()}
        return dataclasses.replace(
            folder.signature, event_names=tuple(dict.fromkeys(events)), signal_ranges=signals
        )
