"""A time limit that cuts an episode before the horizon is no "end", in any latent model."""

import gymnasium
import numpy as np
import pytest

import vae_mdp
from tests.planning_toys import untrained_run
from tests.test_export_models import storm_answers
from tests.toys import blind_controller, certificate_of, counted, played
from vae_mdp._support.mlp import Mlp
from vae_mdp.latent.checking.predictions import on_all_paths
from vae_mdp.latent.refinement.refined import Refined
from vae_mdp.logic.parser import parse
from vae_mdp.runs.folder import RunFolder
from vae_mdp.vae.dynamics import IndependentDynamics, network_model

END, GOAL, RETURN = 'P=? [F "end"]', 'P=? [F "goal"]', "R=? [C<=10]"


class Walk(gymnasium.Env):
    """Pays 1 a step, and terminates at step 3. At step 2 a time limit may cut it."""

    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, cut):
        self.cut = cut

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += 1
        truncated = bool(self.place == 2 and self.np_random.random() < self.cut)
        return self.place, 1.0, self.place == 3, truncated, {}


def walk(cut):
    labels = {"goal": lambda obs: obs == 3, "odd": lambda obs: obs % 2 == 1}
    return vae_mdp.Task(lambda: Walk(cut), labels | {"far": lambda obs: obs >= 2}, 10, (0, 1))


@pytest.mark.parametrize("cut", [1, 0.25])
def test_every_model_and_its_export_tell_a_time_out_from_an_end(cut, tmp_path):
    run, texts = untrained_run(walk(cut), tmp_path / "run", range(1500)), [END, GOAL, RETURN]
    run.refine(episodes=1500, workers=1)
    run.explore(1500, workers=1)
    stored = vae_mdp.load(run.path)
    for model in ("count", "refined", "explored"):
        answers = stored.check(texts, model=model).to_dict()["properties"]
        found = [answers[text]["predicted"] for text in texts]
        assert found == pytest.approx([1 - cut, 1 - cut, 3 - cut], abs=0 if cut == 1 else 0.04)
        path, *_ = stored.export(tmp_path / f"{model}.drn", model=model, properties=texts)
        assert storm_answers(path)[:3] == pytest.approx(found, abs=1e-6)
    refined, controller = RunFolder(run.path).abstraction.refined, run.controller
    again = Refined.from_arrays(refined.to_arrays(), refined.mdp.signature)
    episodes = played(controller.task, range(40), controller.act)
    states = again.state_map.states_of(controller.policy.coded(episodes, episodes.observations))
    assert again.mdp.stopped[states[episodes.last_states]].all()
    assert (again.mdp.ended[states] == episodes.ended).all()


def test_the_support_graph_does_not_guarantee_what_a_time_out_prevents():
    graphs = {cut: counted(blind_controller(walk(cut)), range(100)) for cut in (0, 0.25, 1)}
    for text in (END, GOAL):
        verdicts = [on_all_paths(parse(text, mdp.signature), mdp) for mdp in graphs.values()]
        assert verdicts == [True, None, False]
    # Every episode that times out leaves a graph which has no time-out.
    certificate = certificate_of(blind_controller(walk(1)), [END], 50, mdp=graphs[0])
    assert certificate.support_graph.estimate == 1


def test_the_network_model_shares_its_end_bit_out_by_the_visits():
    controller = blind_controller(vae_mdp.Task(lambda: Walk(0.25), {}, 10, (0, 1)))
    policy, mdp = controller.policy, counted(controller, range(100))
    assert mdp.codes.tolist() == [0, 1, 3]
    even = Mlp.from_weights([np.zeros((2, 2)), np.zeros(2)])
    free = Mlp.from_weights([np.zeros((3, 2)), np.zeros(2)])
    network, _ = network_model(
        IndependentDynamics(even, policy.layout, even, free), policy, mdp, np.array([9, 3, 1])
    )
    np.testing.assert_allclose(network.chain.toarray(), [[0.5, 0.375, 0.125], [0, 1, 0], [0, 0, 1]])


def test_a_network_model_that_cannot_keep_every_state_keeps_the_ends(monkeypatch):
    monkeypatch.setattr("vae_mdp.vae.dynamics._MOST_STATES", 3)
    task = vae_mdp.Task(lambda: Walk(0.25), {"late": lambda obs: obs >= 1}, 10, (0, 1))
    controller = blind_controller(task)
    policy, mdp = controller.policy, counted(controller, range(100))
    assert (mdp.size, mdp.stopped.sum()) == (4, 2)
    reward, hard, free = (
        Mlp.from_weights([np.zeros(shape), np.zeros(shape[1])])
        for shape in ((3, 2), (3, 4), (5, 2))
    )
    dynamics = IndependentDynamics(reward, policy.layout, hard, free)
    network, _ = network_model(dynamics, policy, mdp, np.where(mdp.stopped, 1, 9))
    assert (network.size, network.stopped.sum(), network.start.max()) == (3, 2, 1)
