"""A compiled program serves only the computation that it was made for."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import seqppl
from seqppl import zoo
from seqppl.data import as_sequences
from seqppl.density import program
from seqppl.density.program import Program, is_observed, log_density
from seqppl.distributions import Autoregressive, TimeVarying
from seqppl.runtime.compiling import compiled
from seqppl.runtime.isolation import one_blas_thread
from seqppl.zoo.custom import Custom

LENGTH = 200
X = np.random.default_rng(0).normal(size=LENGTH + 20)
Y = 3 * X[:LENGTH] + np.random.default_rng(1).normal(size=LENGTH)
outside = {"x": X}


def regression(effect):
    def model(y):
        offset = TimeVarying(effect(numpyro.sample("slope", dist.Normal(0, 10)), len(y)))
        numpyro.sample("y", Autoregressive(jnp.zeros(1), 0.0, 1.0, length=len(y), offset=offset), obs=y)

    return model


def by_name(y):
    regression(lambda slope, length: slope * outside["x"][:length])(y)


def program_of(model, y=Y):
    data = as_sequences(y)
    return Program.of((model if isinstance(model, zoo.Model) else Custom(model)).prepared(data), data).identified()


def with_own_derivative(x):
    times = jax.custom_vjp(lambda slope: slope * x)
    times.defvjp(lambda slope: (slope * x, None), lambda _, cotangent: (cotangent @ x,))
    return lambda slope, _: times(slope)


def in_python(x):
    return lambda slope, _: jax.pure_callback(lambda slope: slope * x, jax.ShapeDtypeStruct(x.shape, float), slope)


HIDING_PLACES = {
    "numpy": lambda x: lambda slope, _: slope * x,
    "jax": lambda x: partial(lambda x, slope, _: slope * x, jnp.asarray(x)),
    "jit": lambda x: lambda slope, _: jax.jit(lambda slope: slope * x)(slope),
    "scan": lambda x: (
        lambda slope, _: jax.lax.scan(lambda c, t: (c, c * jnp.asarray(x)[t]), slope, np.arange(LENGTH))[1]
    ),
    "cond": lambda x: lambda slope, _: jax.lax.cond(slope > 0, lambda: slope * x, lambda: slope * X[:LENGTH]),
    "checkpoint": lambda x: lambda slope, _: jax.checkpoint(lambda slope: slope * x)(slope),
    "custom_vjp": with_own_derivative,
    "callback": in_python,
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_one_entry_of_a_large_constant_changes_the_fingerprint(place):
    changed = X[:LENGTH].copy()
    changed[97] += 1e-3
    first, second, copy = (regression(HIDING_PLACES[place](x)) for x in (X[:LENGTH], changed, X[:LENGTH].copy()))
    assert program_of(first).fingerprint == program_of(first).fingerprint != program_of(second).fingerprint
    assert (program_of(copy).fingerprint == program_of(first).fingerprint) == (place != "callback")


def test_a_method_that_only_queries_call_changes_the_fingerprint():
    class Law(Autoregressive):
        def impute(self, key, y):
            return y

    first = Law

    class Law(Autoregressive):
        def impute(self, key, y):
            return -y

    def model(family):
        return lambda y: numpyro.sample("y", family(jnp.zeros(1), 0.0, 1.0, length=len(y)), obs=y)

    assert program_of(model(first)).fingerprint == program_of(model(first)).fingerprint
    assert program_of(model(first)).fingerprint != program_of(model(Law)).fingerprint


def test_a_subclass_of_the_users_has_a_fingerprint_and_a_zoo_model_needs_none(monkeypatch):
    @dataclass(eq=False, repr=False)
    class Own(zoo.AR):
        def generate(self, y):
            by_name(y)

    before = program_of(Own(1)).fingerprint
    monkeypatch.setitem(outside, "x", -X)
    assert program_of(Own(1)).fingerprint != before
    assert not program_of(zoo.AR(1, priors={"mean": dist.StudentT(4.0)})).fingerprint


@pytest.fixture(scope="module")
def fit():
    return seqppl.fit(by_name, Y, method="mle", starts=1, progress=False)


def test_the_guards_see_a_large_constant_change(fit, tmp_path, monkeypatch):
    assert fit.params["slope"] == pytest.approx(X[:LENGTH] @ Y / (X[:LENGTH] @ X[:LENGTH]))
    fit.save(tmp_path / "fit.nc")
    pickled = pickle.dumps(fit)
    assert_allclose(pickle.loads(pickled).log_score(), fit.log_score())
    monkeypatch.setitem(outside, "x", -X)
    for stale in (fit, pickle.loads(pickled)):
        with pytest.raises(ValueError, match="no longer computes"):
            stale.log_score()
    with pytest.raises(ValueError, match="as it was when fitted"):
        seqppl.load(tmp_path / "fit.nc", by_name)


def test_a_pickle_from_a_process_with_other_fingerprints_still_answers(fit, monkeypatch):
    pickled, expected, fingerprint = pickle.dumps(fit), fit.log_score(), program._fingerprint
    monkeypatch.setattr(program, "_fingerprint", lambda model: fingerprint(model)[::-1])
    assert_allclose(pickle.loads(pickled).log_score(), expected)


def test_constants_that_only_longer_data_reads_are_part_of_its_key(fit, monkeypatch):
    longer = np.r_[Y, np.zeros(20)]
    for later in (1.0, -2.0):
        monkeypatch.setitem(outside, "x", np.r_[X[:LENGTH], np.full(20, later)])
        assert_allclose(fit.log_score(longer)[LENGTH:], stats.norm.logpdf(later * fit.params["slope"]))


def log_likelihood(model):
    return log_density(model.replay({"slope": 3.0}), is_observed)


EXPECTED = stats.norm.logpdf(Y - 3 * X[:LENGTH]).sum()


@pytest.mark.parametrize(
    "handler",
    [
        lambda: handlers.scale(scale=0.1),
        lambda: handlers.mask(mask=False),
        lambda: handlers.condition(data={"slope": 0.0}),
        lambda: handlers.scope(prefix="outer"),
        lambda: numpyro.plate("copies", 3),
    ],
)
def test_a_handler_around_a_call_stays_out_of_its_program(handler, float64):
    with handlers.trace() as seen, handler():
        before = len(seen)
        assert_allclose(compiled(log_likelihood)(program_of(by_name)), EXPECTED)
        assert len(seen) == before
        numpyro.deterministic("still_handled", 1.0)
        assert len(seen) == before + 1


def test_another_threads_handlers_and_ours_never_meet(float64):
    inside, entered, finished = (threading.Event() for _ in range(3))

    def model(y):
        inside.set()
        assert entered.wait(60)
        by_name(y)

    def meanwhile():
        assert inside.wait(60)
        with handlers.trace() as seen, handlers.scale(scale=0.1):
            numpyro.sample("theirs", dist.Normal(), obs=0.0)
            entered.set()
            assert finished.wait(60)
        return seen

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(meanwhile)
        try:
            assert_allclose(compiled(log_likelihood)(program_of(model)), EXPECTED)
        finally:
            finished.set()
    assert {name: site["scale"] for name, site in other.result().items()} == {"theirs": 0.1}
    assert type(numpyro.primitives._PYRO_STACK) is list


def test_the_libraries_settings_are_part_of_the_key():
    density = compiled(lambda x: dist.Exponential().log_prob(x))
    assert density(-1.0) == -np.inf
    with numpyro.validation_enabled(False):
        assert density(-1.0) == 1
    bits = compiled(lambda seed: jax.random.bits(jax.random.key(seed), (2,)))
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            assert (bits(0) == jax.random.bits(jax.random.key(0), (2,))).all()


def test_overlapping_fits_leave_the_number_of_blas_threads_as_it_was():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert counts() == {1}
        assert counts() == before


@pytest.mark.slow
def test_fits_and_queries_in_threads_give_what_they_give_alone():
    def work(length):
        fit = seqppl.fit(by_name, Y[:length], method="mle", starts=1, progress=False)
        return fit.params["slope"], fit.log_score().sum()

    lengths = (41, 42, 43, 41)
    with ThreadPoolExecutor(4) as pool:
        for length, (slope, score) in zip(lengths, pool.map(work, lengths), strict=True):
            x, y = X[:length], Y[:length]
            assert_allclose([slope, score], [x @ y / (x @ x), stats.norm.logpdf(y - slope * x).sum()], rtol=1e-6)
