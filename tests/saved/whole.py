"""What it is for a fit to come back whole."""

from dataclasses import fields, is_dataclass

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.distributions import Distribution

from seqppl.runtime.portable import portable


def assert_same(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(found, expected, exact=True)
        assert getattr(found, "freq", None) == getattr(expected, "freq", None)
        assert list(map(type, found)) == list(map(type, expected))
    elif isinstance(expected, Distribution):
        assert (type(found), found.batch_shape) == (type(expected), expected.batch_shape)
        for pair in zip(jax.tree.leaves(portable(found)), jax.tree.leaves(portable(expected)), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-6)
    elif is_dataclass(expected):
        for item in fields(expected):
            assert_same(getattr(found, item.name), getattr(expected, item.name))
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | jax.Array):
        np.testing.assert_array_equal(found, np.asarray(expected), strict=True)
    else:
        assert found is expected or found == expected or (np.isnan(found) and np.isnan(expected))


def assert_same_fit(found, expected):
    for part in ("data", "estimate", "model", "method", "problems", "notes", "title"):
        assert_same(getattr(found, part), getattr(expected, part))
    for part in ("scales", "held"):
        assert_same(*(jax.tree.leaves(getattr(fit.model, part)) for fit in (found, expected)))
    assert_same(found.summary(), expected.summary())
    xr.testing.assert_identical(found.posterior, expected.posterior)
