"""Which values a diffuse start takes as given, against a dense Gaussian in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from kernels.helpers import quick_jit

import seqppl
from seqppl import zoo
from seqppl.distributions import DiffuseLinearGaussian, IntegratedARMA
from seqppl.distributions.linear_gaussian import Diagonal, diffuse_ratio
from seqppl.reference import dense
from seqppl.zoo import parts

LENGTH, MA = 1200, [0.5, 0.25, -0.5]


def given_the_first_two(times, values):
    """The log-density of a twice summed moving average, by elimination in its covariance with a vast start."""
    response = np.r_[1, MA, np.zeros(LENGTH)].cumsum().cumsum()
    weights = np.array([[Fraction(response[t - s]) if s <= t else 0 for s in range(-3, LENGTH)] for t in times])
    line = np.array([[1, int(t)] for t in times], object)
    table = np.column_stack([weights @ weights.T + 10**40 * line @ line.T, list(map(Fraction, values))])
    total = 0.0
    for k, row in enumerate(table):
        total -= (k >= 2) * (math.log(2 * math.pi * row[k]) + row[-1] ** 2 / row[k]) / 2
        table[k + 1 :] -= np.outer(table[k + 1 :, k], row / row[k])
    return total


@pytest.mark.slow
def test_a_long_gap_costs_an_integrated_process_no_value(float64):
    law = IntegratedARMA([], MA, 1.0, length=LENGTH, differences=(1, 1))
    answers = quick_jit(lambda y: (law.log_prob(y), law.one_step(y)))
    for times in (np.r_[:4, 200:204], np.r_[:7, LENGTH - 1], np.r_[0, 1100:1107], np.r_[1100:1108]):
        y = np.full(LENGTH, np.nan)
        y[times] = np.random.default_rng(0).normal(size=len(times))
        total, terms = answers(y)
        assert np.flatnonzero(~np.isnan(terms)).tolist() == times[2:].tolist()
        assert total == pytest.approx(given_the_first_two(times, y[times]), abs=1e-4)


@pytest.mark.slow
def test_one_number_for_a_start_that_is_too_narrow_means_what_the_matrix_does(float64):
    y = 1000 + np.random.default_rng(0).normal(size=(20, 1))
    rest = np.eye(1), Diagonal(np.ones(1)), np.eye(1), np.eye(1)
    number, matrix = (DiffuseLinearGaussian([0.0], start, *rest, length=20) for start in (1e7, [[1e7]]))
    assert number.log_prob(y) == pytest.approx(np.nansum(matrix.one_step(y)), abs=1e-9)


@pytest.mark.slow
def test_missing_values_at_the_start_leave_a_trends_likelihood_as_it_is():
    y, gap = np.random.default_rng(0).normal(size=40).cumsum().cumsum(), np.full(LENGTH, np.nan)
    y[20] = np.nan
    fixed = {"level_sd": 1.0, "slope_sd": 1.0, "observation_sd": 1.0}
    late = seqppl.fit(zoo.Structural("linear"), np.r_[gap, y], method="mle", fixed=fixed, progress=False)
    terms = [dense.trend(40, 1.0, 1.0), dense.noise(40, 1.0)]
    assert late.log_likelihood == pytest.approx(dense.Posterior(y, terms).log_likelihood(), abs=1e-4)


@pytest.mark.parametrize(("model", "rows"), [(zoo.Structural("linear"), 10_001), (zoo.ARIMA((0, 3, 0)), 101)])
def test_too_many_missing_values_at_the_start_are_refused(model, rows):
    with pytest.raises(ValueError, match=f"{rows:,} missing values come before the first one.*Leave those rows out"):
        seqppl.fit(model, np.r_[np.full(rows, np.nan), np.arange(30.0) ** 4 % 7])


@pytest.mark.slow
@pytest.mark.parametrize(("trend", "gap"), [("level", False), ("linear", False), ("linear", True)])
def test_a_cycle_that_barely_decays_is_not_taken_for_diffuse(trend, gap, float64):
    y, damping = np.random.default_rng(0).normal(size=40), 1 - 1e-8
    y[1] = np.nan if gap else y[1]
    own = parts.level(1.0) if trend == "level" else parts.linear_trend(1.0, 1.0)
    law = parts.compose([own, parts.cycle(1.0, 9.0, damping)], None, 0.0, diffuse_ratio(y.dtype)).observed(1.0, 40)
    walk = dense.walk(40, 1.0) if trend == "level" else dense.trend(40, 1.0, 1.0)
    expected = dense.Posterior(y, [walk, dense.cycle(40, 1.0, 9.0, damping), dense.noise(40, 1.0)]).log_likelihood()
    total, terms = quick_jit(lambda: (law.log_prob(y[:, None]), law.one_step(y[:, None])))()
    # The trend starts with a variance only 15,000 times the cycle's.
    assert [total, np.nansum(terms)] == pytest.approx([expected] * 2, abs=1e-2)


@pytest.mark.slow
def test_an_autoregression_near_a_unit_root_is_not_taken_for_another_difference(float64):
    y = np.random.default_rng(0).normal(size=20)
    terms = IntegratedARMA([1 - 1e-8], [], 1.0, length=20, differences=(1,)).one_step(y)
    assert np.flatnonzero(np.isnan(terms)).tolist() == [0]
