"""The moments of short ARMA processes, which are found without LAPACK, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from seqppl.kernels import arma

pytestmark = pytest.mark.usefixtures("float64")


def exact_autocovariances(ar, ma):
    """Of an ARMA(2, 1) at lags 0 to 2, by substitution in its Yule-Walker equations."""
    a, b, m = map(Fraction, (*ar, *ma))
    zero = (1 + m * (a + m) + a * m * (1 + b) / (1 - b)) / (1 - b**2 - a**2 * (1 + b) / (1 - b))
    one = (a * zero + m) / (1 - b)
    return [float(value) for value in (zero, one, a * one + b * zero)]


@pytest.mark.parametrize("roots", [(0.5, -0.3), (0.999, 0.99), (-0.9999, 0.9999), (0.999 + 0.01j, 0.999 - 0.01j)])
@pytest.mark.parametrize("ma", [0.4, -0.99])
def test_autocovariances_keep_their_digits_near_a_unit_root(roots, ma):
    ar, ma = -np.poly(roots)[1:], np.array([ma])
    for size in (3, 4, 5):
        assert_allclose(arma.autocovariances(ar, ma, size)[:3], exact_autocovariances(ar, ma), rtol=1e-8)
