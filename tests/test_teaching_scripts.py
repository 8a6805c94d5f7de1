"""Each script tells its model twice, and the two must give the data the same density."""

import runpy

import jax
import numpy as np
import pytest
import support
from numpyro import handlers
from numpyro.contrib import funsor
from numpyro.infer.util import log_density
from scipy import stats

Y = np.array([0.3, -0.8, 1.4, 0.9, -0.2])
TRANSITION = np.array([[0.7, 0.3], [0.4, 0.6]])


def script(name, **options):
    return runpy.run_path(str(support.ROOT / "models" / f"{name}.py"), **options)


@pytest.mark.parametrize(
    ("name", "y", "values"),
    [
        (
            "markov_chain",
            np.array([1, 1, 0, 1, 0]),
            {"initial": np.array([0.2, 0.8]), "transition": TRANSITION},
        ),
        ("autoregression", Y, {"coefficients": np.array([0.9, -0.4]), "intercept": 0.3, "noise_sd": 1.2}),
        ("hidden_markov", Y, {"transition": TRANSITION, "mean": np.array([-0.5, 1.0]), "sd": 0.8}),
    ],
)
def test_summed_models_agree_with_their_stories(name, y, values, float64):
    forms = script(name)

    @jax.jit
    def both(values):
        story = funsor.log_density(funsor.enum(forms["story"], -1), (y,), {}, values)[0]
        return story, log_density(forms["model"], (y,), {}, values)[0]

    story, model = both(values)
    assert model == pytest.approx(float(story), rel=1e-12)


def test_the_linear_system_agrees_with_its_story(float64):
    forms, y, values = (
        script("linear_dynamical_system"),
        900 + 100 * Y,
        {"level_sd": 40.0, "observation_sd": 120.0},
    )

    def joint(x):
        return log_density(forms["story"], (y,), {}, values | {f"x_{t}": x[t] for t in range(len(y))})[0]

    # The joint density is Gaussian in the states, so Laplace's integral is exact.
    value, slope, hessian = jax.jit(lambda x: (joint(x), jax.grad(joint)(x), jax.hessian(joint)(x)))(y)
    marginal = value - stats.multivariate_normal(-np.linalg.solve(hessian, slope), np.linalg.inv(-hessian)).logpdf(
        0 * y
    )
    assert jax.jit(lambda: log_density(forms["model"], (y,), {}, values)[0])() == pytest.approx(
        float(marginal), rel=1e-10
    )


def test_stochastic_volatility_agrees_with_its_story(float64):
    forms, values = script("stochastic_volatility"), {"level": -0.3, "persistence": 0.8, "sd": 0.5}

    def given_a_path(key):
        trace = handlers.trace(handlers.substitute(handlers.seed(forms["story"], key), values)).get_trace(Y)
        return sum(site["fn"].log_prob(site["value"]) for site in trace.values() if site["is_observed"])

    def by_particles(key):
        return (
            handlers.trace(handlers.substitute(forms["model"], values)).get_trace(Y)["y"]["fn"].log_likelihood(key, Y)
        )

    story, model = (
        np.exp(jax.jit(jax.vmap(estimate))(jax.random.split(jax.random.key(0), count)))
        for estimate, count in [(given_a_path, 200_000), (by_particles, 200)]
    )
    assert abs(story.mean() - model.mean()) < 4 * np.hypot(stats.sem(story), stats.sem(model)) < 0.02 * story.mean()


@pytest.mark.study
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("markov_chain", "shrank"),
        ("autoregression", "The cycle lasts 1"),
        ("hidden_markov", "1974Q4"),
        ("linear_dynamical_system", "1899"),
        ("stochastic_volatility", "1981Q2"),
    ],
)
def test_a_script_fits_its_data_without_a_warning(name, finding, capsys):
    script(name, run_name="__main__")
    assert finding in capsys.readouterr().out
