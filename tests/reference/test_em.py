from types import SimpleNamespace

import pytest

from seqppl.reference.em import expectation_maximisation


def parabola(theta):
    return SimpleNamespace(log_likelihood=-(theta**2))


def test_the_loop_stops_at_the_first_small_change():
    fit = expectation_maximisation(8, parabola, lambda theta, _: theta / 2, iterations=50, tolerance=1)
    assert fit.converged
    assert fit.model == 0.5
    assert fit.trace.tolist() == [-64, -16, -4, -1, -0.25]


def test_a_falling_likelihood_is_an_error():
    with pytest.raises(ValueError, match="fell from 0 to -1 at update 3"):
        expectation_maximisation(2, parabola, lambda theta, _: theta - 1, iterations=5, tolerance=0)
