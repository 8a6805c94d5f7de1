"""Which values a diffuse start takes as given, against a dense Gaussian in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from kernels.helpers import quick_jit

from seqppl.distributions import DiffuseLinearGaussian, IntegratedARMA
from seqppl.distributions.linear_gaussian import Diagonal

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
