"""The tables of docs/shields.md. Finished rows are kept, so the same command resumes.

python -m benchmarks.shields --tasks lake4 lake8 ledge pond --seeds 0 1 2
"""

import argparse
import functools
import shutil
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import vae_mdp
from benchmarks import lakes, noisy
from benchmarks.harness import RUNS, Row, print_table, remembered
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import plain_until
from vae_mdp.runs.policies import policy_for
from vae_mdp.safety.shield import costs
from vae_mdp.safety.shield.action_bins import ActionBins
from vae_mdp.safety.shield.cell_rule import CERTAIN
from vae_mdp.safety.shield.searches import CellSearch
from vae_mdp.safety.shield.shielded import Shielded
from vae_mdp.safety.shield.tuning import ShieldSearch
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.task import signature_of

LAKES = {"lake4": "FrozenLake-v1", "lake8": "FrozenLake8x8-v1"}
CONTINUOUS_CAR = vae_mdp.Task(
    "gymnasium:MountainCarContinuous-v0",
    labels={"left_wall": lambda obs: obs[:, 0] <= -1.19},
    reward_range=(-0.1, 100),
)
# A lake's cells split any code, so its run needs little training.
BRIEFLY: dict[str, Any] = {"steps": 300, "xla": False, "replay": "local", "fitting_episodes": 20}
BRIEFLY |= {"validations": 1, "evaluation_episodes": 10, "warmup_transitions": 1000, "episodes": 20}


class Case(NamedTuple):
    """A requirement to shield. With no teacher, it is that of a built-in task's controller."""

    text: str
    task: Any = None
    teacher: Any = None


def cases(car_agent: str | None) -> dict[str, Case]:
    """Every row of the table of shields."""
    return {
        "ledge": Case('P>=0.99 [G !"fell"]', noisy.ledge, noisy.ledge_teacher),
        "pond": Case('P>=0.99 [G !"wet"]', noisy.pond, noisy.pond_teacher),
        "courier": Case(noisy.courier.properties[0], noisy.courier, noisy.courier_teacher),
        "mountaincarcontinuous": Case('P>=0.99 [G !"left_wall"]', CONTINUOUS_CAR, car_agent),
        "mountaincar": Case('P>=0.95 [F<=105 "goal"]'),
        "lunarlander": Case('P>=0.95 [F "at_rest" & "leg_contact"]'),
    }


@dataclass(frozen=True, eq=False)
class ClassifierRule:
    """Decides like a shield, with a classifier's chance of failure in place of the model's risk."""

    model: Any
    bins: ActionBins
    tolerance: float

    def apply(self, rows: np.ndarray, proposed: np.ndarray, _: None) -> tuple[np.ndarray, ...]:
        """As `CellRule.apply`, with no masks."""
        actions = self.bins.actions
        pairs = np.column_stack([rows.repeat(len(actions), 0), np.tile(actions, (len(rows), 1))])
        risks = self.model.predict_proba(pairs)[:, 1].reshape(len(rows), -1)
        own = risks[np.arange(len(rows)), self.bins.bins_of(proposed)]
        overridden = own - risks.min(axis=1) > self.tolerance / CERTAIN
        return np.where(overridden[:, None], actions[risks.argmin(axis=1)], proposed), overridden


class ClassifierRounds(CellSearch):
    """The same exploration, budget and selection, with classifiers of "fails within k steps"."""

    def propose(self, episodes: Episodes, measure: Any, tolerances: Any) -> list[Any]:
        """A network of two layers of 64 for each k, with every tolerance."""
        distances, open_ = self._steps_to_failure(episodes)
        picked, bins = self._random.permutation(np.flatnonzero(open_))[:200_000], self._trials.bins
        taken = bins.actions[bins.bins_of(episodes.actions[picked])]
        features = np.column_stack([episodes.observations[episodes.sources[picked]], taken])
        rules: list[Any] = []
        for ahead in (10, 100):
            network = MLPClassifier((64, 64), batch_size=512, max_iter=12, random_state=0)
            model = make_pipeline(StandardScaler(), network)
            with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
                model.fit(features.astype(np.float32), distances[picked] < ahead)
            rules += [ClassifierRule(model, bins, limit * CERTAIN) for limit in tolerances]
        return list(map(self._rule, rules))

    def _steps_to_failure(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Here a missed deadline is a failure too. Also returns which steps come before it."""
        times, index = episodes.times, np.arange(len(episodes.rewards))
        lost, won = episodes.extras[costs.LOST], episodes.extras[costs.WON]
        ends = episodes.last_steps.repeat(episodes.lengths)
        until = plain_until(self.prop.path)
        deadline = (until.last if until else None) or episodes.signature.horizon
        late = costs.seeks_target(self.prop) & (times + 1 == deadline) & ~won
        failure = np.minimum.accumulate(np.where(lost | late, index, np.inf)[::-1])[::-1]
        return np.where(failure <= ends, failure - index, np.inf), times < deadline


class ClassifierSearch(ShieldSearch):
    """Tries the classifiers, and nothing else."""

    def _kinds(self, winners: Any) -> Any:
        return [ClassifierRounds]


def opened(name: str, seed: int, case: Case, tuned: Path) -> vae_mdp.Run:
    """The run of one row, trained if it is not there."""
    path, source = RUNS / "shields" / f"{name}-{seed}", tuned / f"{name}-{seed}"
    if not (path / "report.html").exists():
        if case.task and name not in LAKES:  # A shield reads nothing of the latent model.
            vae_mdp.abstract(case.task, case.teacher, path, seed, episodes=2, fitting_episodes=2)
        elif case.task:
            vae_mdp.distill(case.task, case.teacher, path, seed=seed, workers=1, **BRIEFLY)
        elif (source / "report.html").exists():
            shutil.copytree(source, path, dirs_exist_ok=True)
        else:
            vae_mdp.distill(config=name, run_dir=path, seed=seed, episodes=2, controller_only=True)
    return vae_mdp.load(path, case.task)


def lake_row(name: str, seed: int, tuned: Path) -> Row:
    """The explored Pmax against the exact one, and what its policy really achieves."""
    task, text = lakes.lake_task(LAKES[name]), 'Pmax=? [F "goal"]'
    run = opened(name, seed, Case(text, task, lakes.poor_teacher), tuned)
    started = time.process_time()
    run.explore(workers=1)
    answer = run.check(text, model="explored").to_dict()["properties"][text]
    seconds = time.process_time() - started
    best = run.optimal_policy(text, workers=1)
    played = vae_mdp.certify(task, best, episodes=3000, workers=1)
    lower = played.properties[task.properties[0]].lower
    return {**answer, "exact": lakes.exact_optimum(LAKES[name]), "lower": lower, "cpu": seconds}


def shield_row(name: str, seed: int, case: Case, tuned: Path) -> Row:
    """The default shield's certificate."""
    run, started = opened(name, seed, case, tuned), time.process_time()
    shield = run.shield(case.text, case.teacher, workers=1)
    seconds, overridden = time.process_time() - started, shield.to_dict()["overridden"]
    return {**_figures(shield.certificate, case.text), "overridden": overridden, "cpu": seconds}


def rival_row(name: str, seed: int, case: Case, tuned: Path) -> Row:
    """The classifier's certificate."""
    policy = case.teacher or opened(name, seed, case, tuned).controller
    task = case.task or policy.task
    signature, actor = signature_of(task), policy_for(policy, task)
    with Sampler(task, actor, 1, "Classifying") as sampler:
        search = ClassifierSearch(sampler, parse(case.text, signature), 6000, 0.1, seed)
        shielded = Shielded(actor, search.run(may_remember=False).chosen.rule)

    def guarded(observations: Any) -> np.ndarray:
        """The policy behind the chosen classifier."""
        rows = signature.observations.flatten(observations)
        return signature.actions.unflatten(shielded(rows, np.zeros((len(rows), 1))))

    return _figures(
        vae_mdp.certify(task, guarded, case.text, 3000, baseline=policy, workers=1), case.text
    )


def _figures(certificate: vae_mdp.Certificate, text: str) -> Row:
    claim, gain = certificate.properties[text], certificate.return_.difference
    assert claim.difference and gain
    return {
        "before": 1 - claim.difference.baseline,
        "after": 1 - claim.estimate,
        "lower": claim.lower,
        "return_before": gain.baseline,
        "return_after": gain.baseline + gain.estimate,
    }


def main() -> None:
    """Work out the missing rows, one seed of every task before the next seed."""
    options = _options()
    lake_rows, shield_rows = [], []
    for seed, name in ((seed, name) for seed in options.seeds for name in options.tasks):
        key, cells = f"shields/{name}-{seed}", [name, str(seed)]
        if name in LAKES:
            row = remembered(key, functools.partial(lake_row, name, seed, options.runs))
            cells += [f"{row[k]:.3f}" for k in ("exact", "predicted", "thin_share", "lower")]
            lake_rows.append([*cells, f"{row['cpu']:.0f}"])
            continue
        arguments = name, seed, cases(options.teacher)[name], options.runs
        row = remembered(key, functools.partial(shield_row, *arguments))
        cells += ["{before:.2%}", "{after:.2%}", "{lower:.4f}", "{return_before:.1f}"]
        cells += ["{return_after:.1f}", "{overridden:.1%}", "{cpu:.0f}"]
        rival = "not run"
        if not options.no_rival or (RUNS / f"{key}-rival.json").exists():
            found = remembered(f"{key}-rival", functools.partial(rival_row, *arguments))
            rival = "{after:.2%}, {return_after:.1f}".format(**found)
        shield_rows.append([*(cell.format(**row) for cell in cells), rival])
    header = ["Task", "Seed", "Exact", "Predicted", "Thin share", "Certified at least", "CPU s"]
    print_table(header, sorted(lake_rows))
    header = ["Task", "Seed", "Failures", "Shielded", "Certified at least", "Return", "Shielded"]
    print_table([*header, "Overridden", "CPU s", "Classifier"], sorted(shield_rows))


def _options() -> argparse.Namespace:
    names = [*LAKES, *cases(None)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--teacher", help="A Stable-Baselines3 agent for MountainCarContinuous.")
    parser.add_argument("--no_rival", action="store_true", help="Leave the classifier out.")
    parser.add_argument(
        "--runs", type=Path, default=RUNS / "tuned", help="May hold the runs TASK-SEED already."
    )
    options = parser.parse_args()
    if "mountaincarcontinuous" in options.tasks and not options.teacher:
        parser.error("mountaincarcontinuous needs --teacher. Give it, or choose --tasks.")
    return options


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
