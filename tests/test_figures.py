import io

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import imread

from vae_mdp.report import progress


@pytest.mark.parametrize("survivor", range(1000, 1003))
def test_a_collapse_from_thousands_of_states_to_one_is_drawn(survivor):
    history = [
        {"step": 1, "codes": list(range(5000)), "visits": [1] * 5000, "latent_states_used": 5000},
        {"step": 2, "codes": [survivor], "visits": [9], "latent_states_used": 1},
    ]
    figure = progress.state_use({"history": history})
    pixels = imread(io.BytesIO(figure._repr_png_()))
    panel = figure.axes[0]
    assert np.allclose(panel.collections[0].get_array().sum(axis=0), 1)
    left, right = panel.get_position().intervalx
    last_validation = pixels[:, int((left + 3 * right) / 4 * pixels.shape[1])]
    assert np.isclose(last_validation, colormaps["Blues"](1.0), atol=0.01).all(axis=1).any()


def test_the_replay_histograms_show_each_run_as_drawn_above_its_corrected_one():
    def run(drawn, corrected):
        histograms = {"as_drawn": np.eye(32)[drawn], "corrected": np.eye(32)[corrected]}
        return {"history": [{"step": step, "histograms": histograms} for step in (10, 20)]}

    figure = progress.replay_histograms({"bucket": run(3, 4), "uniform": run(5, 6)})
    peaks = {
        axis.get_title(): axis.collections[0].get_array().argmax(axis=0).tolist()
        for axis in figure.axes[:4]
    }
    assert list(peaks.items()) == [
        ("bucket, as drawn", [3, 3]),
        ("uniform, as drawn", [5, 5]),
        ("bucket, corrected", [4, 4]),
        ("uniform, corrected", [6, 6]),
    ]
