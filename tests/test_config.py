import dataclasses
import json

import gym
import numpy as np
import pytest

from tests.toys import ROOT
from vae_mdp import InputError
from vae_mdp.cli import flags
from vae_mdp.tasks.builtin import TASKS
from vae_mdp.tasks.spaces import Observations
from vae_mdp.tasks.task import signature_of
from vae_mdp.vae.config import flagfiles
from vae_mdp.vae.config.training import Config, resolve
from vae_mdp.vae.training import schedules

TABLE_1 = {
    "activation": ["leaky_relu", "leaky_relu", "relu", "relu", "relu"],
    "learning_rate": [1e-3, 1e-3, 1e-4, 1e-4, 1e-4],
    "latent_bits": [9, 10, 13, 13, 16],
    "latent_actions": [None, None, None, 3, 5],
    "entropy_decay": [1e-5, 1e-5, 7.5e-5, 7.5e-5, 1e-5],
    "rate_growth": [5e-5, 5e-5, 7.5e-5, 7.5e-5, 5e-5],
    "priority": ["bucket", "bucket", "bucket", "loss", "loss"],
    "priority_exponent": [1 / 3, 1 / 3, 0.3, 0.3, 0.3],
    "importance_growth": [7e-5, 7.5e-5, 7e-5, 1e-5, 1e-5],
    "mimic": [0, 0, 0.5, 0.5, 0],
}
NAMES = ["cartpole", "mountaincar", "acrobot", "pendulum", "lunarlander"]


def resolved(name, **changes):
    values = flagfiles.read(name, Config) | changes
    task, _ = values.pop("task"), values.pop("teacher")
    return resolve(Config(**values), signature_of(TASKS[task]))


@pytest.mark.parametrize(("column", "name"), list(enumerate(NAMES)))
def test_paper_configs_are_table_1_and_tuned_ones_keep_its_sizes(column, name):
    paper, tuned = resolved(f"paper/{name}"), resolved(name)
    assert {key: getattr(paper, key) for key in TABLE_1} == {
        k: v[column] for k, v in TABLE_1.items()
    }
    assert (tuned.latent_bits, tuned.latent_actions) == (paper.latent_bits, paper.latent_actions)
    assert tuned.replay == "reverb"
    assert paper.selection_episodes == tuned.selection_episodes == 0


@pytest.mark.parametrize(
    ("given", "layers"),
    [
        *((given, (32, 32)) for given in (32, "32", [32, 32], "32,32", np.int64(32))),
        *((given, (32,)) for given in ([32], "32,", "[32]")),
        *((given, (9, 4, 4)) for given in ("9,4,4", " (9, 4, 4) ", np.array([9, 4, 4]))),
    ],
)
def test_hidden_units_as_people_write_them(given, layers, tmp_path):
    config = Config(hidden_units=given)
    assert config.hidden_layers == layers
    assert config == Config(hidden_units=layers)
    assert Config(**json.loads(json.dumps(dataclasses.asdict(config)))) == config
    if isinstance(given, str):
        (tmp_path / "mine.flags").write_text(f"--hidden_units={given}")
        assert Config(**flagfiles.read(tmp_path / "mine.flags", Config)) == config
        assert Config(**flags.parse(flags.flags_of(Config), [f"--hidden_units={given}"])) == config


@pytest.mark.parametrize(
    "given", [0, 4097, 1.5, True, None, [], [8] * 17, [8, 0], [8, 2.0], [[8]], "", "8,,8", {8, 4}]
)
def test_unusable_hidden_units_are_refused(given):
    with pytest.raises(InputError, match="hidden_units must"):
        Config(hidden_units=given)


def test_a_config_of_format_1_keeps_its_meaning_and_only_new_runs_keep_properties():
    stored = json.loads((ROOT / "tests/data/format1/run.json").read_text())["config"]
    today = resolve(Config(**stored), signature_of(TASKS["pendulum"]))
    off = {"saturation_weight": None, "sample_teacher": False, "keep_properties": None}
    off |= {"signed_bits": True, "importance_on_entropy": False}
    off |= {"autoregressive": False, "main_momentum_decay": 0.9, "main_interval": 1}
    off |= {"affine": False, "sample_bits": True, "selection_steps": 700_000}
    off |= {"action_error_weight": None, "selection_episodes": None}
    derived = {"keep_properties": True, "action_error_weight": 0}
    derived["selection_episodes"] = 8 * stored["validation_episodes"]
    assert dataclasses.asdict(Config(**stored)) == stored | off
    assert dataclasses.asdict(today) == stored | off | derived


def test_saturation_is_penalised_by_default_only_with_discrete_observations():
    signature = signature_of(TASKS["cartpole"])
    grid = dataclasses.replace(signature, observations=Observations.of(gym.spaces.Discrete(9)))
    assert resolve(Config(), signature).saturation_weight is None
    assert resolve(Config(), grid).saturation_weight == 0.1
    assert resolve(Config(saturation_weight=0), grid).saturation_weight == 0


def test_help_shows_whole_defaults():
    meanings = {flag.name: flag.meaning for flag in flags.flags_of(Config)}
    assert meanings["encoder_temperature"].endswith("Default: 0.666667.")
    assert meanings["buffer_size"].endswith("Default: 200000.")


def test_annealing():
    config = resolved("paper/pendulum")
    before, later = (schedules.coefficients(config, step) for step in (10_000, 110_000))
    assert before[:6] == pytest.approx((2 / 3, 1 / 2, 1 / 2, 1 / 3, 10, 0))
    expected = (0.603225, 0.409365, 0.452419, 0.272910, 0.005529, 0.999447, 1e-4)
    assert later == pytest.approx(expected, abs=1e-6)
    assert schedules.importance_exponent(config, 110_000) == pytest.approx(0.779273, abs=1e-6)
    assert schedules.mimic_share(config, 110_000) == pytest.approx(0.183939, abs=1e-6)


def test_compression_keeps_the_shape_of_every_schedule():
    full, fast = resolved("paper/pendulum"), resolved("paper/pendulum", compression=20)
    assert (fast.steps, fast.annealing_start, fast.buffer_size) == (50_000, 500, 1_000_000)
    expected = schedules.coefficients(full, 30_000)
    assert schedules.coefficients(fast, 1500) == pytest.approx(expected, rel=2e-3)


def test_a_flag_file_from_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "mine.flags"
    path.write_bytes(b"\xef\xbb\xbf--Steps = 7 \r\n\r\n# note\r\n--nogreedy\r\n--xla=TRUE\r\n")
    assert flagfiles.read(path, Config) == {"steps": 7, "greedy": False, "xla": True}
    assert flagfiles.read("CartPole", Config) == flagfiles.read("cartpole", Config)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n--stepz=1", "line 2: unknown flag --stepz. Did you mean 'steps'"),
        (b"--steps=many", "--steps must be of type int"),
        (b"--hidden_units=64x64", "line 1: hidden_units must be a width, or widths such as"),
        (b"--steps 5", "expected --name=value"),
        ("--steps=1".encode("utf-16"), "not UTF-8"),
        pytest.param(b"#" * 1_000_001, "larger than", id="large"),
    ],
)
def test_a_bad_flag_file_is_explained(tmp_path, content, message):
    (tmp_path / "bad.flags").write_bytes(content)
    with pytest.raises(InputError, match=message):
        flagfiles.read(tmp_path / "bad.flags", Config)
