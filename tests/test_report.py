"""The report follows the run, and what it draws is bounded."""

import shutil

import gymnasium
import numpy as np
import pytest

import vae_mdp
from tests.planning_toys import untrained_run
from tests.toys import ROOT
from vae_mdp.report import limits


@pytest.fixture
def drawn(monkeypatch):
    figures = []

    def image(figure):
        figures.append(figure)
        return "data:image/png;base64,AAAA"

    monkeypatch.setattr("vae_mdp.report.page._image", image)
    return figures


def test_the_report_follows_certify_and_refine_and_redraws_only_what_changed(tmp_path, drawn):
    run = vae_mdp.load(shutil.copytree(ROOT / "tests/data/format2", tmp_path / "run"))
    page, bound = run.report(), "refined model&#39;s answers are within"
    drawn.clear()
    run.certify('P>=0.123 [G<=2 "safe_angle"]', 20)
    assert "0.123" in page.read_text() and bound in page.read_text()
    assert len(drawn) == 2  # The property over time, and the shield.
    run.refine(episodes=20)
    assert (
        bound not in page.read_text()
        and '<td style="text-align:left">refined' not in page.read_text()
    )
    assert "0.123" in page.read_text() and "Transition loss L_P" in page.read_text()


class Wide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (20,))
    action_space = gymnasium.spaces.Box(-1, 1, (10,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(20, np.float32), {}

    def step(self, action):
        return self.np_random.random(20, np.float32), 0.0, self.np_random.random() < 0.3, False, {}


@pytest.mark.long
def test_a_large_task_gets_few_figures_and_the_page_says_so(tmp_path, drawn):
    labels = {f"l{i}": lambda obs, i=i: obs[:, i] > 2 for i in range(20)}
    task = vae_mdp.Task(Wide, labels=labels, horizon=100_000, reward_range=(0, 1))
    run = untrained_run(task, tmp_path / "run")
    texts = [*(f'P<=0.9 [F "l{i}"]' for i in range(19)), 'P>=0.9 [F "l19"]']
    run.certify(texts, 20)
    page = (run.path / "report.html").read_text()
    assert "the figures of 14 of the 20 properties" in page and "horizon is long" in page
    assert len(drawn) == 6 + limits.PROPERTIES + 1
    (episode,) = [figure for figure in drawn if figure.axes[0].get_title().startswith("Seed")]
    assert "12 observed numbers, 2 action dimensions, 8 labels" in episode.axes[0].get_title()
    assert "l19" in [label.get_text() for label in episode.axes[-1].get_yticklabels()]
    assert run.figures()[f"over time {texts[18]}"].axes
