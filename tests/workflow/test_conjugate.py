"""A Markov chain under Dirichlet priors is fitted from its counts."""

import functools

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.distributions import MarkovChain
from seqppl.infer import conjugate

fit = functools.partial(seqppl.fit, progress=False)
pytestmark = pytest.mark.filterwarnings("error::seqppl.FitWarning")
NAN = np.nan


def counted(sequences, order, symbols=3):
    table = np.zeros((symbols,) * (order + 1))
    for sequence in sequences:
        for t in range(order, len(sequence)):
            table[tuple(sequence[t - order : t + 1])] += 1
    return table.reshape(-1, symbols)


@pytest.mark.parametrize(("order", "prior"), [(0, None), (1, None), (2, None), (2, [0.2, 0.5, 3.0])])
def test_each_probability_has_its_beta_law(order, prior):
    sequences = [np.random.default_rng(size).integers(3, size=size).tolist() for size in (25, 2, 9)]
    priors = {"transition": dist.Dirichlet(np.array(prior))} if prior else {}
    # Steps that are missing at the end of a sequence say nothing.
    result = fit(zoo.Markov(order, priors=priors), [sequences[0] + [NAN], *sequences[1:]], chains=3, draws=1500)
    assert result.diagnostics == {"independent_draws": 4500}
    posterior = counted(sequences, order) + (prior or 1)
    ranks = stats.beta.cdf(result.posterior["transition"], posterior, posterior.sum(1, keepdims=True) - posterior)
    assert stats.kstest(ranks.reshape(4500, -1), "uniform").pvalue.min() > 1e-4


def test_a_tiny_concentration_does_not_underflow_to_rows_without_a_sum():
    model = zoo.Markov(states="abc", priors={"transition": dist.Dirichlet(np.full(3, 1e-4))})
    unseen = fit(model, list("abab")).posterior["transition"].sel(history="c")
    assert_allclose(unseen.sum("symbol"), 1)
    assert_allclose(unseen.mean(("chain", "draw")), 1 / 3, atol=0.03)


def test_the_mode_is_the_counts_with_those_of_the_prior():
    y = np.random.default_rng(0).integers(3, size=30).tolist()
    found = fit(zoo.Markov(priors={"transition": dist.Dirichlet(np.full(3, 2.5))}), y, method="map").params
    assert_allclose(found["transition"], (counted([y], 1) + 1.5) / (counted([y], 1) + 1.5).sum(1, keepdims=True))


@pytest.mark.slow
def test_a_gap_is_summed_over_and_not_counted_around():
    result = fit(zoo.Markov(), [[0, NAN, 0], [1]])
    assert "independent_draws" not in result.diagnostics
    # The likelihood is a^2 + (1 - a) b under flat priors, where a and b are the chances of moving to 0.
    assert_allclose(result.params["transition"][:, 0], [4 / 7, 4 / 7], atol=0.025)


def test_many_parameters_get_fewer_draws_and_a_note(monkeypatch):
    monkeypatch.setattr(conjugate, "_MAX_KEPT", 8 * 600)
    result = fit(zoo.Markov(), list("abcabbca"))
    assert result.posterior.sizes["draw"] == 150 and "150 draws" in result.notes[-1]


def test_a_large_table_needs_its_counts_to_suffice():
    y = np.arange(500.0) % 50
    y[7] = NAN
    with pytest.raises(ValueError, match=r"the limit is 100,000\. That is for data with gaps"):
        fit(zoo.Markov(2), y)


@pytest.mark.slow
def test_missing_steps_at_the_end_change_no_score():
    rng, y = np.random.default_rng(0), np.array([0, 1, 1, 0, 1.0])
    parameters = rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(2), 4)
    short, long = (MarkovChain(*parameters, length=length, order=2) for length in (5, 8))
    padded = np.append(y, [NAN] * 3)
    assert_allclose(long.log_prob(padded), short.log_prob(y), rtol=1e-6)
    for query in "one_step", "leave_one_out":
        assert_allclose(getattr(long, query)(padded), np.append(getattr(short, query)(y), [NAN] * 3), rtol=1e-5)


@pytest.mark.study
@pytest.mark.parametrize("method", ["nuts", "mle"])
def test_four_grams_of_letters_fit(method):
    y = np.random.default_rng(0).choice(27, 50_000, p=np.arange(1, 28) ** 3 / 142884)
    counts, result = counted([y], 3, 27), fit(zoo.Markov(3, range(27)), y, method=method)
    expected = counts[-1] + (method == "nuts")
    assert_allclose(result.params["transition"][-1], expected / expected.sum(), atol=0.005)
    assert np.isfinite(result.log_score(y[:200]).sum())
