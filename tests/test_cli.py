import dataclasses
import json
import re
import shlex
import subprocess
import sys

import pytest

import vae_mdp
from tests.toys import ROOT, run_command
from vae_mdp.cli.main import main
from vae_mdp.vae.config.training import Config

SAFE = '[G "safe_angle"]'


def test_help_lists_every_setting(capsys):
    assert main(["train", "--help"]) == 0
    printed = capsys.readouterr().out
    for field in dataclasses.fields(Config):
        assert f"--{field.name} " in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --config=cartpole", "--run_dir is required"),
        ("train --run_dir=RUN", "no task"),
        ("train --run_dir=RUN --config=cartpol", "Did you mean 'cartpole'"),
        ("train --run_dir=RUN --config=cartpole --setps=5", "--setps. Did you mean 'steps'"),
        ("train --run_dir=RUN --config=cartpole --steps=lots", "--steps=lots"),
        ("train --run_dir=RUN --config=cartpole --relabel=2", "relabel must lie in [0, 1]"),
        ("train --run_dir=RUN --config=cartpole --learning_rate=nan", "learning_rate must"),
        ("train --run_dir=RUN --config=cartpole --latent_bits=3", "2 labels"),
        ("train --run_dir=RUN --config=cartpole --delta=0", "delta must"),
        ("train --run_dir=RUN --config=cartpole --epsilon=0.1 --episodes=5", "give epsilon alone"),
        ("train --run_dir=RUN --config=cartpole --epsilon=1e-9", "needs over"),
        ("train --run_dir=RUN --config=cartpole --property=P", "ends too early"),
        ("train --run_dir=RUN --task=absent.py:task", "does not exist"),
        ("certify --task=cartpole", "or --task and --teacher"),
        ("certify --task=cartpole --teacher=cartpole --properties=RUN", "cannot read"),
        ("check --run_dir=RUN", "not a run folder"),
        ("check --run_dir=RUN extra", "unexpected argument"),
    ],
)
def test_bad_input_is_named_without_a_traceback(arguments, message, tmp_path, capsys):
    assert main(arguments.replace("RUN", str(tmp_path / "run")).split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert ("Traceback" in printed.err, printed.out, list(tmp_path.iterdir())) == (False, "", [])


def test_the_exit_status_gates_on_thresholds_and_certificates_are_kept(cartpole):
    def certify(operator):
        return main(
            ["certify", f"--run_dir={cartpole}", "--epsilon=0.2", f"--property={operator} {SAFE}"]
        )

    assert [certify(operator) for operator in ("P>=0.5", "P>=0.9999", "P<=0.5")] == [0, 1, 1]
    kept = [json.loads(path.read_text()) for path in sorted(cartpole.glob("certificates/*"))]
    assert [content["number"] for content in kept] == [1, 2, 3, 4]
    assert kept[-1] == json.loads((cartpole / "certificate.json").read_text())
    assert main(["check", f"--run_dir={cartpole}", f"--property=P<=0.5 {SAFE}"]) == 1


def test_worker_processes_start_quietly(cartpole):
    done = run_command("certify", f"--run_dir={cartpole}", "--episodes=2", "--workers=2")
    assert done.returncode == 0
    assert all(line.startswith("Certifying") for line in done.stderr.splitlines() if line)


def test_the_printed_command_replays_the_counterexample(cartpole, capsys):
    main(
        ["certify", f"--run_dir={cartpole}", "--episodes=20", '--property=P>0.5 [F !"safe_angle"]']
    )
    (line,) = re.findall("counterexample: vae-mdp (.*)", capsys.readouterr().out)
    assert main(shlex.split(line)) == 0
    run, printed = vae_mdp.load(cartpole), capsys.readouterr().out
    (claim,) = run.certificate.to_dict()["properties"].values()
    assert "{steps} steps, return {return:g}".format(**claim["counterexample"]) in printed
    assert "teacher, if it differs\tpredicted P>0.5" in printed
    assert run.replay(claim["counterexample"]["seed"]) == claim["counterexample"]


def test_a_trained_run_needs_no_tensorflow_and_help_no_scipy(cartpole, tmp_path):
    program = f"""
import sys
from vae_mdp.cli.main import main
assert main(["train", "--help"]) == 0 and "scipy" not in sys.modules
exports = "export --output=m.prism", "export --output=c.c"
for words in ["certify --episodes=5", "check", *exports, "report"]:
    assert main([*words.split(), {f"--run_dir={cartpole}"!r}]) == 0
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    page = (cartpole / "report.html").read_text()
    assert page.count('src="data:image/') == page.count("src=") >= 6
    assert "Certificate 2" in page


def test_outputs_expand_the_home_folder_and_spare_other_files(cartpole, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.props").write_text("precious")
    run_dir, controller = f"--run_dir={cartpole}", cartpole / "controller.npz"
    statuses = [main(["export", run_dir, f"--output=~/{name}.drn"]) for name in ("a", "a", "mine")]
    assert (statuses, (tmp_path / "a.drn").exists()) == ([0, 0, 2], True)
    assert (tmp_path / "mine.props").read_text() == "precious"
    assert main(["report", run_dir, f"--output={controller}"]) == 2
    assert controller.read_bytes().startswith(b"PK")


def test_a_missing_extra_names_its_install_command(cartpole, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    assert main(["check", f"--run_dir={cartpole}", "--engine=storm"]) == 2
    assert 'pip install ".[storm]"' in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["teacher", "output"])
def test_a_distilled_run_certifies_only_its_controller(flag, capsys):
    assert main(["certify", f"--run_dir={ROOT / 'tests/data/format3'}", f"--{flag}=cartpole"]) == 2
    assert f"takes no --{flag}" in capsys.readouterr().err
