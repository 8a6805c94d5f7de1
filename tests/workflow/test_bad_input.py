"""What is wrong gets a clear error, before any sampling."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import seqppl
from seqppl import zoo
from seqppl.distributions import HiddenMarkov, StateSpace
from seqppl.infer.mcmc import nuts

Y = np.random.default_rng(0).normal(size=30)
COUNTS = np.arange(30.0) % 7
TABLE = pd.DataFrame({"t": np.arange(30), "y": Y, "x": COUNTS})


@pytest.fixture(autouse=True)
def no_sampling(monkeypatch):
    monkeypatch.setattr(nuts.Chains, "__init__", lambda *_: pytest.fail("sampling started"))


def edited(values, entry):
    return [*values[:3], entry, *values[4:]]


def counts_model(transition):
    def model(y):
        rate = numpyro.sample("rate", dist.Exponential(jnp.ones(2)).to_event(1))
        numpyro.sample(
            "y",
            HiddenMarkov(jnp.full(2, 0.5), jnp.array(transition), dist.Poisson(rate), length=len(y)),
            obs=y,
        )

    return model


def unsummed(y):
    state = numpyro.sample("state", dist.Bernoulli(0.5))
    numpyro.sample("y", dist.Normal(state), obs=y)


def noisy(y):
    sd = numpyro.sample("sd", dist.HalfNormal(1))
    numpyro.sample("y", StateSpace(dist.Normal(), lambda x: dist.Normal(x, sd), dist.Normal, length=len(y)), obs=y)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (zoo.HMM(2), [], {}, "empty"),
        (zoo.AR(1), [np.nan] * 9, {}, "All values are missing"),
        (zoo.Structural(), edited(Y, np.inf), {}, "infinite"),
        (zoo.HMM(2), np.ones(20), {}, "constant"),
        (zoo.LDS(1), np.c_[Y, np.ones(30)], {}, "'y1' is constant"),
        (zoo.HMM(2), edited(Y, "high"), {}, "'high'"),
        (zoo.HMM(2, "poisson"), edited(COUNTS, -1), {}, "negative value -1.0 at time 3"),
        (zoo.HMM(2, "poisson"), edited(COUNTS, 2.5), {}, "fractional value 2.5"),
        (zoo.HMM(2, "gamma"), COUNTS, {}, "above 0"),
        (zoo.HMM(2, "von_mises"), 90 * Y, {}, "radians"),
        (zoo.HMM(2, "binomial", trials=4), COUNTS, {}, "outnumber"),
        (zoo.Markov(states="ab"), list("abac"), {}, "'c'"),
        (zoo.AR(1), np.c_[Y, Y], {}, "one column"),
        (zoo.HMM(2), Y.reshape(5, 3, 2), {}, "shape"),
        (zoo.HMM(2), np.c_[Y, 2 * Y], {}, "linear combination"),
        (zoo.AR(8), Y[:9], {}, "Too few observations"),
        (zoo.Markov(order=3), list("abc"), {}, "Too few observations"),
        (zoo.SwitchingAR(2, 4), Y[:8], {}, "Too few observations"),
        (zoo.Structural("linear"), np.arange(20.0), {}, "exactly on its trend"),
        (zoo.Markov(order=12), np.arange(500) % 50, {}, "the limit is 1,000,000"),
        (zoo.HMM(2, priors={"means": dist.Normal()}), Y, {}, "Did you mean 'mean'"),
        (zoo.HMM(2, priors={"mean": dist.Normal(np.zeros(3))}), Y, {}, "its prior has shape"),
        (zoo.HMM(2), Y, {"fixed": {"transition": [[0.9, 0.2], [0.5, 0.5]]}}, "sums to 1.1"),
        (zoo.HMM(2), Y, {"init": {"transition": [[0.9, 0.2], [0.5, 0.5]]}}, "sums to 1.1"),
        (zoo.HMM(2), Y, {"init": {"sd": -1}}, "outside the range"),
        (zoo.HMM(2), Y, {"init": {"initial": 0.5}}, "not estimated"),
        (zoo.AR(1), Y, {"fixed": {"coefficients": [1.0]}}, "not those of a stationary"),
        (zoo.HMM(2), Y, {"method": "gibbs"}, "method must be one of"),
        (zoo.HMM(2), Y, {"draws": 0}, "draws must be"),
        (zoo.HMM(2, transition="~ z"), TABLE[["y"]], {}, "covariate 'z'"),
        (
            zoo.HMM(2, transition="~ x"),
            TABLE.assign(x=edited(COUNTS, np.nan)),
            {},
            "'x' is missing or infinite at t 3",
        ),
        (zoo.HMM(2, transition="~ x"), TABLE.drop(index=7), {}, "'x' is missing or infinite at t 7"),
        (zoo.AR(1, regressors="~ np.log(x)"), TABLE, {}, "not a finite number at t 0"),
        (zoo.AR(1, regressors="~ (1 | x)"), TABLE, {"method": "mle"}, "integrated out"),
        (counts_model([[0.9, 0.2], [0.5, 0.5]]), COUNTS, {}, r"transition\[0\] sums to 1.1"),
        (
            counts_model([[0.8, 0.2], [0.5, 0.5]]),
            edited(COUNTS, 2.5),
            {},
            "2.5 at time 3 is outside the support",
        ),
        (unsummed, Y, {}, "'state' is discrete"),
        (noisy, Y, {"method": "nuts"}, "noisy estimate.*pmmh"),
    ],
)
def test_fit_refuses(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        seqppl.fit(model, data, progress=False, **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: zoo.HMM(0), "states must be"),
        (lambda: zoo.HMM(2, "normal"), "emission must be one of"),
        (lambda: zoo.HMM(2, moves=[[1, 1], [0, 0]]), "allowed move in every row"),
        (lambda: zoo.HMM(3, moves="left_to_right", initial="stationary"), "not stationary"),
        (lambda: zoo.SwitchingAR(2, 1, ("mean", "intercept")), "Choose one"),
        (lambda: zoo.SwitchingAR(5, 12), "the limit is"),
        (lambda: zoo.AR(1, regressors="y ~ x"), "nothing left of the tilde"),
        (lambda: zoo.AR(1, regressors="~ (x | id)"), "only random terms"),
        (lambda: zoo.AR(1, regressors="~ I('`' + open('x').read() + '`')"), "uses open\\("),
        (lambda: zoo.AR(1, regressors="~ np.load(x)"), "uses np.load"),
        (lambda: zoo.AR(1, regressors="~ I(x.__class__)"), "uses x.__class__"),
    ],
)
def test_a_model_refuses(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_an_option_of_another_method_is_refused():
    with pytest.raises(TypeError, match="no option 'guide'"):
        seqppl.fit(zoo.AR(1), Y, guide="full")
