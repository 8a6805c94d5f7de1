"""`compare` sets like against like, whatever ArviZ's settings and however few the draws."""

import contextlib
import functools

import arviz
import numpy as np
import pytest
from scipy import special, stats

import seqppl
from seqppl import zoo
from seqppl.results.arviz_adapter import leave_one_out

fit = functools.partial(seqppl.fit, progress=False, method="mle", starts=2)
TERMS = np.random.default_rng(0).normal([-1, -3], 0.2, (2, 200, 2))


def plain_importance_sampling(terms):
    return np.log(terms[..., 0].size) - special.logsumexp(-terms, (0, 1))


def test_loo_is_a_log_density_on_any_scale_that_arviz_is_set_to():
    has_scale = "stats.ic_scale" in arviz.rcParams and arviz.__version__.startswith("0.")
    with arviz.rc_context({"stats.ic_scale": "deviance"}) if has_scale else contextlib.nullcontext():
        elpd, pareto_k = leave_one_out(TERMS)
    np.testing.assert_allclose(elpd, plain_importance_sampling(TERMS), atol=0.005)
    assert (pareto_k < 0.5).all()


@pytest.mark.parametrize("terms", [TERMS[:, :2], TERMS[:, :12], TERMS[:, :2].repeat(100, 1)], ids=["4", "24", "stuck"])
def test_loo_without_a_tail_to_fit_is_unsmoothed_and_marked_unreliable(terms):
    elpd, pareto_k = leave_one_out(terms)
    np.testing.assert_allclose(elpd, plain_importance_sampling(terms))
    assert np.isinf(pareto_k).all()


@pytest.mark.slow
def test_counts_are_compared_with_real_values_only_as_probabilities():
    y = np.random.default_rng(0).poisson(400, 120)
    fits = {"counts": fit(zoo.HMM(1, "poisson"), y[:100]), "density": fit(zoo.HMM(1), y[:100])}
    for data in (None, y):
        with pytest.raises(ValueError, match="probabilities and the other densities"):
            seqppl.compare(fits, data=data)
    rounded = fit(zoo.HMM(1, resolution=1), y[:100])
    table = seqppl.compare({"counts": fits["counts"], "rounded": rounded}, data=y)
    law = stats.norm(rounded.params["mean"], rounded.params["sd"])
    assert table.loc["rounded", "elpd"] == pytest.approx(np.log(law.cdf(y[100:] + 0.5) - law.cdf(y[100:] - 0.5)).sum())


@pytest.mark.slow
def test_intervals_are_set_against_a_density_in_any_units_unless_it_is_too_narrow():
    def gap(sd, unit):
        y = unit * np.random.default_rng(0).normal(0.1, sd, 100).round()
        models = {"rounded": zoo.HMM(1, resolution=unit), "density": zoo.HMM(1, resolution=0)}
        scores = seqppl.compare({name: fit(model, y) for name, model in models.items()})["log_likelihood"]
        return scores["rounded"] - scores["density"]

    assert abs(gap(3, 1e-3)) < 0.01
    with pytest.raises(ValueError, match="too narrow"):
        gap(0.3, 1e-3)


def test_a_probability_of_zero_is_not_set_against_a_density_there():
    y = np.array([0, 1.3, 0, 2.1, 0.4])
    known = {"mean": 1, "sd": 1, "transition": 1}
    fits = [
        seqppl.fit(zoo.HMM(1, "zero_inflated_gamma"), y, fixed=known | {"zero_mass": 0.4}),
        seqppl.fit(zoo.HMM(1), y, fixed=known),
    ]
    with pytest.raises(ValueError, match="zeros have a probability"):
        seqppl.compare(fits)
