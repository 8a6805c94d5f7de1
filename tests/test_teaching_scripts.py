"""Each script tells its model twice, and the two must give the data the same density."""

import runpy

import jax
import numpy as np
import pytest
import support
from kernels.helpers import quick_jit
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import seqppl
from seqppl import zoo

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
        return [log_density(form, (y,), {}, values)[0] for form in (seqppl.marginalize(forms["story"]), forms["model"])]

    story, model = both(values)
    assert model == pytest.approx(float(story), rel=1e-12)


@pytest.mark.parametrize("name", ["conditional_random_field", "label_bias", "recurrent_network"])
def test_models_of_symbols_agree_with_their_stories(name, float64):
    forms, y = script(name), np.array([2, 0, 1, 1])
    arguments = (y,) if name == "recurrent_network" else (y, np.random.default_rng(0).normal(size=(4, 2)), 3)

    def density(form):
        return log_density(handlers.seed(forms[form], 0), arguments, {}, {})[0]

    story, model = quick_jit(lambda: (density("story"), density("model")))()
    assert model == pytest.approx(float(story), rel=1e-12)


def test_word_vectors_agree_with_their_story(float64):
    model = zoo.WordVectors(dimensions=2, window=1, negatives=1, min_count=1, subsample=0)
    values = dict(zip(("vectors", "contexts"), np.random.default_rng(0).normal(size=(2, 2, 2)), strict=True))
    story = script("word_vectors")["story"]
    # Each of the two words has the other as its context, and one of the two as its noise.
    possible = [
        log_density(story, (np.array([0, 1, 0, 1]), np.array([1, 0, *noise]), np.array([1, 1, 0, 0]), 2, 2), {}, values)
        for noise in np.ndindex(2, 2)
    ]
    found = log_density(model, ([["a", "b"]],), {}, values)[0]
    assert sum(np.isclose(found, density, rtol=1e-12) for density, _ in possible) == 1


def test_label_bias_misleads_the_memm_and_not_the_crf(capsys):
    script("label_bias", run_name="__main__")
    memm, crf = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert memm == pytest.approx(0.25, abs=0.03) and crf > 0.9


def test_the_linear_system_agrees_with_its_story(float64):
    forms, y, values = (
        script("linear_dynamical_system"),
        900 + 100 * Y,
        {"level_sd": 40.0, "observation_sd": 120.0},
    )

    def joint(x):
        return log_density(forms["story"], (y,), {}, values | {"before": x[0], "x": x[1:]})[0]

    # The joint density is Gaussian in the states, so Laplace's integral is exact.
    at = np.r_[900.0, y]
    value, slope, hessian = jax.jit(lambda x: (joint(x), jax.grad(joint)(x), jax.hessian(joint)(x)))(at)
    laplace = stats.multivariate_normal(-np.linalg.solve(hessian, slope), np.linalg.inv(-hessian))
    for form in (forms["model"], seqppl.marginalize(forms["story"])):
        found = jax.jit(lambda form=form: log_density(form, (y,), {}, values)[0])()
        assert found == pytest.approx(float(value - laplace.logpdf(0 * at)), rel=1e-10)


def test_stochastic_volatility_agrees_with_its_story(float64):
    forms, values = script("stochastic_volatility"), {"level": -0.3, "persistence": 0.8, "sd": 0.5}

    def given_a_path(key):
        trace = handlers.trace(handlers.substitute(handlers.seed(forms["story"], key), values)).get_trace(Y)
        return trace["y"]["fn"].log_prob(trace["y"]["value"]).sum()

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
        ("conditional_random_field", "CRF() tags 9"),
        ("word_vectors", "king is to queen"),
        ("recurrent_network", "The GRU goes on"),
    ],
)
def test_a_script_fits_its_data_without_a_warning(name, finding, capsys):
    script(name, run_name="__main__")
    assert finding in capsys.readouterr().out
