"""Runs that need no training, and small tasks whose best policies are known."""

import dataclasses
import json
from pathlib import Path

import gymnasium
import numpy as np

import vae_mdp
from tests.toys import played
from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.counting import count_codes
from vae_mdp.latent.models import LatentModels
from vae_mdp.latent.regions import Regions
from vae_mdp.latent.samples import Samples
from vae_mdp.runs.folder import RunFolder
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.controller import Controller, LatentPolicy


def untrained_run(task, path, seeds=range(5)):
    """Its controller sees the labels alone, and takes latent action 0: the least action."""
    signature, bits = signature_of(task), len(task.labels) + 2
    space, decoder = signature.actions, None
    count = space.count if space.discrete else 2
    if not space.discrete:
        decoder = Mlp.from_weights([np.zeros((bits, 2 * space.size)), np.ravel(space.bounds)])
    encoder = Mlp.from_weights([np.zeros((signature.observations.feature_count, 1)), [-1.0]])
    choice = Mlp.from_weights([np.zeros((bits, count)), np.eye(count)[0]])
    controller = Controller(LatentPolicy(signature, encoder, choice, decoder, True), task)
    episodes = played(task, seeds, controller.act)
    coded = controller.policy.coded(episodes)
    rows, codes, mdp = episodes.observations, coded.codes, count_codes(coded, count)
    path.mkdir(exist_ok=True)
    folder = RunFolder(path)
    config = resolve(Config(seed=0, steps=100), signature)
    description = {"builtin_task": None, "versions": {}, "properties": list(task.properties)}
    description |= {"signature": signature.to_dict(), "config": dataclasses.asdict(config)}
    description |= {"env": None, "teacher_sha256": None, "objective": {}, "recipe": None}
    folder.save_description(description)
    folder.save_controller(controller.policy)
    actions = np.zeros((len(rows), space.size))
    samples = Samples(rows, codes, actions, *np.zeros((2, len(rows))), rows, codes)
    figures = json.loads((Path(__file__).parent / "data/format1/training.json").read_text())
    folder.save_fit(LatentModels(mdp, mdp, 0.0, Regions.of(codes, rows)), samples, figures)
    return vae_mdp.load(path, task)


class Ice(gymnasium.Env):
    """Five random tiles. Running (action 1) pays 1 and walking `walking_pays`.

    Running on tile 3 slips half the time, so always running is safe with probability 0.875^5.
    """

    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Discrete(2, start=1)
    RUN, WALK = 1, 2
    walking_pays = 0.9

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tile = int(self.np_random.integers(4))
        return self.tile, {}

    def step(self, action):
        running = action == self.RUN
        slipped = bool(self.np_random.random() < 0.5 and running and self.tile == 3)
        self.tile = int(self.np_random.integers(4))
        return self.tile, 1.0 if running else self.walking_pays, False, False, {"slipped": slipped}


class CostlyIce(Ice):
    walking_pays = 0.0


def ice_task(env=Ice):
    return vae_mdp.Task(
        env,
        {"odd": lambda obs: obs % 2 == 1},
        horizon=5,
        reward_range=(0, 1),
        events={"slipped": lambda step: step.info["slipped"]},
    )


COSTLY_ICE = ice_task(CostlyIce)
