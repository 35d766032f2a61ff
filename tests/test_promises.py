"""Programs written for a release, and what it stored, go on working."""

import json
import runpy
import shutil

import pytest

import vae_mdp
from benchmarks import noisy
from tests.toys import ROOT
from vae_mdp import InputError
from vae_mdp.policies.files import shipped_name
from vae_mdp.runs.folder import RunFolder
from vae_mdp.vae.training.checkpoint import Checkpoint

DATA = ROOT / "tests/data"


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """Half of a paper/cartpole run, begun with another teacher than that config names today."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(DATA / "format1-unfinished", tmp_path / "run")


def test_a_program_for_release_0_1_resumes_its_half_finished_run(unfinished):
    before = RunFolder(unfinished).description
    history = Checkpoint.load(unfinished / "checkpoint.npz").history
    runpy.run_path(str(DATA / "program_for_0_1.py"))
    folder = RunFolder(unfinished)
    assert [entry["step"] for entry in history] == [100]
    assert folder.training["history"][:1] == history
    assert before["config"].items() <= folder.description["config"].items()
    assert shipped_name(folder.description["teacher_sha256"]) == "cartpole"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"teacher": "cartpole_plain"}, "teacher_sha256 was"), ({"steps": 300}, "steps was 200")],
)
def test_what_contradicts_a_stored_run_is_refused(unfinished, arguments, message):
    with pytest.raises(InputError, match=message):
        vae_mdp.distill(run_dir=unfinished, config="paper/cartpole", **arguments)


@pytest.mark.parametrize("name", ["format1", "format2", "format3"])
def test_a_stored_run_opens_whole(name, tmp_path):
    path = shutil.copytree(DATA / name, tmp_path / "run")
    run, folder = vae_mdp.load(path), RunFolder(path)
    samples, stored = folder.samples, json.loads((path / "certificate.json").read_text())
    assert run.controller.latent_states(samples.observations).tolist() == samples.codes.tolist()
    assert stored.items() <= run.certificate.to_dict().items()
    for text, claim in stored["properties"].items():
        answer = run.check(text).to_dict()["properties"][text]
        assert answer["predicted"] == pytest.approx(claim["predicted"])
        if name != "format1":
            lower, upper = run.certificate.bounds(text)
            assert claim["lower"] <= lower <= claim["estimate"] <= upper <= claim["upper"]
    if name != "format1":
        (shield,) = run.shields
        assert shield.certificate.episodes == 20
        assert shield(samples.observations[:3], [0, 0, 0]).shape == (3,)
        assert "thin_share" in run.check(model="explored").to_dict()["properties"][text]
    assert run.report().stat().st_size > 0
    assert run.model.encode(samples.observations[:3]).shape == (3, stored["latent_bits"])
    assert run.refine(episodes=20)["states"] > 1
    assert run.certify(episodes=5).to_dict()["number"] == 2


def test_a_stored_run_of_a_policy_opens_whole(tmp_path):
    path = shutil.copytree(DATA / "format4", tmp_path / "run")
    run, stored = vae_mdp.load(path), json.loads((path / "certificate.json").read_text())
    assert stored.items() <= run.certificate.to_dict().items()
    ((text, claim),) = stored["properties"].items()
    assert run.check(text).to_dict()["properties"][text]["predicted"] == pytest.approx(
        claim["predicted"]
    )
    rows = [[-0.3, 0.3, 0.05, -0.02], [0.8, 0.4, 0.05, 0]]  # Heading into the pond, and past it.
    assert run.monitors[0](rows).tolist() == [True, False]
    pushed, passed = run.shields[0](rows, [[1, 0], [1, 0]])[:, 1]
    assert pushed > passed == 0
    assert run.report().stat().st_size > 0
    run = vae_mdp.load(path, noisy.pond, noisy.pond_teacher)
    failure = run.searches[0].failures[0]
    assert run.replay(failure["seed"])["steps"] == failure["steps"]
    assert run.certify(episodes=5).number == 2


def test_an_unfinished_run_of_format_2_resumes(tmp_path):
    path = shutil.copytree(DATA / "format2-unfinished", tmp_path / "run")
    (earlier,) = Checkpoint.load(path / "checkpoint.npz").history
    with pytest.warns(UserWarning, match="resumes with its own settings"):
        run = vae_mdp.distill(config="cartpole", run_dir=path, episodes=5)
    history = RunFolder(path).training["history"]
    assert (history[0], [entry["step"] for entry in history]) == (earlier, [50, 100])
    assert run.certificate.episodes == 5


def test_an_output_folder_of_format_2_opens_and_goes_on_counting(tmp_path):
    path = shutil.copytree(DATA / "format2-output", tmp_path / "out")
    stored = json.loads((path / "certificate.json").read_text())
    certificate = vae_mdp.Certificate.load(path)
    assert stored.items() <= certificate.to_dict().items()
    ((text, claim),) = stored["properties"].items()
    assert certificate.bounds(text)[0] >= claim["lower"] > 0
    again = vae_mdp.certify("cartpole", "cartpole", text, 5, output=path)
    assert (again.number, again.attempt) == (2, 2)


def test_an_unfinished_certificate_of_format_3_goes_on_with_its_seeds(tmp_path):
    path = shutil.copytree(DATA / "format3-unfinished-output", tmp_path / "out")
    text = 'P>=0.5 [G<=20 "safe_angle"]'
    found = vae_mdp.certify("cartpole", "cartpole", text, 12, output=path, plain_loop=True)
    assert (found.attempt, found.seed_key, found.passed) == (1, "3" * 32, True)


@pytest.mark.parametrize("name", ["format1", "format2", "format3"])
def test_reading_rewrites_no_file(name, tmp_path):
    path = shutil.copytree(DATA / name, tmp_path / "run")
    before = {file: file.read_bytes() for file in path.rglob("*.*")}
    run = vae_mdp.load(path)
    assert run.check().to_dict() and str(run) and run.shields is not None
    assert {file: file.read_bytes() for file in path.rglob("*.*")} == before


def test_a_format_1_certificate_is_about_the_files_of_format_1_beside_it(tmp_path):
    path = shutil.copytree(DATA / "format1", tmp_path / "run")
    folder = RunFolder(path)
    assert "Withdrawn" in folder.certificate().details()
    with pytest.raises(InputError, match="withdrawn"):
        folder.certificate().same_state_bounds(0.5, 0.5)
    folder.save_controller(folder.policy)
    assert folder.certificate() is None


def test_a_format_1_certificate_that_doubted_its_episodes_is_void(tmp_path):
    content = json.loads((DATA / "format1/certificate.json").read_text())
    (tmp_path / "certificate.json").write_text(json.dumps(content | {"seed_fixes_episode": False}))
    certificate = vae_mdp.Certificate.load(tmp_path)
    assert (certificate.passed, "Certify again" in certificate.void) == (False, True)
