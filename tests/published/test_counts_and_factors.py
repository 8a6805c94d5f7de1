"""Published models of counts, and a dynamic factor model."""

import numpy as np
import pytest
import support

import seqppl
from seqppl import zoo

pytestmark = pytest.mark.study
HARMONICS = [f"np.{wave}(2 * np.pi * t / {period})" for period in (12, 6) for wave in ("cos", "sin")]
POLIO = zoo.Structural(None, ar=1, regressors="~ " + " + ".join(["I(t / 1000)", *HARMONICS]), emission="poisson")
VANS = zoo.Structural(seasonal=12, varying="~ seatbelt_law", emission="poisson")


def polio(**options):
    return seqppl.fit(POLIO, support.reference_table("polio.csv"), column="cases", progress=False, **options)


def vans(**options):
    table, fixed = support.reference_table("uk_vans.csv"), {"seasonal_sd": 0, "varying_sd": 0}
    return seqppl.fit(VANS, table, column="van_killed", time="month", fixed=fixed, progress=False, **options)


def west_germany(**options):
    levels = support.reference_table("west_germany.csv", index_col="quarter")
    return seqppl.fit(zoo.DynamicFactor(1), np.log(levels).diff().iloc[1:76], progress=False, **options)


def test_polio_meets_the_exact_maximum_and_not_laplace_s():
    case, fit = support.published("polio_poisson_ar1"), polio(method="mle")
    exact, tolerance, found = case["reproduced_with"]["gave"], case["tolerance"], fit.params
    # The harmonics have mean zero, and the trend is centred.
    coefficients = [found["mean"] - found["regression_effect"][0] * 0.0845, *found["regression_effect"]]
    np.testing.assert_allclose(coefficients, exact["exact_ml_coefficients"], atol=tolerance["coefficients"], rtol=0)
    assert found["ar"][0] == pytest.approx(exact["exact_ml_ar"], abs=tolerance["ar"])
    assert found["ar_sd"] == pytest.approx(exact["exact_ml_sd"], abs=tolerance["sd"])
    assert fit.log_likelihood == pytest.approx(exact["exact_ml_loglik"], abs=tolerance["objective_without_factorials"])
    print(coefficients, found["ar"], found["ar_sd"], fit.log_likelihood)


def test_the_vans_meet_the_exact_figures():
    case, fit = support.published("uk_vans_poisson"), vans(method="mle")
    law = fit.smooth().iloc[-1].xs("seatbelt_law", level=1)
    found = {
        "level_variance": fit.params["level_sd"] ** 2,
        "law_effect_mean": law["mean"],
        "law_effect_laplace_sd": law["sd"],
        "loglik_exact": fit.log_likelihood,
    }
    print(found)
    for name, value in found.items():
        assert value == pytest.approx(case["figures"][name], abs=case["tolerance"][name]), name


def test_west_germany():
    fit = west_germany(method="mle")
    found = fit.params
    support.check(
        "west_germany_dynamic_factor",
        loadings=found["loadings"][:, 0],
        means=found["mean"],
        noise_variances=found["noise_sd"] ** 2,
        ar=found["coefficients"].item(),
        loglik=fit.log_likelihood,
    )
    # A wide search also reaches the boundary, where the likelihood is a little higher.
    wider = west_germany(method="mle", starts=40)
    assert wider.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert "0.28 higher where 'consumption' has no noise" in " ".join(wider.notes)


@pytest.mark.parametrize("fit", [polio, vans, west_germany])
def test_the_default_posterior_is_clean(fit):
    result = fit()
    print(result, result.summary(), result.diagnostics, sep="\n")
    assert result.problems == []
