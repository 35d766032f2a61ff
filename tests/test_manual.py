"""The manual's examples and the notebooks run as they are written."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.toys import ROOT


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def execute(folder, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_your_own_task(tmp_path):
    task, training, _ = blocks("your-own-task.md", "python")
    (tmp_path / "room.py").write_text(task)
    assert "HOLDS" in execute(tmp_path, sys.executable, "-c", training)
    printed = execute(tmp_path, "sh", "-ec", blocks("your-own-task.md", "shell")[1])
    assert "2,000 fresh" in printed
    assert (tmp_path / "room.c").exists()


def test_model_checkers(cartpole, tmp_path):
    (tmp_path / "runs").mkdir()
    cartpole.rename(tmp_path / "runs/demo")
    printed = execute(tmp_path, "sh", "-ec", "".join(blocks("model-checkers.md", "shell")))
    # Reverb cannot be seeded, so some trainings give a controller that does tip the pole.
    _, predicted, standing = printed.splitlines()[:3]
    assert ("Covered by the support graph" in standing) == (float(predicted.split()[0]) == 0)
    certain = """--property=P=? [G<=3 "safe_position"]"""  # No cart gets that far so soon.
    printed = execute(tmp_path, "vae-mdp", "check", "--run_dir=runs/demo", certain)
    assert "Covered by the support graph, on all" in printed
    printed = execute(tmp_path, sys.executable, "-c", *blocks("model-checkers.md", "python"))
    assert float(printed.splitlines()[1].split()[-1]) > 195


def test_the_method_page_names_functions_that_exist():
    names = re.findall(r"`(\w+\.\w+\.[\w.]+)`", (ROOT / "docs/method.md").read_text())
    assert len(names) > 20
    assert all(callable(pkgutil.resolve_name(f"vae_mdp.{name}")) for name in names)


@pytest.mark.parametrize("name", ["cartpole_tour", "your_own_environment"])
def test_a_notebook_runs_in_a_real_kernel(name, tmp_path):
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    client = nbclient.NotebookClient(notebook, timeout=400)
    client.execute(cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = {kind for output in outputs for kind in output.get("data", {})}
    assert shown >= {"text/html", "image/png", "application/vnd.jupyter.widget-view+json"}
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
