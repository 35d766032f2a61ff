"""The manual's examples and the notebooks run as they are written."""

import contextlib
import doctest
import io
import os
import pkgutil
import re
import shlex

import nbclient
import nbformat
import pytest

import vae_mdp
from tests.toys import ROOT
from vae_mdp.cli.main import main


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def python(source):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(source, {})
    return printed.getvalue()


def shell(lines):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for program, *arguments in map(shlex.split, lines.splitlines()):
            assert (program, main(arguments)) == ("vae-mdp", 0)
    return printed.getvalue()


@pytest.mark.long
def test_your_own_task(tmp_path):
    task, training = blocks("your-own-task.md", "python")
    (tmp_path / "room.py").write_text(task)
    assert "HOLDS" in python(training)
    printed = shell(blocks("your-own-task.md", "shell")[1])
    assert "2,000 episodes" in printed
    assert (tmp_path / "room.c").exists()


def test_model_checkers(cartpole, tmp_path):
    (tmp_path / "runs").mkdir()
    cartpole.rename(tmp_path / "runs/demo")
    printed = shell("".join(blocks("model-checkers.md", "shell")))
    assert "the real probability is" in printed.splitlines()[2]
    certain = """--property=P=? [G<=3 "safe_position"]"""  # No cart gets that far so soon.
    assert "Covered by the support graph, on all" in shell(
        f"vae-mdp check --run_dir=runs/demo '{certain}'"
    )
    printed = python(*blocks("model-checkers.md", "python"))
    assert float(printed.splitlines()[1].split()[-1]) > 195


def test_certifying(tmp_path):
    task, certifying, agent, _ = blocks("certifying.md", "python")
    (tmp_path / "lake.py").write_text(task)
    assert "No claim shows the policy behind" in python(certifying + agent)


@pytest.mark.long
@pytest.mark.long
def test_search(tmp_path):
    task, searching = blocks("search.md", "python")
    (tmp_path / "ferry.py").write_text(task)
    small = "=requirement, fitting_episodes=100, episodes=20, workers=1)"
    printed = python(searching.replace("=requirement)", small).replace("10_000", "2000, workers=1"))
    assert printed.startswith("FOUND")
    assert printed.endswith("True\n")


@pytest.mark.long
def test_monitors(tmp_path):
    task, making, counting = blocks("monitors.md", "python")
    (tmp_path / "tank.py").write_text(task)
    small = "episodes=150, workers=1"
    making = making.replace("=requirement)", f"=requirement, fitting_episodes=20, {small})")
    making = making.replace("=0.05)", f"=0.05, training_episodes=200, {small})")
    printed = python(making + counting)
    counts = re.findall(r"(?:Recall|False alarms): (\d+ of \d+)", printed)
    assert printed.splitlines()[-1] == " and ".join(counts)


@pytest.mark.long
def test_abstracting():
    (example,) = blocks("abstracting.md", "python")
    small = "fitting_episodes=10, episodes=60, workers=1, properties="
    assert "the real probability is" in python(example.replace("properties=", small))


@pytest.mark.long
def test_shields(tmp_path):
    task, making, remembering, _ = blocks("shields.md", "python")
    (tmp_path / "ledge.py").write_text(task)
    source = re.sub(
        r"(abstract\(.*)\)", r"\1, fitting_episodes=10, episodes=20)", making + remembering
    )
    source = re.sub(r"(run.shield\(.*)\)", r"\1, exploring_episodes=480, episodes=100)", source)
    assert python(f"{source}print(state[0, 1])").endswith("\n60\n")


def test_releasing():
    comparing, testing = blocks("releasing.md", "python")
    assert python(comparing).startswith("FAILED: of 4 cells, 2 failed, 2 passed")
    python(f"{testing}\ntest_the_policy_keeps_the_pole_up()")


@pytest.mark.long
def test_the_docstrings_examples(cartpole, tmp_path):
    (tmp_path / "runs").mkdir()
    cartpole.rename(tmp_path / "runs/demo")
    names = {
        name: getattr(vae_mdp, name)
        for name in (
            "Agent",
            "Task",
            "abstract",
            "certify",
            "compare",
            "distill",
            "load",
            "replay",
            "Run",
        )
    }
    runner, finder = doctest.DocTestRunner(), doctest.DocTestFinder()
    for name, documented in names.items():
        known = {**names, "run": vae_mdp.load("runs/demo")}
        results = [runner.run(test) for test in finder.find(documented, globs=known)]
        assert (sum(r.failed for r in results), any(r.attempted for r in results)) == (0, True), (
            name
        )


def test_the_method_page_names_functions_that_exist():
    names = re.findall(r"`(\w+\.\w+\.[\w.]+)`", (ROOT / "docs/method.md").read_text())
    assert len(names) > 20
    assert all(callable(pkgutil.resolve_name(f"vae_mdp.{name}")) for name in names)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb")))
@pytest.mark.long
def test_a_notebook_runs_in_a_real_kernel(name, tmp_path):
    if name == "hopper_story" and "HOPPER_AGENT" not in os.environ:
        pytest.skip("it takes 20 minutes, MuJoCo, and the path of an agent in HOPPER_AGENT")
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    client = nbclient.NotebookClient(notebook, timeout=1200)
    client.execute(cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = {kind for output in outputs for kind in output.get("data", {})}
    assert shown >= {"text/html", "image/png", "application/vnd.jupyter.widget-view+json"}
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
