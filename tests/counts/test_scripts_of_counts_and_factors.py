"""Each script tells its model twice, and the two must give the data the same density."""

import runpy

import jax
import numpy as np
import pytest
import support
from numpyro.infer.util import log_density
from scipy.special import logsumexp

FACTOR = {"persistence": 0.6, "anchor": 0.8, "others": np.array([-0.5]), "noise_sd": np.array([0.7, 1.1])}


def script(name, **options):
    return runpy.run_path(str(support.ROOT / "models" / f"{name}.py"), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y", "values"),
    [
        ("counts", np.array([2.0, 0, 3]), {"level_sd": 0.7}),
        ("dynamic_factor", np.array([[0.3, -0.8], [1.4, 0.9], [-0.2, 0.1]]), FACTOR),
    ],
)
def test_the_model_is_its_story_summed_over_a_grid(name, y, values, float64):
    forms, (grid, step) = script(name), np.linspace(-6, 6, 49, retstep=True)

    def joint(x):
        return log_density(forms["story"], (y,), {}, values | {f"x_{t}": x[t] for t in range(3)})[0]

    terms = jax.jit(jax.vmap(joint))(np.stack(np.meshgrid(grid, grid, grid), -1).reshape(-1, 3))
    found = jax.jit(lambda: log_density(forms["model"], (y,), {}, values)[0])()
    assert float(found) == pytest.approx(logsumexp(terms) + 3 * np.log(step), abs=1e-5)


@pytest.mark.study
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
@pytest.mark.parametrize(("name", "finding"), [("counts", "Importance sampling"), ("dynamic_factor", "truth")])
def test_a_script_fits_its_data_without_a_warning(name, finding, capsys):
    script(name, run_name="__main__")
    assert finding in capsys.readouterr().out
