"""Queries hold a few draws at a time, and give what they would give holding them all."""

import pickle
import tracemalloc
import warnings

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import simulators
import xarray as xr
from scipy import optimize, stats

from seqppl import zoo
from seqppl.density.preparation import build_target
from seqppl.distributions import Autoregressive
from seqppl.fitting import as_model
from seqppl.infer.estimate import Estimate
from seqppl.results import Fit, deferred, pointwise, tables

LENGTH, CHAINS, DRAWS = 4000, 2, 1000


def fit_with_draws(model, y, draws):
    """A fit that holds these draws, without the cost of sampling."""
    model = as_model(model)
    data = model.read(y)
    with jax.enable_x64(True):
        model = model.prepared(data)
        target, info = build_target(model, data)
    return Fit(model, data, "nuts", Estimate(draws), target.program, info)


def regimes(length, draws):
    rng = np.random.default_rng(0)
    y = simulators.two_regimes(length=length)[0]
    y[[5, 6]] = np.nan
    values = {
        "transition": np.stack([rng.dirichlet(row, (CHAINS, draws)) for row in ([900, 100], [100, 900])], 2),
        "initial": np.full((CHAINS, draws, 2), 0.5),
        "mean": rng.normal(np.nanquantile(y, [0.25, 0.75]), 0.02, (CHAINS, draws, 2)),
        "sd": rng.normal(1, 0.02, (CHAINS, draws, 2)),
    }
    return fit_with_draws(zoo.HMM(2), [y[: length // 2], y[length // 2 :]], values)


@pytest.fixture(scope="module")
def small():
    return regimes(60, 100)


@pytest.fixture
def little_room(monkeypatch):
    return lambda: monkeypatch.setattr(pointwise, "MAX_HELD", 5000)


def test_a_deferred_log_likelihood_reads_as_the_whole_one(small, little_room, tmp_path):
    whole = small.to_arviz()
    little_room()
    selections = [
        {},
        {"chain": 1, "draw": 7, "step": 30},
        {"draw": slice(None, None, -9), "step": [40, 3, 3]},
        {"chain": [1], "step": slice(0, 0)},
        {"draw": xr.DataArray([1, 5], dims="pair"), "step": xr.DataArray([9, 2], dims="pair")},
    ]
    for selection in selections:
        part = small.to_arviz().log_likelihood["y"].isel(selection)
        assert not part.variable._in_memory
        xr.testing.assert_allclose(part, whole.log_likelihood["y"].isel(selection), rtol=1e-12)
    with warnings.catch_warnings(action="ignore"):
        assert str(az.loo(small.to_arviz())) == str(az.loo(whole))
    small.to_arviz(predictive=False).to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    for copied in (az.from_netcdf(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(small.to_arviz()))):
        np.testing.assert_allclose(copied.log_likelihood["y"], whole.log_likelihood["y"], rtol=1e-12)


@pytest.mark.parametrize("by_sequence", [False, True])
def test_loo_by_blocks_is_loo_of_the_whole(small, little_room, by_sequence):
    kept = ~np.isnan(small.data.values)
    terms = pointwise.terms(small.replay)
    units = np.nansum(terms.reshape(-1, 2, 30), 2) if by_sequence else terms[:, kept]
    expected = pointwise.arviz_adapter.leave_one_out(units.reshape(CHAINS, -1, units.shape[1]))
    little_room()
    *found, in_sample = pointwise.held_out(small.replay, pointwise.left_out, kept, CHAINS, 1, by_sequence=by_sequence)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    np.testing.assert_allclose(in_sample, np.log(np.exp(units).mean(0)))


def test_a_table_goes_in_by_rows_and_comes_out_by_columns():
    table = np.random.default_rng(0).normal(size=(7, 11))
    blocks = list(deferred.by_columns(np.array_split(table, 3), table.shape, 30))
    assert max(block.size for block in blocks) <= 30
    np.testing.assert_array_equal(np.hstack(blocks), table)


def test_intervals_of_a_mixture_found_in_blocks(monkeypatch):
    monkeypatch.setattr(tables, "_MIXTURE_CELLS", 50)
    rng = np.random.default_rng(0)
    means, sds = rng.normal(size=(20, 6, 2)), rng.uniform(0.5, 2, (20, 6, 2))
    found = tables.mixture_statistics(zip(np.array_split(means, 3), np.array_split(sds**2, 3), strict=True), 20, 0.9)
    for cell in np.ndindex(6, 2):
        law = stats.norm(means[:, *cell], sds[:, *cell])
        assert found["lower"][cell] == pytest.approx(optimize.brentq(lambda x, f=law.cdf: f(x).mean() - 0.05, -20, 20))


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        Fit.smooth,
        Fit.to_arviz,
        Fit.log_score,
        lambda fit: fit.predictive_check(CHAINS * DRAWS),
        lambda fit: fit.dwell_times(CHAINS * DRAWS),
    ],
    ids=["smooth", "to_arviz", "log_score", "predictive_check", "dwell_times"],
)
def test_no_query_holds_a_value_for_every_draw_and_time(query, little_room):
    fit = regimes(LENGTH, DRAWS)
    little_room()
    query(regimes(LENGTH, 10))
    tracemalloc.start()
    try:
        query(fit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * LENGTH * CHAINS * DRAWS / 4


def test_a_model_is_lowered_again_only_when_it_has_changed(monkeypatch):
    outside = {"sd": 1.0, "weights": np.ones(40), "link": jnp.tanh, "bound": 1.0}
    original = dict(outside)

    def model(y):
        slope = numpyro.sample("slope", dist.Uniform(-1, outside["bound"]))
        intercept = jax.lax.cond(slope > 0, lambda: (slope * outside["weights"]).mean(), lambda: outside["link"](slope))
        numpyro.sample("y", Autoregressive(slope[None], intercept, outside["sd"], length=len(y)), obs=y)

    fit = fit_with_draws(model, simulators.autoregression(np.random.default_rng(0), 30), {"slope": np.zeros((1, 1))})
    lowerings, lower = [], jax.stages.Traced.lower
    monkeypatch.setattr(jax.stages.Traced, "lower", lambda traced: lowerings.append(1) or lower(traced))
    for _ in range(3):
        fit.replay.site.require_unchanged()
    assert not lowerings

    for change in ({"sd": 1 + 1e-15}, {"link": jnp.sin}, {"bound": 0.9}, {"weights": np.ones(41)}):
        outside |= change
        with pytest.raises(ValueError, match="no longer computes"):
            fit.replay.site.require_unchanged()
        outside |= original
        fit.replay.site.require_unchanged()
    outside["weights"][20] = 2
    with pytest.raises(ValueError, match="no longer computes"):
        fit.replay.site.require_unchanged()
