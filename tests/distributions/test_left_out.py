"""`sample_left_out` draws from the law that `leave_one_out` scores."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from seqppl.distributions import (
    Autoregressive,
    DiffuseLinearGaussian,
    HiddenMarkov,
    LabelledHiddenMarkov,
    LinearGaussian,
    MarkovChain,
    SwitchingAutoregressive,
    VectorAutoregressive,
)
from seqppl.distributions.dynamic_glm import DynamicGLM

NAN, DRAWS = np.nan, 4000
CHAIN = [0.4, 0.6], [[0.9, 0.1], [0.25, 0.75]]
REAL, GAPPY, SYMBOLS = [0.3, 2.4, 1.1, -0.6, 2.9, 2.0], [0.3, 2.4, NAN, -0.6, 2.9, 2.0], [0, 1, NAN, 1, 1, 0]
PAIRS = [[0.3, 1.0], [2.4, 0.1], [NAN, NAN], [-0.6, NAN], [2.9, 2.2], [2.0, 0.5]]
SIZE = {"length": 6}
COV = [[1.0, 0.6], [0.6, 2.0]]


def laws():
    normal, zeros = dist.Normal(np.array([0.0, 2.5]), 0.8), dist.Categorical(np.array([[1.0, 0.0], [0.3, 0.7]]))
    moves = np.random.default_rng(0).dirichlet([1, 1], 4)
    regimes = [[0.7, -0.3], [-0.4, 0.2]], [0.0, 1.0], [0.5, 1.2]
    return {
        "hmm": (HiddenMarkov(*CHAIN, normal, **SIZE, starts=np.arange(6) % 4 == 0), GAPPY),
        "hmm with zeros": (HiddenMarkov(*CHAIN, zeros, **SIZE), SYMBOLS),
        "labelled": (LabelledHiddenMarkov(*CHAIN, normal, np.array([-1, 0, -1, -1, 1, -1]), **SIZE), GAPPY),
        "chain": (MarkovChain([0.1, 0.2, 0.3, 0.4], moves, order=2, **SIZE), SYMBOLS),
        "ar": (Autoregressive([0.6, -0.3], 0.5, 1.0, offset=1.0, **SIZE), GAPPY),
        "conditional ar": (Autoregressive([0.6], 0.5, 1.0, start="conditional", **SIZE), GAPPY),
        "var": (VectorAutoregressive([[[0.5, 0.3], [-0.2, 0.4]]], [0.1, 0.2], COV, **SIZE), PAIRS),
        "lds": (LinearGaussian([0.0], [[2.0]], [[0.8]], [[0.5]], [[1.0], [-0.5]], COV, **SIZE), PAIRS),
        "level": (DiffuseLinearGaussian([0.0], [[1e10]], [[1.0]], [[0.5]], [[1.0]], [[1.0]], **SIZE), np.c_[GAPPY]),
        "counts": (DynamicGLM([0.5], [[1.0]], [[0.8]], [[0.36]], [1.0], "bernoulli", **SIZE), SYMBOLS),
        "switching": (SwitchingAutoregressive(*CHAIN, *regimes, **SIZE), REAL),
        "switching mean": (SwitchingAutoregressive(*CHAIN, *regimes, mean=[0.0, 2.0], **SIZE), REAL),
    }


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "hmm")) for name in laws()])
def test_draws_follow_the_joint_density_with_every_other_value_held(name):
    with jax.enable_x64(True):
        law, y = laws()[name]
        y = np.array(y, float)
        keys = jax.random.split(jax.random.key(0), DRAWS)
        drawn = np.asarray(jax.jit(jax.vmap(lambda key: law.sample_left_out(key, y)))(keys)).reshape(DRAWS, 6, -1)
        table, discrete = y.reshape(6, -1), law.support.is_discrete
        axis = np.arange(2.0) if discrete else np.linspace(-9, 11, 161)
        joint = jax.jit(lambda tables: jax.lax.map(lambda one: law.log_prob(one.reshape(y.shape)), tables))
        for t in np.flatnonzero(~np.isnan(law.leave_one_out(y))):
            columns = np.flatnonzero(~np.isnan(table[t]))
            grid = np.stack(np.meshgrid(*[axis] * len(columns), indexing="ij"), -1).reshape(-1, len(columns))
            tables = np.tile(table, (len(grid), 1, 1))
            tables[:, t, columns] = grid
            probs = np.asarray(jax.nn.softmax(joint(jnp.asarray(tables))))
            if discrete:
                assert stats.binomtest(int(drawn[:, t, 0].sum()), DRAWS, probs[1].clip(0, 1)).pvalue > 1e-4
                continue
            # The sum of the columns tests their correlation too.
            for weights in np.unique(np.tri(len(columns)), axis=0):
                places, inverse = np.unique((grid @ weights).round(6), return_inverse=True)
                mass = np.bincount(inverse, probs)
                pit = np.interp(drawn[:, t, columns] @ weights, places, mass.cumsum() - mass / 2)
                assert stats.kstest(pit, "uniform").pvalue > 1e-4
