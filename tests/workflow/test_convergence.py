import arviz as az
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from seqppl.results.convergence import convergence


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (4, 101), (2, 4), (3, 9), (1, 250), (6, 30)])
def test_the_diagnostics_are_those_of_arviz(chains, draws):
    noise = np.random.default_rng(draws).standard_t(3, (chains, draws))
    columns = [lfilter([1], [1, -memory], noise) for memory in (-0.9, -0.3, 0, 0.5, 0.9, 1)]
    offsets = np.arange(chains)[:, None]
    columns += [noise + offsets, noise * 2.0**offsets, noise.round(), np.where(offsets, 0.3, noise)]
    posterior = xr.Dataset({"x": (("chain", "draw", "column"), np.stack(columns, -1))})
    ours = convergence(posterior.x.values)
    assert_allclose(ours.ess_bulk, az.ess(posterior, method="bulk").x, rtol=1e-9)
    assert_allclose(ours.ess_tail, az.ess(posterior, method="tail", prob=(0.05, 0.95)).x, rtol=1e-9)
    if chains == 1:
        posterior = xr.Dataset({"x": (posterior.x.dims, posterior.x.values.reshape(2, draws // 2, -1))})
    assert_allclose(ours.r_hat, az.rhat(posterior).x, rtol=1e-9)


def test_units_change_nothing_and_a_draw_that_is_not_finite_fails():
    draws = np.random.default_rng(0).normal(size=(4, 50, 1)) * [1, 2.0**-300, 1]
    draws[1, 7, 2] = np.nan
    ours = convergence(draws).to_numpy()
    assert_allclose(ours[0], ours[1], equal_nan=False)
    assert np.isnan(ours[2]).all()
