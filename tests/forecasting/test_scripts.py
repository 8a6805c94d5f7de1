"""The teaching scripts of ARIMA and of the structural model: each story has the density of its model."""

import runpy

import jax
import numpy as np
import pytest
import support
from numpyro.infer.util import log_density

Y = np.array([6.3, 5.2, 7.4, 6.9, 5.8])
CYCLE = {"level_sd": 0.4, "cycle_sd": 0.7, "observation_sd": 0.5, "period": 9.0, "damping": 0.8}


def script(name, **options):
    return runpy.run_path(str(support.ROOT / "models" / f"{name}.py"), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values", "size", "latent"),
    [
        ("arima", {"ma": np.array(-0.6), "noise_sd": 1.3}, 1, lambda x: {"first_shock": x[0]}),
        ("structural", CYCLE, 15, lambda x: {f"x_{t}": state for t, state in enumerate(x.reshape(5, 3))}),
    ],
)
def test_a_model_is_its_story_integrated(name, values, size, latent, float64):
    forms = script(name)

    def joint(x):
        return log_density(forms["story"], (Y,), {}, values | latent(x))[0]

    # The joint density is Gaussian in what is hidden, so Laplace's integral is exact.
    value, slope, hessian = jax.jit(lambda x: (joint(x), jax.grad(joint)(x), jax.hessian(joint)(x)))(np.zeros(size))
    marginal = value - (slope @ np.linalg.solve(hessian, slope) + np.linalg.slogdet(-hessian / (2 * np.pi))[1]) / 2
    assert jax.jit(lambda: log_density(forms["model"], (Y,), {}, values)[0])() == pytest.approx(float(marginal))


@pytest.mark.study
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
@pytest.mark.parametrize(("name", "finding"), [("arima", "has weight 0.2"), ("structural", "The cycle lasts 1")])
def test_a_script_fits_its_data_without_a_warning(name, finding, capsys):
    script(name, run_name="__main__")
    assert finding in capsys.readouterr().out
