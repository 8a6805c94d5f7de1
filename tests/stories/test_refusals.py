"""Stories that look exact and are not. Each must be caught, with the line at fault."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import story_models
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from story_oracles import marginal

import seqppl

Y = np.linspace(-1, 1, 12)


def read(story, y=Y):
    """The distribution that the story becomes. Nothing is compiled."""
    found = []
    jax.eval_shape(lambda y: found.append(marginal(story, {}, y)[1]["fn"]), y)
    return found[0]


def moving_by(function):
    def story(p, y):
        def step(x, value):
            x = sample("x", dist.Normal(function(x), 1))
            sample("y", dist.Normal(x, 1), obs=value)
            return x, None

        scan(step, 0.0, y)

    return story


@jax.custom_jvp
def looks_like_identity(x):
    return jnp.round(x)


looks_like_identity.defjvp(lambda primals, tangents: (looks_like_identity(*primals), *tangents))

NOT_LINEAR = {
    "where": lambda x: jnp.where(x > 1e6, 0, x),
    "clip": lambda x: jnp.clip(x, -1e6, 1e6),
    "abs": lambda x: jnp.abs(x + 1e6),
    "floor": lambda x: x + jnp.floor(x / 1e6),
    "stop_gradient": lambda x: x * jax.lax.stop_gradient(x),
    "sign": lambda x: x + jnp.sign(x),
    "cast": lambda x: x + x.astype(int),
    "square": lambda x: x + 1e-30 * x * x,
    "quotient": lambda x: x / (1e9 + x),
    "own derivative": lambda x: looks_like_identity(x),
    "jit": lambda x: jax.jit(jax.nn.relu)(x + 1e6),
    "cond": lambda x: jax.lax.cond(x > 1e6, jnp.negative, jnp.positive, x),
    "in a branch": lambda x: jax.lax.cond(jnp.ones(2).sum() > 5, jnp.sin, jnp.positive, x),
    "in a loop": lambda x: jax.lax.fori_loop(0, 2, lambda _, x: x * x, x),
    "while": lambda x: jax.lax.while_loop(lambda x: x > 1e6, lambda x: x / 2, x),
    "sort": lambda x: jnp.sort(jnp.stack([x, 0.0]))[0],
    "index": lambda x: jnp.arange(3.0)[jnp.argmax(jnp.stack([x, 1e6]))] + x,
}


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_a_mean_that_only_looks_linear_is_refused_at_its_line(name):
    line = inspect.getsourcelines(NOT_LINEAR[name])[1]
    with pytest.raises(ValueError, match=rf"at line {line} of test_refusals\.py .* not linear in the state"):
        read(moving_by(NOT_LINEAR[name]))


def test_noise_that_depends_on_the_state_is_refused():
    def story(p, y):
        def step(x, value):
            x = sample("x", dist.Normal(x, 1))
            sample("y", dist.Normal(x, 1 + 1e-30 * x), obs=value)
            return x, None

        scan(step, 0.0, y)

    with pytest.raises(ValueError, match=r"1e-30.*the noise of 'y' depends on the state"):
        read(story)


def chain(moves, after=lambda last, path: None):
    def story(p, y):
        def step(carry, inputs):
            z = sample("z", dist.Categorical(logits=moves(*carry, inputs[1]) * jnp.arange(2.0)))
            sample("y", dist.Normal(z, 1), obs=inputs[0])
            return (z, carry[1] + 1, carry[2] + z), z

        after(*scan(step, (0, 0, 0), (y, jnp.arange(len(y)))))

    return story


def test_a_transition_varies_only_if_it_reads_the_time():
    def shape(moves):
        law = []
        jax.eval_shape(lambda y: law.append(marginal(chain(moves), {}, y)[1]["fn"].transition.shape), Y)
        return law[0]

    assert shape(lambda z, counter, total, t: z) == (2, 2)
    assert shape(lambda z, counter, total, t: z + (t > 10**6)) == (12, 2, 2)
    assert shape(lambda z, counter, total, t: z + (counter > 10**6)) == (12, 2, 2)


def test_a_carry_that_accumulates_the_states_is_refused():
    with pytest.raises(ValueError, match="accumulates all the past values of 'z'"):
        read(chain(lambda z, counter, total, t: total))


@pytest.mark.parametrize(
    "use",
    [
        lambda last, path: sample("end", dist.Normal(last[0], 1), obs=0.3),
        lambda last, path: numpyro.factor("end", -path.sum()),
        lambda last, path: sample("end", dist.Normal(path[::-1], 1), obs=Y),
        lambda last, path: sample("end", dist.Normal(path.cumsum(), 1), obs=Y),
    ],
)
def test_a_later_site_that_needs_the_whole_path_is_refused(use):
    with pytest.raises(ValueError, match="the site 'end' uses what the scan returned"):
        read(chain(lambda z, *_: z, use))


def test_too_many_states_are_refused_before_any_table_is_made():
    def story(y):
        def step(z, value):
            z = sample("z", dist.Bernoulli(0.2 + 0.6 * z).to_event(1))
            sample("y", dist.Normal(z.sum(), 1), obs=value)
            return z, None

        scan(step, jnp.zeros(40, int), y)

    with pytest.raises(ValueError, match=r"about 1e12 joint states\. The limit is"):
        seqppl.fit(story, Y)


def test_a_python_loop_is_shown_the_scan_form():
    def story(y):
        x = 0.0
        for t in range(len(y)):
            x = sample(f"x_{t}", dist.Normal(x, 1))
            sample(f"y_{t}", dist.Normal(x, 1), obs=y[t])

    with pytest.raises(ValueError, match=r"(?s)Python loop at line.*scan\(step"):
        seqppl.fit(story, np.arange(100_000.0))
    with pytest.raises(ValueError, match=r"(?s)Python loop at line.*scan\(step"):
        handlers.seed(seqppl.marginalize(story), 0)(Y)


def test_a_point_estimate_of_an_inexact_story_is_refused_with_its_line():
    with pytest.raises(ValueError, match=r"jnp\.tanh.*method='pmmh' or 'nuts'"):
        seqppl.fit(story_models.saturating, Y, method="mle")


@pytest.mark.slow
def test_a_gap_that_the_carry_holds_never_gives_a_number():
    gapped, values = np.where(np.arange(12) == 4, np.nan, Y), {"omega": 0.5, "alpha": 0.2, "beta": 0.3}

    def density(y):
        return numpyro.infer.util.log_density(seqppl.marginalize(story_models.garch), (y,), {}, values)[0]

    with pytest.raises(ValueError, match="missing comes before the value at time step 5"):
        density(gapped)
    compiled = jax.jit(density)
    assert np.isnan(compiled(gapped))
    assert np.isfinite(compiled(np.where(np.arange(12) > 8, np.nan, Y)))
    with pytest.raises(ValueError, match="'y' has gaps, and later steps read its values"):
        seqppl.fit(story_models.garch, gapped, method="map")
