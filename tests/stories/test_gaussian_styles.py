"""Linear-Gaussian stories, and those with nothing latent, against the dense Gaussian of NumPyro's joint density."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from story_oracles import require_dense

pytestmark = pytest.mark.usefixtures("float64")

RNG = np.random.default_rng(0)
P = {"a": 0.5 * RNG.normal(size=(2, 2)), "b": RNG.normal(size=2), "sd": 0.6, "phi": 0.7}
Y, X = RNG.normal(size=5), RNG.normal(size=5)
GAPPED = np.where([0, 0, 1, 0, 0], np.nan, Y)
PAIRS = np.where([[0, 0], [1, 0], [1, 1], [0, 0], [0, 0]], np.nan, RNG.normal(size=(5, 2)))
STYLES = {}


def style(y=GAPPED):
    def register(story):
        STYLES[story.__name__] = story, y
        return story

    return register


@style()
def local_level(p, y):
    def step(level, value):
        level = sample("level", dist.Normal(level, p["sd"]))
        sample("y", dist.Normal(level, p["phi"]), obs=value)
        return level, level

    last, path = scan(step, sample("first", dist.Normal(1, 3)), y)
    numpyro.deterministic("last", last + path[0])


@style(PAIRS)
def vectors_with_covariates(p, y):
    def step(x, inputs):
        value, u = inputs
        x = sample("x", dist.MultivariateNormal(p["a"] @ x * jnp.cos(u) + p["b"] * u, jnp.eye(2) * p["sd"] + 0.2))
        sample("y", dist.Normal(x[::-1] + x.sum() * u, jnp.exp(p["phi"] * u)).to_event(1), obs=value)
        return x, None

    scan(step, jnp.ones(2), (y, X))


@style()
def smooth_trend_with_a_season_and_a_counter(p, y):
    def step(carry, value):
        slope = sample("slope", dist.Normal(carry["slope"], p["sd"]))
        season = sample("season", dist.Normal(-carry["seasons"].sum(), p["phi"]))
        level = carry["level"] + carry["slope"]
        sample("y", dist.Normal(level + season + p["b"][0] * jnp.sin(carry["t"]), 0.5), obs=value)
        seasons = jnp.concatenate([season[None], carry["seasons"][:-1]])
        return {"level": level, "slope": slope, "seasons": seasons, "t": carry["t"] + 1}, None

    seasons = sample("seasons", dist.Normal(0, 1).expand([2]).to_event(1))
    scan(step, {"level": p["b"][1], "slope": 0.0, "seasons": seasons, "t": 0}, y)


@style()
def non_centred_and_emitting_first(p, y):
    def step(x, value):
        sample("y", dist.Normal(2 * x - 1, 0.5), obs=value)
        with handlers.reparam(config={"x": LocScaleReparam(0)}):
            return sample("x", dist.Normal(p["phi"] * x, p["sd"])), None

    scan(step, p["sd"] * sample("first", dist.Normal()), y)


@style()
def first_step_before_the_loop(p, y):
    first = sample("first", dist.Normal(0, p["sd"]))
    sample("y0", dist.Normal(first, 2.0), obs=y[0])

    def step(x, value):
        x = sample("x", dist.Normal(p["phi"] * x, p["sd"]))
        sample("y", dist.Normal(x, 0.5), obs=value)
        return x, None

    scan(step, first, y[1:])


@style()
def autoregression_across_a_gap(p, y):
    def step(past, t):
        sample("y", dist.Normal(p["b"] @ past + p["phi"], p["sd"]), obs=y[t])
        return jnp.array([y[t], past[0]]), None

    scan(step, jnp.array([y[1], y[0]]), jnp.arange(2, len(y)))


@style(PAIRS)
def two_sites_that_feed_back(p, y):
    def step(carry, value):
        x = sample("x", dist.Normal(p["phi"] * carry[0] + p["b"] @ carry[1], p["sd"]))
        u = sample("u", dist.Normal(x, 0.5), obs=value[0])
        sample("v", dist.Normal(x - u, 0.8), obs=value[1])
        return (x, value), None

    scan(step, (0.0, jnp.zeros(2)), y)


@style(Y)
def nonlinear_in_past_values_only(p, y):
    def step(carry, value):
        x, previous = carry
        x = sample("x", dist.Normal(jnp.where(previous > 0, p["phi"] * x, -x), p["sd"] + previous**2))
        with handlers.scale(scale=0.4):
            value = sample("y", dist.Normal(x, p["phi"]), obs=value)
        return (x, value), None

    scan(step, (0.0, 0.3), y)


@style(PAIRS)
def plate_and_control_flow(p, y):
    def step(x, inputs):
        value, u = inputs
        mean = jax.lax.fori_loop(0, 2, lambda _, x: p["phi"] * x + p["b"], x)
        with numpyro.plate("sequences", 2):
            x = sample("x", dist.Normal(jax.lax.cond(u > 0, lambda: 2 * x, lambda: x + p["b"]), p["sd"]))
            sample("y", dist.Normal(x + mean, 0.5), obs=value)
        return x, None

    scan(step, jnp.zeros(2), (y, X))


@style(PAIRS)
def plate_of_trends(p, y):
    def step(x, value):
        with numpyro.plate("sequences", 2):
            x = sample("x", dist.Normal(x @ p["a"], p["sd"]).to_event(1))
            sample("y", dist.Normal(x[:, 0] + p["b"], 0.5), obs=value)
        return x, None

    with numpyro.plate("sequences", 2):
        first = sample("first", dist.Normal(0, 1).expand([2]).to_event(1))
    scan(step, first, y)


@style(PAIRS)
def observed_after_the_loop(p, y):
    def step(x, _):
        x = sample("x", dist.Normal(p["a"] @ x, p["sd"]).to_event(1))
        return x, {"x": x, "first": x[0]}

    _, path = scan(step, jnp.ones(2), None, length=len(y))
    mean = path["x"] @ p["a"].T + (path["first"] * X + path["x"][:, 1])[:, None]
    sample("y", dist.Normal(mean, p["b"] ** 2).to_event(2), obs=y)


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in STYLES])
def test_a_style_gives_the_dense_gaussian(name):
    story, y = STYLES[name]
    require_dense(story, P, y)
