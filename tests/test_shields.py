import ctypes
import pickle
import shutil
import subprocess

import gymnasium
import numpy as np
import onnxruntime
import pytest

import vae_mdp
from benchmarks import noisy
from tests.planning_toys import CostlyIce, Ice, ice_task, untrained_run
from tests.toys import ROOT
from vae_mdp.cli.main import main
from vae_mdp.logic.parser import parse
from vae_mdp.policies.loading import load_policy
from vae_mdp.runs.folder import RunFolder
from vae_mdp.safety.shield.action_bins import ActionBins
from vae_mdp.safety.shield.shielded import Shielded
from vae_mdp.safety.shield.trials import Candidate, Trials
from vae_mdp.sampling.checked import audited
from vae_mdp.sampling.sampler import Sampler
from vae_mdp.tasks.actions import Actions
from vae_mdp.tasks.task import signature_of

SAFE, DRY = 'P>=0.95 [G !"slipped"]', 'P>=0.9 [G !"wet"]'
QUICK = {"exploring_episodes": 600, "episodes": 300, "workers": 1}
TILES, RUNNING = np.arange(4), np.full(4, Ice.RUN)


@pytest.fixture(scope="module")
def ice(tmp_path_factory):
    run = untrained_run(ice_task(), tmp_path_factory.mktemp("ice"))
    return run, run.shield(SAFE, **QUICK)


@pytest.fixture(scope="module")
def pond(tmp_path_factory):
    run = untrained_run(noisy.pond, tmp_path_factory.mktemp("pond"))
    return run.shield(DRY, noisy.pond_teacher, **QUICK)


def test_a_shield_does_not_hide_its_policys_generator(ice):
    run, _ = ice
    task, generator = run.controller.task, np.random.default_rng(0)
    policy = load_policy(lambda obs: generator.integers(1, 3, size=len(obs)), signature_of(task))
    rule = RunFolder(run.path).shields()[0].rule
    with Sampler(task, Shielded(policy, rule)) as sampler:
        assert (
            "the policy draws from policy.generator"
            in audited(sampler, range(20))[1].finding.assumed
        )


def test_only_the_risky_action_is_replaced(ice):
    _, shield = ice
    assert shield(TILES, RUNNING).tolist() == [Ice.RUN] * 3 + [Ice.WALK]
    assert shield(TILES, np.full(4, Ice.WALK)).tolist() == [Ice.WALK] * 4
    claim = shield.certificate.properties[SAFE]
    assert shield.passed
    assert claim.estimate == 1
    assert claim.difference.lower < 1 - 0.875**5 < claim.difference.upper
    assert shield.to_dict()["overridden"] == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("text", ['P<=0.05 [F "slipped"]', 'P>=0.9 [G ("odd" => X !"slipped")]'])
def test_other_ways_to_say_it_give_the_same_shield(text, tmp_path):
    shield = untrained_run(ice_task(), tmp_path).shield(text, **QUICK)
    assert shield(TILES, RUNNING).tolist() == [Ice.RUN] * 3 + [Ice.WALK]
    assert shield.passed


def test_a_shield_helps_to_reach_a_target(tmp_path):
    run = untrained_run(ice_task(), tmp_path)
    text = 'P>=0.3 [F<=5 "slipped"]'
    shield = run.shield(text, lambda obs: np.full(len(obs), Ice.WALK), **QUICK)
    claim = shield.certificate.properties[text]
    assert claim.difference.baseline == 0
    assert claim.lower < 1 - 0.875**5 < claim.upper


def test_the_floor_on_the_return_wins_and_the_miss_is_said(tmp_path):
    run = untrained_run(ice_task(CostlyIce), tmp_path)  # Safety costs a quarter of the return.
    refused = run.shield(SAFE, **QUICK)
    assert not refused.passed
    assert "No shield was found" in repr(refused)
    assert "A larger max_return_loss" in repr(refused)
    assert run.shield(SAFE, max_return_loss=0.4, **QUICK).passed
    assert [one.certificate.attempt for one in run.shields] == [1, 2]


def test_a_teacher_with_continuous_actions_is_safer_in_a_plain_loop(pond):
    def wet_episodes(env):
        count = 0
        for seed in range(150):
            path = [env.reset(seed=seed)[0]]
            while path[-1][0] < 0.4:
                path.append(env.step(noisy.pond_teacher(path[-1][None])[0])[0])
            count += noisy.pond.labels["wet"](np.array(path)).any()
        return count

    assert wet_episodes(pond.wrap(noisy.Pond())) <= wet_episodes(noisy.Pond()) / 4
    assert pond.passed


def test_the_wrapper_tells_what_it_did(ice):
    env = ice[1].wrap(Ice())
    for seed in range(12):
        tile, info = env.reset(seed=seed)[0], env.step(Ice.RUN)[-1]
        assert info["shield_overrode"] == (tile == 3) == (info["shield_action"] == Ice.WALK)
    with pytest.raises(vae_mdp.InputError, match="other spaces"):
        ice[1].wrap(noisy.Pond())


def exported_decisions(shield, folder, rows, proposed):
    """The actions and statuses from C, and then from ONNX Runtime."""
    shield.export(folder / "shield.c")
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *strict, "shield.c", "-o", "shield.so"], cwd=folder, check=True)
    function = ctypes.CDLL(str(folder / "shield.so")).vae_mdp_shield
    function.argtypes = [np.ctypeslib.ndpointer(np.float64)] * 3
    actions = proposed.reshape(len(rows), -1).astype(float)
    statuses = [function(row, action, action) for row, action in zip(rows, actions, strict=True)]
    yield actions.reshape(proposed.shape), np.array(statuses)
    session = onnxruntime.InferenceSession(shield.export(folder / "shield.onnx")[0])
    yield session.run(None, {"observations": rows, "proposed_action": proposed})


def test_exports_take_the_same_continuous_decisions(pond, tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal([-0.2, 0.35, 0.05, 0], [0.3, 0.1, 0.02, 0.02], (2000, 4))
    proposed = random.uniform(-1.2, 1.2, (2000, 2)).astype(np.float32)
    proposed[:200] = random.choice([-0.5, 0.5], (200, 2))  # On the borders between bins.
    expected = pond(rows, proposed)[:-1]
    changed = (expected != proposed[:-1]).any(axis=1)
    assert 0.05 < changed.mean() < 0.95
    rows[-1, 0] = np.nan
    for actions, statuses in exported_decisions(pond, tmp_path, rows, proposed):
        np.testing.assert_array_equal(actions[:-1], expected)
        assert statuses.tolist() == [*changed, -1]
        assert np.isnan(actions[-1]).all()


def test_exports_take_the_same_discrete_decisions(ice, tmp_path):
    rows, proposed = np.array([[0.0], [3], [3], [3]]), np.array([1, 1, 2, 0])
    for actions, statuses in exported_decisions(ice[1], tmp_path, rows, proposed):
        assert actions[:3].tolist() == [1, 2, 2]
        assert statuses.tolist() == [0, 1, 0, -1]


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.spaces.Box(-2, 1, (3,)),
        gymnasium.spaces.Box(-1, 1, (6,)),
        gymnasium.spaces.MultiDiscrete([3, 2]),
        gymnasium.spaces.MultiBinary(7),
    ],
)
def test_each_bin_holds_its_own_legal_action(space):
    actions = Actions.of(space)
    taken = actions.from_uniform(np.random.default_rng(0).random((200, actions.size)))
    bins = ActionBins.of(actions, taken)
    assert bins.bins_of(bins.actions).tolist() == list(range(len(bins.actions)))
    assert len(bins.actions) >= 6
    assert all(space.contains(action) for action in actions.unflatten(bins.actions))


def test_a_stored_shield_needs_no_task_and_must_be_the_certified_one(ice, tmp_path):
    run = vae_mdp.load(shutil.copytree(ice[0].path, tmp_path / "moved"))
    (stored,) = run.shields
    assert stored(TILES, RUNNING).tolist() == ice[1](TILES, RUNNING).tolist()
    assert repr(stored) == repr(ice[1])
    sent = pickle.loads(pickle.dumps(stored))
    assert sent(TILES, RUNNING).tolist() == stored(TILES, RUNNING).tolist()
    assert sent.certificate.table()["seed"].tolist() == stored.certificate.seeds
    assert run.certificate is None
    (run.path / "shields/0001.rule.npz").write_bytes(b"other")
    with pytest.raises(vae_mdp.InputError, match="not the shield that was certified"):
        _ = run.shields


def test_bad_input_is_refused_and_stores_nothing(ice):
    run, shield = ice
    for proposed, cause in (([1, 1, 1, 0], "no action 0"), ([1.5] * 4, "1.5"), ([1], "shape")):
        with pytest.raises(vae_mdp.InputError, match=cause):
            shield(TILES, proposed)
    for arguments, cause in (
        ({"property": [SAFE, SAFE]}, "one property"),
        ({"property": 'P>=0.9 [G !"sliped"]'}, "sliped"),
        ({"property": SAFE, "max_return_loss": -1}, "max_return_loss"),
    ):
        with pytest.raises(vae_mdp.InputError, match=cause):
            run.shield(**arguments)
    assert len(run.shields) == 1


def test_the_commands_report_a_miss_with_status_1(tmp_path, capsys):
    folder = untrained_run(ice_task(CostlyIce), tmp_path / "run").path
    run_dir, first, again = f"--run_dir={folder}", tmp_path / "a.c", tmp_path / "b.c"
    flags = [run_dir, f"--task={ROOT / 'tests/planning_toys.py'}:COSTLY_ICE", "--workers=1"]
    assert main(["explore", *flags, "--episodes=12"]) == 0
    budget = ["--exploring_episodes=300", "--episodes=100"]
    assert main(["shield", *flags, f"--property={SAFE}", *budget, f"--output={first}"]) == 1
    assert "best trade-off" in capsys.readouterr().out
    assert "<h2>Shield 1</h2>" in (folder / "report.html").read_text()
    assert main(["export", run_dir, "--shield=1", f"--output={again}"]) == 0
    assert first.read_bytes() == again.read_bytes()
    assert main(["export", run_dir, "--shield=2", f"--output={again}"]) == 2


@pytest.mark.parametrize(
    ("failures", "finalists"),
    [
        ([0] * 9, [0, 3, 6]),
        ([1, 0, 0, 0, 0, 0], [1, 3, 5]),
        ([3, 2, 1, 0, 0], [3, 4, 2]),
    ],
)
def test_finalists_are_spread_over_the_shields_that_failed_alike(failures, finalists):
    signature, ones = signature_of(ice_task()), np.ones(100)
    walker = load_policy(lambda tiles: np.full(len(tiles), Ice.RUN), signature)
    with Sampler(ice_task(), walker, 1) as sampler:
        trials = Trials(sampler, parse(SAFE, signature), range(24), max_loss=1e6)
        found = trials.finalists(
            [
                Candidate(None, np.arange(100) < count, ones, overrides * ones, ones)
                for overrides, count in enumerate(failures)
            ]
        )
    assert [one.overrides[0] for one in found] == finalists


@pytest.mark.long
def test_the_other_kind_of_plan_is_tried_if_the_first_is_not_safe(tmp_path):
    """On this seed, plans that count overrides fail in 1% of episodes or lose a fifth."""
    run = vae_mdp.abstract(
        noisy.ledge, noisy.ledge_teacher, tmp_path, 4, episodes=2, fitting_episodes=2
    )
    record = run.shield('P>=0.99 [G !"fell"]', episodes=100, workers=1).to_dict()
    chosen = record["candidates"][record["chosen"]]
    assert chosen["failures"] <= 0.01 / 3 and chosen["return"] >= record["floor"]
