"""A user's function may use its data in ways that make a query wrong. Such queries are refused."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import seqppl
from seqppl.distributions import Autoregressive, TimeVarying, UnsupportedQuery

Y = np.random.default_rng(0).normal(size=12)


def fitted(observed=lambda y, level: y, offset=lambda y, level: level):
    def model(y):
        level = numpyro.sample("level", dist.Normal())
        values = observed(y, level)
        law = Autoregressive(np.zeros(0), 0.0, 1.0, offset=offset(y, level), length=len(values))
        numpyro.sample("y", law, obs=values)

    return seqppl.fit(model, Y, method="prior", draws=4, progress=False)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"observed": lambda y, level: y - level}, "depends on its parameters"),
        ({"offset": lambda y, level: TimeVarying(level * jnp.roll(y, 1))}, "from the observations themselves"),
        ({"offset": lambda y, level: TimeVarying(level * jnp.linspace(0, 1, len(y)))}, "changes its account"),
    ],
)
def test_a_forecast_that_would_be_wrong_is_refused(parts, reason):
    with pytest.raises(UnsupportedQuery, match=reason):
        fitted(**parts).forecast(2)


def test_other_data_is_refused_if_it_would_be_standardised_differently():
    with pytest.raises(UnsupportedQuery, match="statistics of the whole series"):
        fitted(lambda y, level: y - y.mean()).log_score(Y + 1)


def test_differences_keep_the_labels_of_their_later_values():
    observed = fitted(lambda y, level: jnp.diff(y)).replay.observe().data
    assert observed.index.tolist() == list(range(1, len(Y)))
    assert_allclose(observed.values, np.diff(Y))
