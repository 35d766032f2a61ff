"""Policies with memory, masks or images that need no PyTorch, held against plain loops."""

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import vae_mdp
from tests.planning_toys import Ice, ice_task, untrained_run
from tests.toys import BRIEF, SIGN
from vae_mdp import InputError, Teacher
from vae_mdp.cli.main import main
from vae_mdp.policies.loading import load_policy
from vae_mdp.sampling import checked, sampler
from vae_mdp.tasks.task import signature_of


class Paying(gymnasium.Env):
    """Pays the action times a random weight, for two to five steps."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-99, 99, (1,))

    def show(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 6)
        return self.show(), {}

    def step(self, action):
        self.left -= 1
        reward = float(np.sum(action) * self.np_random.uniform(0.5, 1))
        return self.show(), reward, self.left == 0, False, {}


class Choosing(Paying):
    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def show(self):
        self.legal = self.np_random.permutation([True, True, False])
        return self.np_random.uniform(0.1, 1, 3).astype(np.float32)

    def action_masks(self):
        return self.legal


def screen(*shape, high=255):
    class Screen(Paying):
        observation_space = spaces.Box(0, high, shape, np.uint8)
        action_space = spaces.Box(-999, 999, (1,))

        def show(self):
            return self.np_random.integers(high + 1, size=shape, dtype=np.uint8)

    return Screen


def task_of(make):
    return vae_mdp.Task(make, horizon=9, reward_range=(-999, 999))


def check(make, policy, new_episode):
    """Certify, and compare with a loop in which `new_episode()` gives act(observation, env)."""
    certificate = vae_mdp.certify(task_of(make), policy, episodes=20, workers=1)
    env, total = make(), 0.0
    for seed in certificate.seeds:
        (observation, _), act, done = env.reset(seed=seed), new_episode(), False
        while not done:
            observation, reward, done, *_ = env.step(act(observation, env))
            total += reward
    assert not certificate.void
    assert certificate.return_.estimate == pytest.approx(total / 20, rel=1e-5, abs=1e-6)
    return certificate


def summing(total=0.0):
    def act(observation, _):
        nonlocal total
        total = total + observation
        return total

    return act


@pytest.fixture(autouse=True)
def in_batches(monkeypatch):
    monkeypatch.setattr(sampler, "SECONDS_WORTH_BATCHES", 0)
    monkeypatch.setattr(sampler, "_SLOW_STEP_SECONDS", 1)
    monkeypatch.setattr(checked, "_CHEAP_SECONDS", 0.02)


@pytest.fixture
def saved(tmp_path):
    def save(graph):
        text = f'<ir_version: 8, opset_import: ["" : 13]> teacher {graph}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / "policy.onnx")
        return tmp_path / "policy.onnx"

    return save


class InState:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        assert episode_start.tolist() == [state is None] * len(observation)
        total = observation + (state["total"] if state else 0)
        return total, {"total": total}


class InItself:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.total = observation + (0 if episode_start[0] else self.total[: len(observation)])
        return self.total, None


class Signing:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return (observation[:, 0] > 0).astype(int), None


@pytest.mark.parametrize(
    ("policy", "is_batched"),
    [(InState(), True), (InItself(), False), (vae_mdp.Agent(summing), True)],
)
def test_any_memory_starts_anew_with_each_episode(policy, is_batched):
    assert (check(Paying, policy, summing).independence.batch > 1) == is_batched
    assert not load_policy(policy, signature_of(task_of(Paying))).reactive


@pytest.mark.long
def test_a_model_without_memory_is_a_teacher(tmp_path):
    run = vae_mdp.distill(SIGN, Signing(), tmp_path, replay="local", **BRIEF)
    assert run.certificate.return_.difference.baseline == 5


def test_a_model_with_a_state_plays_under_a_shield(tmp_path):
    class Running:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full(len(observation), Ice.RUN), (state or 0) + 1

    run, text = untrained_run(ice_task(), tmp_path), 'P>=0.95 [G !"slipped"]'
    assert run.shield(text, Running(), exploring_episodes=600, episodes=300, workers=1).passed


def test_a_file_with_the_task_and_both_policies_runs_once(tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(
        "import vae_mdp\n"
        "print('Running the file')\n"
        "task = vae_mdp.Task('CartPole-v1', reward_range=(0, 1), horizon=50)\n"
        "left = vae_mdp.Agent(lambda: lambda observation, info: 0)\n"
        "named = 'cartpole'"
    )
    task, left, named = (f"{file}:{name}" for name in ("task", "left", "named"))
    flags = [f"--task={task}", f"--teacher={named}", f"--baseline={left}"]
    assert main(["certify", *flags, "--episodes=5", "--workers=1"]) == 0
    assert capsys.readouterr().out.count("Running the file") == 1
    certificate = vae_mdp.certify(task, named, episodes=5, baseline=left, workers=1)
    assert capsys.readouterr().out.count("Running the file") == 1
    assert certificate.return_.difference.baseline < 12 < certificate.return_.estimate
    for policy, message in [(f"{file}:right", "no policy named 'right'"), (file, ":variable")]:
        with pytest.raises(InputError, match=message):
            vae_mdp.certify(task, policy)


def summer(before, after, default=""):
    return f"""(float[n, 1] obs, float[n, 1] {before}) => (float[n, 1] action, float[n, 1] {after})
        {default} {{ {after} = Add(obs, {before})  action = Identity({after}) }}"""


@pytest.mark.parametrize(
    "names", [("state_in", "state_out"), ("h0", "hn"), ("hidden", "next_hidden")]
)
def test_an_onnx_state_is_paired_by_name(saved, names):
    certificate = check(Paying, saved(summer(*names)), summing)
    assert f"state {names[0]!r} from {names[1]!r}" in certificate.policy.description


def test_an_onnx_state_is_named_where_the_file_does_not_tell(saved, tmp_path):
    path = saved(summer("a", "b"))
    with pytest.raises(InputError, match="--teacher_state=INPUT=OUTPUT"):
        check(Paying, path, summing)
    zero = check(Paying, Teacher(path, state={"a": "b"}), summing)
    two = check(Paying, Teacher(path, state={"a": "b"}, initial_state={"a": 2}), lambda: summing(2))
    assert zero.policy.sha256 != two.policy.sha256
    flags = [f"--teacher={path}", "--teacher_state=a=b", "--teacher_initial_state=a=2"]
    (file := tmp_path / "mine.py").write_text(
        f"from {__name__} import Paying, task_of\ntask = task_of(Paying)"
    )
    assert main(["replay", f"--task={file}:task", *flags, "--seed=0"]) == 0
    for options, message in [
        ({"state": {"a": "c"}}, "no output 'c'"),
        ({"state": {"a": "b"}, "initial_state": {"a": [1, 2, 3]}}, "an array of shape"),
        ({"initial_state": {"a": 1}}, "not a state input"),
    ]:
        with pytest.raises(InputError, match=message):
            check(Paying, Teacher(path, **options), summing)


def test_an_onnx_state_starts_at_the_value_that_the_file_gives_it(saved):
    path = saved(summer("h", "h_out"))
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[3]]), "h"))
    onnx.save(model, path)
    check(Paying, path, lambda: summing(3))


def test_a_state_that_acts_only_later_and_a_start_flag_are_carried(saved):
    path = saved("""(float[1, 1] obs, float[1, 1] h_in, float[1, 1] c_in, float[1] episode_start)
        => (float[1, 1] action, float[1, 1] c_out, float[1, 1] h_out)
        { action = Add(h_in, episode_start)  h_out = Neg(c_in)  c_out = Neg(obs) }""")

    def delayed():
        line = [1.0, 0.0]
        return lambda observation, _: line.append(observation) or line.pop(0)

    check(Paying, path, delayed)


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_an_onnx_mask_comes_from_the_environment(saved, batch):
    def masking(name, operator="Mul"):
        return saved(f"""(float[{batch}, 3] obs, float[{batch}, 3] {name}) => (float[{batch}, 3] y)
            {{ y = {operator}(obs, {name}) }}""")

    def best():
        return lambda observation, env: np.argmax(observation * env.legal)

    check(Choosing, masking("action_masks"), best)
    check(Choosing, Teacher(masking("z"), mask="z"), best)
    with pytest.raises(InputError, match="may be an action mask"):
        check(Choosing, masking("invalid_mask"), best)
    with pytest.raises(InputError, match="its mask forbids"):
        check(Choosing, masking("mask", "Sub"), best)
    with pytest.raises(InputError, match="needs an action mask"):
        check(type("Unmasked", (Choosing,), {"action_masks": None}), masking("mask"), best)


def second_number(kind, shape, divisor=1):
    """A network whose action is the second number of its input."""
    return f"""({kind}[n, {shape}] x) => (float[n] y) {{
        divisor = Constant <value = float {{{divisor}}}> ()  one = Constant <value = int64 {{1}}> ()
        numbers = Cast <to = 1> (x)  scaled = Div(numbers, divisor)  flat = Flatten(scaled)
        y = Gather <axis = 1> (flat, one) }}"""


@pytest.mark.parametrize(
    ("make", "graph", "options", "index", "divisor"),
    [
        (screen(4, 5, 3), second_number("uint8", "4, 5, 3"), {}, (0, 0, 1), 1),
        (screen(90, 80, 3), second_number("float", "3, 90, 80", 255), {}, (0, 1, 0), 255),
        (screen(3, 4, 5), second_number("uint8", "4, 5, 3"), {}, (1, 0, 0), 1),
        (screen(4, 5, high=2), second_number("float", "1, 4, 5"), {}, (0, 1), 1),
        (
            screen(4, 5, 3),
            second_number("float", "3, h, w"),
            {"pixel_divisor": 255},
            (0, 1, 0),
            255,
        ),
        (screen(3, 3, 3), second_number("uint8", "3, 3, 3"), {"channels": "first"}, (0, 1, 0), 1),
        (screen(4, 5, 3), second_number("uint8", "a, b, c"), {"channels": "last"}, (0, 0, 1), 1),
    ],
)
def test_an_onnx_image_is_fed_as_the_file_or_the_user_says(
    saved, make, graph, options, index, divisor
):
    def pixel():
        return lambda observation, _: observation[index] / divisor

    check(make, Teacher(saved(graph), **options), pixel)
    for name in options:
        with pytest.raises(InputError, match=f"--teacher_{name}="):
            check(make, saved(graph), pixel)


def test_an_agents_parts_are_not_taken_for_a_function():
    for policy in (summing(), InState):
        with pytest.raises(InputError, match=r"vae_mdp\.Agent"):
            vae_mdp.certify("cartpole", policy)


def test_an_option_that_does_not_apply_is_refused():
    for policy in (Teacher("cartpole", mask="m"), Teacher(Signing(), output="y")):
        with pytest.raises(InputError, match="the option"):
            vae_mdp.certify("cartpole", policy)
