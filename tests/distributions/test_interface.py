"""The declared interface: what two methods give, what is refused, and that callers rely on nothing else."""

import ast
from typing import ClassVar

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import support
from distributions.arch import ARCH
from numpy.testing import assert_allclose
from scipy import stats

import seqppl
from seqppl import distributions
from seqppl.distributions import HiddenMarkov, SequenceDistribution, UnsupportedQuery

Y = np.array([0.5, -1.0, np.nan, 2.0, 0.3, -0.7])


def known(law):
    """The fit of a distribution whose parameters are all given."""

    def model(y):
        numpyro.deterministic("reported", np.zeros(()))
        numpyro.sample("y", law(len(y)), obs=y)

    return seqppl.fit(model, Y, method="map", progress=False)


@pytest.fixture(scope="module")
def arch():
    return known(lambda length: ARCH(0.8, 0.4, length=length))


def test_two_methods_give_scores_and_forecasts(arch):
    expected = stats.norm.logpdf(Y, 0, np.sqrt(0.8 + 0.4 * np.r_[np.nan, Y[:-1]] ** 2))
    assert_allclose(arch.log_score(), expected)
    assert_allclose(arch.log_likelihood, np.nansum(expected))
    next_variance = 0.8 + 0.4 * Y[-1] ** 2
    assert_allclose(arch.forecast(2)["sd"] ** 2, [next_variance, 0.8 + 0.4 * next_variance], rtol=0.08)


@pytest.mark.parametrize(
    ("query", "method"),
    [
        ("filter", "filter"),
        ("smooth", "smooth"),
        ("sample_states", "sample_states"),
        ("residuals", "residual_bounds"),
        ("online", "last_state"),
    ],
)
def test_any_other_query_names_the_method_to_write(arch, query, method):
    with pytest.raises(UnsupportedQuery, match=rf"ARCH\.{method}`"):
        getattr(arch, query)()


def test_a_subclass_is_checked_by_its_constraints_and_is_a_pytree_by_its_axes():
    with pytest.raises(ValueError, match=r"alpha is 1\.5"):
        ARCH(1.0, 1.5, length=3)

    class Unconstrained(SequenceDistribution):
        axes: ClassVar = {"weights": "K"}

    law = Unconstrained({"weights": [1.0, 2.0]}, length=3)
    assert jax.tree.map(lambda leaf: 2 * leaf, law).weights.tolist() == [2, 4]
    with pytest.raises(UnsupportedQuery, match=r"Unconstrained\.one_step"):
        law.log_prob(np.zeros(3))


def test_an_approximate_likelihood_is_noted(arch):
    class Rough(ARCH):
        likelihood = "approximate"

    assert arch.notes == []
    assert "Rough is approximate" in known(lambda length: Rough(0.8, 0.4, length=length)).notes[0]


def test_a_switching_autoregression_counts_the_values_that_it_approximates():
    chain = np.full(2, 0.5), np.full((2, 2), 0.5)
    law = distributions.SwitchingAutoregressive(*chain, np.full((2, 1), 0.5), np.zeros(2), np.ones(2), length=20)
    time = np.arange(20)
    assert law.likelihood == "approximate" and law.laid_out(20, complete=True).likelihood == "exact"
    assert law.approximation(np.where(time == 5, np.nan, 1)) is None
    assert "1 of the 10 values" in law.approximation(np.where((time >= 5) & (time < 15), np.nan, 1))


class NotMarkov(HiddenMarkov):
    markov = False


class PoissonStays(NotMarkov):
    def stay(self):
        return dist.Poisson(np.array([3.0, 7.0]))


def test_dwell_times_come_from_the_law_of_a_stay():
    def fitted(family):
        chain = np.full(2, 0.5), np.array([[0.9, 0.1], [0.5, 0.5]])
        return known(lambda length: family(*chain, dist.Normal(np.arange(2.0)), length=length))

    assert_allclose(fitted(PoissonStays).dwell_times()["expected"], [3, 7])
    with pytest.raises(UnsupportedQuery, match=r"NotMarkov\.stay"):
        fitted(NotMarkov).dwell_times()


def probes(source):
    """The lines that test a sequence distribution's class, or look for one of its attributes by a fixed name."""
    exported = (getattr(distributions, name) for name in distributions.__all__)
    subclasses = {one.__name__ for one in exported if isinstance(one, type) and SequenceDistribution in one.__mro__[1:]}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name) if name in subclasses:
                # Taggers build a LinearChain, and annotate with it.
                if name != "LinearChain":
                    yield node.lineno
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, classes]):
                if "LinearChain" in ast.unparse(classes):
                    yield node.lineno
            case ast.Call(ast.Name("hasattr" | "getattr"), [subject, ast.Constant(), *_]):
                if ast.unparse(subject).endswith(("law", "['fn']")):
                    yield node.lineno


def test_nothing_outside_the_distributions_the_stories_and_the_zoo_asks_for_a_class():
    assert set(probes("isinstance(law, HiddenMarkov)\nhasattr(fit.law, 'emission')\nlaw.provides('stay')")) == {1, 2}
    assert set(probes("isinstance(law, LinearChain)\ngetattr(site['fn'], 'known', 0)\nlaw.known")) == {1, 2}
    package = support.ROOT / "seqppl"
    found = [
        f"{path.relative_to(package)}:{line}"
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in ("distributions", "marginalize", "zoo")
        for line in probes(path.read_text("utf-8"))
    ]
    assert not found
