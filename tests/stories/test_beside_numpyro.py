"""`marginalize` under NumPyro's own machinery, and beside its enumeration by funsor."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import story_models
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from numpyro.ops.indexing import Vindex

import seqppl
from seqppl.distributions import HiddenMarkov

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]

RNG = np.random.default_rng(0)
SONGS, STEPS, NOTES, K = 3, 5, 4, 2
PLAYED, LENGTHS = RNG.integers(2, size=(STEPS, SONGS, NOTES)), np.array([5, 3, 4])
TABLES = {
    "w": RNG.dirichlet(np.ones(K), K),
    "x": RNG.dirichlet(np.ones(K), K),
    "x given two": RNG.dirichlet(np.ones(K), (K, K)),
    "y": RNG.uniform(0.1, 0.9, (K, NOTES)),
    "y given two": RNG.uniform(0.1, 0.9, (K, K, NOTES)),
}


def music(kind, p):
    """Songs of unequal lengths, whose notes depend on one chain or two."""

    def hidden(name, probs):
        return sample(name, dist.Categorical(probs), infer={"enumerate": "parallel"})

    def step(carry, notes):
        w, x, last, t = carry
        with plate("songs", SONGS, dim=-2), handlers.mask(mask=(t < LENGTHS)[:, None]):
            if kind == "second order":
                w, x = x, hidden("x", Vindex(p["x given two"])[w, x])
            elif kind in ("factorial", "coupled"):
                w = hidden("w", p["w"][w])
                x = hidden("x", Vindex(p["x given two"])[w, x] if kind == "coupled" else p["x"][x])
            else:
                x = hidden("x", p["x"][x])
            with plate("notes", NOTES, dim=-1) as note:
                given = {"factorial": w, "coupled": w, "autoregressive": last}.get(kind)
                probs = p["y"][x.squeeze(-1)] if given is None else Vindex(p["y given two"])[given, x, note]
                notes = sample("y", dist.Bernoulli(probs), obs=notes)
        return (w, x, notes, t + 1), None

    start = jnp.zeros((SONGS, 1), int)
    scan(step, (start, start, jnp.zeros((SONGS, NOTES), int), 0), PLAYED, history=1 + (kind == "second order"))


@pytest.mark.parametrize("kind", ["plain", "autoregressive", "factorial", "coupled", "second order"])
def test_the_density_is_funsors(kind):
    pytest.importorskip("funsor")
    from numpyro.contrib import funsor

    ours = jax.jit(lambda p: log_density(seqppl.marginalize(music), (kind, p), {}, {})[0])
    theirs = jax.jit(lambda p: funsor.log_density(funsor.enum(music, -3), (kind, p), {}, {})[0])
    np.testing.assert_allclose(ours(TABLES), theirs(TABLES), rtol=1e-10)


Y = np.repeat([-1.0, 1.0], 15) + 0.5 * RNG.normal(size=30)
VALUES = {"transition": np.array([[0.9, 0.1], [0.3, 0.7]]), "mean": np.array([-1.0, 1.0])}


def by_hand(y):
    transition = sample("transition", dist.Dirichlet(1 + 5 * jnp.eye(2)).to_event(1))
    mean = sample("mean", dist.Normal(jnp.zeros(2), 1).to_event(1))
    sample("y", HiddenMarkov(transition[0], transition, dist.Normal(mean, 0.7), length=len(y)), obs=y)


def test_mcmc_and_svi_take_the_same_steps_as_on_the_distribution_by_hand():
    def draws(model):
        sampler = MCMC(NUTS(model, max_tree_depth=2), num_warmup=3, num_samples=5, progress_bar=False)
        sampler.run(jax.random.key(0), Y)
        return sampler.get_samples()

    def losses(model):
        svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
        return svi.run(jax.random.key(0), 5, Y, progress_bar=False).losses

    story = seqppl.marginalize(story_models.regimes)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-6), draws(story), draws(by_hand))
    np.testing.assert_allclose(losses(story), losses(by_hand), rtol=1e-8)


def test_handlers_around_the_result_and_vmap():
    def density(model, y):
        model = handlers.reparam(model, {"mean": LocScaleReparam(0)})
        model = handlers.scope(
            handlers.scale(handlers.condition(model, {"transition": VALUES["transition"]}), 0.5), "m"
        )
        return log_density(model, (y,), {}, {"m/mean_decentered": VALUES["mean"]})[0]

    story, stack = seqppl.marginalize(story_models.regimes), np.stack([Y, -Y])
    ours, theirs = (jax.jit(jax.vmap(lambda y, model=model: density(model, y)))(stack) for model in (story, by_hand))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_story_that_observes_nothing_is_simulated_as_written():
    def story(y=None, steps=6):
        def step(level, value):
            level = sample("level", dist.Normal(level, 1))
            return level, sample("y", dist.Normal(level, 1), obs=value)

        scan(step, sample("first", dist.Normal()), y, length=steps)

    ours, theirs = (Predictive(model, num_samples=3)(jax.random.key(0)) for model in (seqppl.marginalize(story), story))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    assert set(Predictive(seqppl.marginalize(story), num_samples=1)(jax.random.key(0), Y[:6])) == {"y"}


def test_two_scans_a_given_first_state_and_obs_mask():
    seen = np.arange(30) != 4

    def two(y):
        def step(level, inputs):
            level = sample("level", dist.Normal(level, 0.5))
            sample("v", dist.Normal(level, 1), obs=inputs[0], obs_mask=inputs[1])
            return level, None

        story_models.regimes(y)
        scan(step, sample("first", dist.Normal()), (y, seen))

    total = jax.jit(lambda y: log_density(seqppl.marginalize(two), (y,), {}, VALUES | {"first": 0.3})[0])(Y)
    time = np.arange(1, 31)[seen]
    walk = dist.MultivariateNormal(jnp.full(29, 0.3), 0.25 * np.minimum.outer(time, time) + np.eye(29))
    expected = jax.jit(lambda y: log_density(by_hand, (y,), {}, VALUES)[0] + walk.log_prob(y[seen]))(Y)
    np.testing.assert_allclose(total, expected + dist.Normal().log_prob(0.3), rtol=1e-10)


def test_the_function_outlives_an_import_of_its_package():
    import seqppl.marginalize.graph

    assert callable(seqppl.marginalize)
