"""The scripts on stays and on the switching VAR: each story, summed out, has the density of its distribution."""

import runpy

import jax
import numpy as np
import pytest
import support
from numpyro.infer.util import log_density

import seqppl

RNG = np.random.default_rng(0)
CHAIN = {"transition": np.array([[0.7, 0.3], [0.4, 0.6]]), "sd": np.array([0.8, 1.3])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y", "values"),
    [
        (
            "semi_markov",
            RNG.normal(1, 2, 7),
            {"stay_mean": np.array([2.0, 1.5]), "mean": np.array([0.0, 2]), "sd": 1.2},
        ),
        ("switching_var", RNG.normal(size=(6, 2)), CHAIN | {"coefficients": RNG.normal(0, 0.5, (2, 2, 2))}),
    ],
)
def test_the_story_and_the_distribution_agree(name, y, values, float64):
    forms = runpy.run_path(str(support.ROOT / "models" / f"{name}.py"))
    models = seqppl.marginalize(forms["story"]), forms["model"]
    story, model = jax.jit(lambda values: [log_density(one, (y,), {}, values)[0] for one in models])(values)
    assert model == pytest.approx(float(story), rel=1e-10)
