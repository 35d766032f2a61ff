"""The WAE-MDP objective: its losses, its configs, and a whole run."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, logit, softmax

import vae_mdp
from tests.test_config import NAMES
from tests.test_model import IMPORTANCE, NOW, SIZE, setup
from tests.toys import BRIEF, SIGN, sign_teacher
from vae_mdp import InputError, Wasserstein
from vae_mdp.cli import flags
from vae_mdp.cli.table import COMMANDS
from vae_mdp.runs.folder import RunFolder
from vae_mdp.runs.request import Request
from vae_mdp.runs.sweep import _read_configs
from vae_mdp.vae.model.networks import networks_of, split
from vae_mdp.vae.model.objectives import ForwardPass
from vae_mdp.vae.training.objective import BoundObjective, Minibatch, check_objective
from vae_mdp.vae.training.trainer import Trainer

WEIGHTS = {"state_weight": 0.7, "action_weight": 2, "reward_weight": 0.4, "value_weight": 0}
OBJECTIVE = Wasserstein(3.0, 2.0, 0.5, distance_power=2, clip_encoder=True, gradient_penalty=7.0)


def expected_losses(nets, batch, uniform):
    """The critics' loss and the model's, on bits between 0 and 1, in float64."""
    count, bits = nets["policy"].outputs, nets["autoregression"].outputs
    end = batch.labels.shape[1]
    for_action, for_start, for_policy, *for_successors, for_f, for_g = np.split(
        uniform, np.cumsum([count, bits - 1, count, bits, bits, bits, 1]), 1
    )

    def head(name, z, u):
        return (nets[name](2 * z - 1).reshape(SIZE, count, -1) * u[..., None]).sum(1)

    def in_order(name, context, noise):
        (first, bias), (last, offset) = nets[name].layers
        signs = np.zeros_like(noise)
        for i in range(noise.shape[1]):
            logits = np.maximum(context + signs @ first + bias, 0) @ last + offset
            signs[:, i] = 2 * expit((logits + logit(noise))[:, i] / NOW.prior_temperature) - 1
        return (signs + 1) / 2

    def ended(z):
        return np.hstack([z[:, : end + 1], z[:, end + 1 :] * (1 - z[:, [end]])])

    def successor(z, u, noise):
        return ended(in_order("autoregression", head("transition", z, u), noise))

    def encode(features, hard):
        free = expit(2 * np.tanh(nets["encoder"](features)) / NOW.encoder_temperature)
        return ended(np.hstack([hard, free]))

    def gumbel(logits, noise, temperature):
        return softmax((logits - np.log(-np.log(noise))) / temperature, 1)

    def latent(action):
        if "action_encoder" not in nets:
            return np.eye(count)[action[:, 0].astype(int)]
        logits = nets["action_encoder"](np.hstack([2 * z - 1, action]))
        return gumbel(logits, for_action, NOW.action_encoder_temperature)

    def error(target, outputs):
        return np.linalg.norm(target - outputs[:, : target.shape[1]], axis=1)

    def distance_and_penalty(critic, real, imagined, share):
        x, steps = real + share * (imagined - real), 1e-6 * np.eye(real.shape[1])
        slopes = np.hstack([critic(x + step) - critic(x - step) for step in steps]) / 2e-6
        return (critic(real) - critic(imagined))[:, 0], (np.linalg.norm(slopes, axis=1) - 1) ** 2

    z = encode(batch.features, np.pad(batch.labels, [(0, 0), (0, 1)]))
    next_z = encode(batch.next_features, batch.next_labels)
    u, target = latent(batch.action), latent(batch.target_action)
    coins = expit(logit(for_start[:, end:]) / NOW.prior_temperature)
    z0 = np.hstack([in_order("steady_state", 0, for_start[:, :end]), np.zeros((SIZE, 1)), coins])
    u0 = gumbel(nets["policy"](2 * z0 - 1), for_policy, NOW.action_prior_temperature)
    w_xi, g_f = distance_and_penalty(
        lambda x: nets["steady_state_critic"](2 * x - 1),
        np.hstack([z, target, successor(z, target, for_successors[1])]),
        np.hstack([z0, u0, successor(z0, u0, for_successors[0])]),
        for_f,
    )
    given = np.hstack([batch.features, batch.action * ("action_encoder" in nets), 2 * z - 1, u])
    w_p, g_g = distance_and_penalty(
        lambda x: nets["transition_critic"](np.hstack([given, 2 * x - 1])),
        next_z,
        successor(z, u, for_successors[2]),
        for_g,
    )
    d = 0.7 * error(batch.features, nets["state_decoder"](2 * z - 1))
    d += 0.7 * error(batch.next_features, nets["state_decoder"](2 * next_z - 1))
    d += 0.4 * error(batch.reward, head("reward", z, u))
    if "action_decoder" in nets:
        d += 2 * error(batch.target_action, head("action_decoder", z, target))
    imitation = -(target * np.log(softmax(nets["policy"](2 * z - 1), 1))).sum(1)
    losses = 3 * (7 * g_f - w_xi) + 2 * (7 * g_g - w_p), d**2 + 3 * w_xi + 2 * w_p + 0.5 * imitation
    return [np.mean(IMPORTANCE * loss) for loss in losses]


@pytest.mark.parametrize("name", ["mountaincar", "pendulum"])
def test_both_losses_are_the_formulas(name, monkeypatch):
    config, signature, _, _, batch, noise = setup(name, autoregressive=True, **WEIGHTS)
    batch = batch._replace(target_action=batch.action[::-1])  # As if relabelled.
    model, random = BoundObjective(OBJECTIVE, config, signature), np.random.default_rng(0)
    parameters = random.normal(0, 0.3, sum(model.layout.lengths)).astype(np.float32)
    width = 2 * model.vae.sizes.latent_actions + 4 * config.latent_bits + 1
    uniform = random.uniform(0.01, 0.99, (SIZE, width))
    monkeypatch.setattr(ForwardPass, "uniform", lambda *_: tf.constant(uniform, tf.float32))
    monkeypatch.setattr("vae_mdp.vae.model.wasserstein._SPREAD_WEIGHT", 0)
    inputs = np.hstack(batch), IMPORTANCE, np.hstack(noise), NOW, np.int64(0)
    variables = list(map(tf.Variable, split(model.layout, parameters)))
    networks, minibatch = networks_of(model.layout, variables), Minibatch(*map(tf.constant, inputs))
    found = [model.loss(index, networks, minibatch).value.numpy() for index in (0, 1)]
    expected = expected_losses(model.layout.frozen(parameters), batch, uniform)
    assert found == pytest.approx(expected, rel=1e-4)


def request_of(folder, config, objective=None, **settings):
    return Request.of(None, None, config, objective, settings, RunFolder(folder))


@pytest.mark.parametrize(("name", "bits"), list(zip(NAMES, [9, 10, 13, 13, 14], strict=True)))
def test_a_config_chooses_the_published_objective_and_sizes(name, bits, tmp_path):
    request = request_of(tmp_path, f"wae/{name}")
    assert type(request.objective.instance) is Wasserstein
    assert request.objective.instance.imitation_weight == 0
    assert (request.config.latent_bits, request.config.autoregressive) == (bits, True)


def test_flags_override_a_config_which_overrides_the_objectives_defaults(tmp_path):
    given = ["--run_dir=x", "--objective=Wasserstein", "--transition_weight=3", "--batch_size=32"]
    values = flags.parse(COMMANDS["train"][1], given)
    request = request_of(values.pop("run_dir"), "wae/cartpole", **values)
    objective, config = request.objective.instance, request.config
    assert (objective.transition_weight, objective.steady_state_weight) == (3, 30)
    assert (config.batch_size, config.state_weight, config.main_interval) == (32, 1, 3)
    assert list(_read_configs(["cartpole", "wae/cartpole"], {})) == ["cartpole", "wae-cartpole"]
    with pytest.raises(InputError, match=r"Wasserstein .* needs autoregressive=true"):
        check_objective(objective, *setup("cartpole")[:2])


@pytest.mark.long
def test_a_run_learns_with_no_imitation_loss_and_resumes(tmp_path, monkeypatch):
    settings = BRIEF | {"steps": 1500, "replay": "local", "evaluation_episodes": 100}
    settings |= {"learning_rate": 0.01, "critic_learning_rate": 0.01, "latent_bits": 4}

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "_validate", interrupt)
        vae_mdp.distill(
            SIGN, sign_teacher, tmp_path, objective=Wasserstein, imitation_weight=0, **settings
        )
    with pytest.raises(InputError, match=r"started otherwise \(objective"):
        vae_mdp.distill(SIGN, sign_teacher, tmp_path, imitation_weight=1)
    with pytest.warns(UserWarning, match="resumes with its own settings"):
        run = vae_mdp.distill(SIGN, sign_teacher, tmp_path, episodes=10)
    training = RunFolder(tmp_path).training
    assert np.mean(training["returns"]["controller"]) > 4.5  # Guessing earns 2.5.
    assert "objective/transition_distance" in training["history"][-1]
    # Each of the five steps leads to a large number with probability 1/4.
    codes = run.controller.latent_states([[-0.5], [0.7]])
    following = run.model.transition(codes, [0, 1]).sample(2000, seed=(0, 1))
    assert np.mean(following[..., 0]) == pytest.approx(0.25, abs=0.1)
    assert run.certificate.passed and (run.path / "report.html").exists()
