"""What a StateSpace says when it is misused, or when its particles fail. Single precision unless asked."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from support import load_case

from seqppl.distributions import LinearGaussian, MarkovChain
from seqppl.distributions.state_space import StateSpace
from seqppl.reference import ParticleCollapseWarning

KEY = jax.random.key(0)
Y = np.array([0.1, 0.4, np.nan, 0.2])


def walk(**changes):
    arguments = {
        "initial": dist.Normal(0, 1),
        "transition": lambda x: dist.Normal(x, 1),
        "emission": lambda x: dist.Normal(x, 1),
        "length": 4,
    }
    return StateSpace(**arguments | changes)


def test_a_collapse_gives_one_warning_that_names_the_step(float64):
    case = load_case("lds_particle_degeneracy")
    y, step = case["observations"], case["expected"]["error"]["time"]
    law = StateSpace.of(LinearGaussian(**case["model"], length=len(y)))
    with pytest.warns(ParticleCollapseWarning, match=f"time step {step} ") as caught:
        result = law.filter(KEY, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.isfinite(result.log_likelihood)
    assert np.isfinite(result.mean).all()
    assert result.ess[step] < 2


def test_impossible_data_gives_minus_infinity_and_no_nan():
    law = walk(emission=lambda x: dist.Uniform(x - 1, x + 1))
    y = np.array([0.0, 50.0, 0.0, np.nan])
    with pytest.warns(ParticleCollapseWarning, match="time step 1 "):
        result = law.filter(KEY, y)
    assert result.log_likelihood == -np.inf
    assert result.ess[1] == 0
    assert np.isfinite([result.mean, result.cov, result.ess]).all()
    with pytest.raises(ValueError, match=r"time step 1 .* impossible under every one"):
        law.sample_states(KEY, y)


def test_an_undefined_density_is_reported():
    with pytest.raises(ValueError, match=r"time step 0 .* NaN or infinite"):
        walk(emission=lambda x: dist.Normal(0, x)).log_likelihood(KEY, Y)


def test_a_proposal_may_stray_where_the_emission_is_undefined():
    law = StateSpace(
        dist.Exponential(1.0),
        lambda sd: dist.Exponential(1 / sd),
        lambda sd: dist.Normal(0, sd),
        proposal=lambda sd, y: dist.Normal(sd, 1),
        length=4,
    )
    assert np.isfinite(law.log_likelihood(KEY, Y))


@pytest.mark.filterwarnings("error")
def test_clouds_are_what_the_filter_summarises():
    law = walk(initial=dist.Bernoulli(0.5), transition=lambda n: dist.DiscreteUniform(n - 1, n + 1), particles=200)
    clouds, result = law.clouds(KEY, Y), law.filter(KEY, Y)
    weights = np.exp(clouds.log_weights)
    assert (clouds.particles.dtype, result.mean.dtype, result.probs) == (jnp.int32, jnp.float32, None)
    np.testing.assert_allclose((weights * clouds.particles).sum(1), result.mean, rtol=1e-4)
    np.testing.assert_allclose(1 / (weights**2).sum(1), result.ess, rtol=1e-4)


def test_an_outline_can_leave_jit():
    @jax.jit
    def outlines(sd):
        law = walk(
            transition=lambda x, push: dist.Normal(x + push, sd),
            emission=lambda x, push: dist.Normal(x, sd * jnp.ones(3)),
            covariates=sd * jnp.ones(4),
        )
        return law.outline(), law.keyed(KEY).laid_out(4, np.array([1, 0, 1, 0], bool)).outline()

    with jax.checking_leaks():
        plain, keyed = jax.device_get(outlines(1.0))
    assert jax.tree.leaves(plain) == []
    assert keyed.starts.tolist() == [True, False, True, False]
    for law in (plain, keyed):
        law.validate_args()
        assert (law.event_shape, law.batch_shape, law.varying, not law.stochastic) == (
            (4, 3),
            (),
            {"covariates"},
            False,
        )
        with pytest.raises(ValueError, match="outline"):
            law.sample(KEY)


def singular():
    return LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[0.0]], length=4)


def batched():
    return LinearGaussian([[0.0], [1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=4)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: walk().log_prob(Y), ValueError, 'method="pmmh"'),
        (lambda: walk().keyed(KEY).leave_one_out(Y), ValueError, "only estimates"),
        (lambda: walk().filter(Y, KEY), TypeError, "key comes first"),
        (lambda: walk().filter(KEY, Y[:3]), ValueError, r"shape \(4,\)"),
        (lambda: walk(particles=1), ValueError, "particles must be"),
        (lambda: walk().keyed(KEY, 2.5), ValueError, "particles must be"),
        (lambda: walk(resampling="residual"), ValueError, "systematic, stratified, multinomial"),
        (lambda: walk(ess_threshold=500), ValueError, "share of the particles"),
        (lambda: walk(initial=0.0), TypeError, "initial must be a NumPyro distribution"),
        (lambda: walk(transition=dist.Normal(0, 1)), TypeError, "transition must be a function"),
        (lambda: walk(emission=lambda x: x), TypeError, "emission must return"),
        (lambda: walk(transition=lambda x: dist.Normal(x, jnp.ones(2))), ValueError, "states of shape"),
        (lambda: walk(covariates=np.ones(3)), ValueError, "each of 4 steps"),
        (lambda: walk(covariates=np.ones(4)), TypeError, r"transition must take \(state, covariate\)"),
        (lambda: walk(proposal=lambda x: dist.Normal(x, 1)), TypeError, r"proposal must take \(state, y\)"),
        (lambda: StateSpace.of(singular()), ValueError, "observation_cov is singular"),
        (lambda: StateSpace.of(batched()), ValueError, "initial_mean has a batch"),
        (lambda: StateSpace.of(MarkovChain([1.0], [[1.0]], length=4)), TypeError, "got MarkovChain"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
