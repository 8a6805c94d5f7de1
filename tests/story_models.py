"""Stories that several tests fit."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, sample
from numpyro.contrib.control_flow import scan


def regimes(y):
    transition = sample("transition", dist.Dirichlet(1 + 5 * jnp.eye(2)).to_event(1))
    mean = sample("mean", dist.Normal(jnp.zeros(2), 1).to_event(1))

    def step(state, value):
        state = sample("state", dist.Categorical(transition[state]))
        sample("y", dist.Normal(mean[state], 0.7), obs=value)
        return state, None

    scan(step, jnp.array(0), y)


def switching_ar(y):
    transition = sample("transition", dist.Dirichlet(1 + 5 * jnp.eye(2)).to_event(1))
    intercept = sample("intercept", dist.Normal(jnp.zeros(2), 1).to_event(1))
    phi = sample("phi", dist.Uniform(-1, 1))

    def step(carry, value):
        state = sample("state", dist.Categorical(transition[carry[0]]))
        sample("y", dist.Normal(intercept[state] + phi * carry[1], 0.7), obs=value)
        return (state, value), None

    scan(step, (sample("first", dist.Categorical(jnp.ones(2) / 2)), y[0]), y[1:])


def local_level(y):
    level_sd = sample("level_sd", dist.HalfNormal(jnp.nanstd(y)))
    noise_sd = sample("noise_sd", dist.HalfNormal(jnp.nanstd(y)))

    def step(level, value):
        level = sample("level", dist.Normal(level, level_sd))
        sample("y", dist.Normal(level, noise_sd), obs=value)
        return level, None

    scan(step, sample("first", dist.Normal(jnp.nanmean(y), 3 * jnp.nanstd(y))), y)


def trend_and_covariate(y, x):
    slope, effect = sample("slope", dist.Normal(0, 1)), sample("effect", dist.Normal(0, 1))
    phi, sd = sample("phi", dist.Uniform(-1, 1)), sample("sd", dist.HalfNormal(1))
    x = (x - x.mean()) / x.std()

    def step(error, t):
        error = sample("error", dist.Normal(phi * error, sd))
        sample("y", dist.Normal(slope * t + effect * x[t] + error, 0.3), obs=y[t])
        return error, None

    scan(step, y[0], jnp.arange(len(y)))


def garch(y):
    omega = sample("omega", dist.HalfNormal(1))
    alpha, beta = sample("alpha", dist.Uniform(0, 0.5)), sample("beta", dist.Uniform(0, 0.5))

    def step(variance, value):
        value = sample("y", dist.Normal(0, deterministic("sd", jnp.sqrt(variance))), obs=value)
        return omega + alpha * value**2 + beta * variance, None

    scan(step, jnp.nanvar(y), y)


def saturating(y):
    gain = sample("gain", dist.Normal(0, 1))

    def step(x, value):
        x = sample("x", dist.Normal(gain * jnp.tanh(x), 0.6))
        sample("y", dist.Normal(x, 0.5), obs=value)
        return x, None

    scan(step, sample("first", dist.Normal()), y)


def drifting_rate(y):
    sd = sample("sd", dist.HalfNormal(0.5))

    def step(level, value):
        level = sample("level", dist.Normal(level, sd))
        sample("y", dist.Poisson(2 * jnp.exp(level)), obs=value)
        return level, None

    scan(step, sample("first", dist.Normal(0, 2)), y)


def two_chains(y):
    slow = sample("slow_moves", dist.Dirichlet(1 + 20 * jnp.eye(2)).to_event(1))
    fast = sample("fast_moves", dist.Dirichlet(1 + 3 * jnp.eye(2)).to_event(1))
    mean = sample("mean", dist.Normal(jnp.zeros(2), 3).to_event(1))
    rate = sample("rate", dist.LogNormal(jnp.ones(2), 2).to_event(1))

    def step(carry, value):
        w, x = sample("slow", dist.Categorical(slow[carry[0]])), sample("fast", dist.Categorical(fast[carry[1]]))
        sample("size", dist.Normal(mean[w], 1), obs=value[0])
        sample("count", dist.Poisson(rate[x]), obs=value[1])
        return (w, x), None

    scan(step, (0, 0), y)


def symbols(y):
    transition = sample("transition", dist.Dirichlet(jnp.full((3, 3), 2.0)).to_event(1))

    def step(previous, value):
        return sample("y", dist.Categorical(transition[previous]), obs=value), None

    scan(step, y[0], y[1:])
