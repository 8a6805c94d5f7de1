import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import load_case

from seqppl.reference import LinearGaussianModel, ParticleCollapseWarning, bootstrap_filter, kalman_filter

pytestmark = pytest.mark.filterwarnings("error")

MODEL = LinearGaussianModel([0.5], [[1.0]], [[0.8]], [[0.5]], [[1.0]], [[0.6]])
Y = np.array([[0.3], [1.4], [np.nan], [-0.7], [0.2], [1.1]])


def scalar_laws(model):
    mean, variance, slope, step_variance, loading, noise_variance = (v.item() for v in vars(model).values())
    return (
        lambda rng, count: rng.normal(mean, np.sqrt(variance), count),
        lambda rng, x: rng.normal(slope * x, np.sqrt(step_variance)),
        lambda x, y: stats.norm.logpdf(y, loading * x, np.sqrt(noise_variance)),
    )


def test_many_particles_approach_the_kalman_filter():
    estimate = bootstrap_filter(np.random.default_rng(0), *scalar_laws(MODEL), Y, particles=40_000)
    exact = kalman_filter(MODEL, Y)
    assert_allclose(estimate.log_likelihood, exact.log_likelihood, atol=0.03)
    assert_allclose(estimate.mean, exact.mean[:, 0], atol=0.02)
    variance = (np.exp(estimate.log_weights) * (estimate.particles - estimate.mean[:, None]) ** 2).sum(axis=1)
    assert_allclose(variance, exact.cov[:, 0, 0], atol=0.02)
    assert_allclose(estimate.ess[2], 40_000)
    assert estimate.collapsed.size == 0


def test_a_collapse_is_finite_and_names_the_time_step():
    case = load_case("lds_particle_degeneracy")
    time = case["expected"]["error"]["time"]
    laws = scalar_laws(LinearGaussianModel(**case["model"]))
    with pytest.warns(ParticleCollapseWarning, match=f"time step {time},") as caught:
        estimate = bootstrap_filter(np.random.default_rng(0), *laws, case["observations"], particles=1000)

    assert len(caught) == 1
    assert np.isfinite(estimate.log_likelihood)
    assert estimate.collapsed[0] == time
    healthy = case["expected"]["bootstrap_log10_ess_fraction"][:time]
    assert_allclose(np.log10(estimate.ess[:time] / 1000), healthy, atol=0.1)


@pytest.mark.parametrize(
    ("log_emission", "message"),
    [
        (lambda x, y: np.full(len(x), -np.inf if y > 1 else 0.0), "time step 1 is impossible"),
        (lambda x, y: np.full(len(x), np.nan), "NaN .* at time step 0"),
        (lambda x, y: np.zeros((len(x), 1)), "shape"),
    ],
)
def test_unusable_weights_are_refused(log_emission, message):
    with pytest.raises(ValueError, match=message):
        bootstrap_filter(np.random.default_rng(0), *scalar_laws(MODEL)[:2], log_emission, Y)
