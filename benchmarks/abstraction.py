"""Latent models of a policy as it is: their error on Hopper, and what their bits are worth.

`battery` makes a run with `vae_mdp.abstract`, and reads its certificate. `bits` sorts the states of
one set of episodes into equally many cells, and scores each kind of cell as a monitor.
"""

import argparse
import dataclasses
import functools
import shutil
import time
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

import vae_mdp
from benchmarks import legged, noisy
from benchmarks.harness import RUNS, Row, print_table, remembered
from vae_mdp._support import storage
from vae_mdp._support.quiet import load_tensorflow
from vae_mdp._support.seeds import Purpose, episode_seeds
from vae_mdp.latent.failures import failed, steps_to_failure
from vae_mdp.latent.provoking import provoke
from vae_mdp.latent.risk import View, fit_risk, look_aheads_for
from vae_mdp.latent.risk_coding import FREE_BITS, RiskCoding, levels
from vae_mdp.logic.parser import parse
from vae_mdp.logic.properties import Property
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.policies import policy_for
from vae_mdp.sampling.episodes import Episodes
from vae_mdp.sampling.memo import Memo, packed, unpacked
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config.abstraction import AbstractionConfig

FALSE_ALARMS, STATES = 0.05, (16, 128)
# For each task of `bits`: how many steps ahead a failure must be announced, and the test episodes.
MONITORED = {"ledge": (3, 3000), "walker": (15, 500)}


def battery(seed: int, options: argparse.Namespace) -> Row:
    """The refined model's error on the episodes of a run's own certificate."""
    path, steps = RUNS / f"abstraction/hopper-{seed}", [0]

    class Counted(legged.NoisyMotors):
        def reset(self, **arguments: Any) -> Any:
            self.counts = not (path / "attempts.json").exists()
            return super().reset(**arguments)

        def step(self, action: Any) -> Any:
            steps[0] += self.counts
            return super().step(action)

    shutil.rmtree(path, ignore_errors=True)  # A resumed run would look too cheap.
    env, started = functools.partial(Counted, "Hopper", 0.15), time.process_time()
    task = dataclasses.replace(legged.task_of("Hopper", 0.15), env=env)
    agent = legged.agent_of("Hopper", options.agents)
    run = vae_mdp.abstract(task, agent, path, seed, episodes=options.episodes, workers=1)
    assert run.certificate
    errors, figures = run.certificate.to_dict()["model_error"], RunFolder(path).refined.figures
    return {
        "error": errors["refined"]["measured"],
        "bound": errors["refined"]["upper"],
        "count": errors["count"]["measured"],
        **{key: figures[key] for key in ("value_error", "lookup_error", "states", "episodes")},
        "steps": steps[0],
        "seconds": time.process_time() - started,
    }


def bits(name: str, seed: int, options: argparse.Namespace) -> Row:
    """For each kind of cell, the share of failures that it announces in time."""
    load_tensorflow()
    from vae_mdp.vae.training.offline import trained_encoder

    prop, lessons, tested = _episodes(name, seed, options)
    signature, random = lessons.signature, np.random.default_rng(seed)
    risk = fit_risk(lessons, prop, View.of(signature, prop), random)
    assert risk
    networks = [levels(risk, lessons, FREE_BITS)]
    config = AbstractionConfig(seed=seed, encoder="vae").training(signature)
    encoders = {
        kind: trained_encoder(RiskCoding.of(signature, decoded), lessons, config, Memo())
        for kind, decoded in (("plain VAE bits", []), ("risk-decoding bits", networks))
    }
    rows, lead = [lessons.observations, tested.observations], MONITORED[name][0]
    features = {"no bits": rows}
    for kind, network in (encoders | {"risk levels": networks[0]}).items():
        features[kind] = own = [network(part) > 0 for part in rows]
        features[f"{kind} and the observation"] = [*map(np.hstack, zip(own, rows, strict=True))]
    distances = steps_to_failure(prop, lessons)
    is_open = ~np.isnan(distances)
    soon = distances[is_open] <= look_aheads_for(signature.horizon)[1]
    found: Row = {}
    for kind, (known, new) in features.items():
        for states in STATES:
            tree = DecisionTreeClassifier(
                criterion="entropy", max_leaf_nodes=states, min_samples_leaf=8, random_state=0
            )
            scores = tree.fit(known[is_open], soon).predict_proba(new)[:, 1]
            share = _announced(prop, tested, scores, lead)
            found.setdefault(kind, []).append([share, int(tree.get_n_leaves())])
    return {"announced": found, "failures": int(failed(prop, tested).sum())}


def _announced(prop: Property, episodes: Episodes, scores: np.ndarray, lead: int) -> float:
    """With the lowest threshold that alarms in at most FALSE_ALARMS of the safe episodes."""
    counted = np.where(steps_to_failure(prop, episodes) >= lead, scores, -np.inf)
    peaks, fails = np.maximum.reduceat(counted, episodes.first_states), failed(prop, episodes)
    threshold = np.sort(peaks[~fails])[::-1][int(FALSE_ALARMS * (~fails).sum())]
    return float(np.mean(peaks[fails] > threshold))


def _episodes(
    name: str, seed: int, options: argparse.Namespace
) -> tuple[Property, Episodes, Episodes]:
    """The requirement, provoked episodes and plain ones. Walker2d's serve every seed."""
    is_toy = name == "ledge"
    task = noisy.ledge if is_toy else legged.task_of("Walker2d", 0.12)
    signature, path = signature_of(task), RUNS / f"abstraction/{name}-{seed if is_toy else 0}.npz"
    prop = parse(task.properties[0], signature)
    if not path.exists():
        policy = _careful if is_toy else legged.agent_of("Walker2d", options.agents)
        with Sampler(task, policy_for(policy, task), 1) as sampler:
            seeds = (
                episode_seeds(Purpose.PROVOKING, seed, 2000) if is_toy else range(100_000, 102_000)
            )
            lessons = provoke(sampler, [prop], seeds, 240_000).episodes
            plain = Episodes.joined([*sampler.map(lambda part: part, range(MONITORED[name][1]))])
        arrays: storage.Arrays = {}
        storage.write_arrays(path, {"content": packed((lessons, plain), arrays)}, arrays)
    header, arrays = storage.read_arrays(path)
    return prop, *unpacked(header["content"], arrays, signature)


def _careful(observations: np.ndarray) -> np.ndarray:
    """The ledge's teacher, steering a little further from the edge."""
    return noisy.ledge_teacher(observations + np.array([0.02, 0]))


def main() -> None:
    """Measure what is still missing, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("battery", "bits"))
    parser.add_argument("--agents", help="The folder of rl-trained-agents' Hopper and Walker2d.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--task", choices=MONITORED, default="ledge", help="For bits.")
    parser.add_argument("--episodes", type=int, default=1000, help="Of each certificate.")
    options = parser.parse_args()
    if options.study == "battery":
        rows = [
            remembered(f"abstraction/hopper-{seed}", functools.partial(battery, seed, options))
            for seed in options.seeds
        ]
        keys = [key for key in rows[0] if key != "format"]
        print_table(keys, ([f"{row[key]:.7g}" for key in keys] for row in rows))
        return
    name = options.task
    rows = [
        remembered(f"abstraction/bits-{name}-{seed}", functools.partial(bits, name, seed, options))
        for seed in options.seeds
    ]
    print("Failures:", *(row["failures"] for row in rows))

    def cell(kind: str, index: int) -> str:
        return ", ".join("{:.0%} ({})".format(*row["announced"][kind][index]) for row in rows)

    print_table(
        ["Cells test", *(f"At most {states} states" for states in STATES)],
        ([kind, *(cell(kind, i) for i in range(len(STATES)))] for kind in rows[0]["announced"]),
    )


if __name__ == "__main__":
    main()
