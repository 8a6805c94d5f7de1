"""Formulas compute what they say, and nothing else, in bounded time."""

import builtins
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from seqppl.data import as_sequences, with_future
from seqppl.zoo.formulas.design import Design, Formula
from seqppl.zoo.formulas.terms import with_whole_splines

RNG = np.random.default_rng(0)
N = 40
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=N),
        "x": RNG.uniform(1, 5, N),
        "z": RNG.normal(size=N),
        "k": RNG.integers(3_000_000, 9_000_000, N),
        "g": RNG.choice(["a", "b", "c"], N),
    }
)
x, z, k, g = (TABLE[name].to_numpy() for name in "xzkg")


def design(text, table=TABLE):
    formula = Formula(text)
    data = as_sequences(table, column="y", covariates=formula.variables)
    return Design(formula, data), data


def matrix(text, table=TABLE):
    encoder, data = design(text, table)
    return encoder.encode(data)["matrix"]


def centred(columns):
    return columns - columns.mean(0)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("~ I(k**3)", [[int(value) ** 3 / 1 for value in k]]),
        ("~ poly(k, 3, raw=True)", [k, k**2.0, k**3.0]),
        ("~ k:I(k):I(k * 1)", [k**3.0]),
        ("~ np.sin(2 * np.pi * x / 7) + {-x % 2}", [np.sin(2 * np.pi * x / 7), -x % 2]),
        (
            "~ I((x > 2) + (z > 0)) + I((g == 'a') | ~(2 < x < 4))",
            [1 * (x > 2) + (z > 0), (g == "a") | (abs(x - 3) > 1)],
        ),
        ("~ C(g, levels=['c', 'a', 'b']) + scale(log(x))", [g == "a", g == "b", np.log(x) / np.log(x).std(ddof=1)]),
        ("~ (x + z)**2 + (1 | g)", [x, z, x * z]),
    ],
)
def test_terms_have_their_values(text, columns):
    expected = centred(np.array(columns, float).T)
    assert_allclose(centred(matrix(text)) / expected.std(0), expected / expected.std(0), atol=1e-12)


@pytest.mark.parametrize("name", ["scale", "C", "np", "log", "Intercept", "1", "lambda", "a|b~c", "driver's age"])
def test_a_column_may_have_any_name(name):
    written = name if name.isidentifier() and name != "lambda" else f"`{name}`"
    found = matrix(f"~ {written} + scale(np.exp({written})) + z", TABLE.rename(columns={"x": name}))
    assert_allclose(found, matrix("~ x + scale(np.exp(x)) + z"))


def test_names_that_differ_in_a_space_are_two_columns():
    table = TABLE.rename(columns={"x": "a b", "z": "a_b"})
    encoder, data = design("~ scale(`a b`) + I(`a b` * a_b)", table)
    expected = centred(np.c_[x / x.std(ddof=1), x * z])
    assert_allclose(encoder.encode(data.head(5))["matrix"], expected[:5])
    with pytest.raises(ValueError, match="covariate 'a b'"):
        design("~ `a b` + a_b", table.drop(columns="a b"))
    with pytest.raises(ValueError, match="future values of the covariate 'a b'"):
        with_future(data, 1, {"a_b": [1.0]}, ["a b", "a_b"])


@pytest.mark.parametrize(("spline", "ends"), [("cr", "natural"), ("cc", "periodic")])
def test_cubic_splines_span_their_space_once(spline, ends):
    text = f"~ {spline}(x, knots=[2, 3, 4], lower_bound=1, upper_bound=5)"
    basis = np.c_[np.ones(N), matrix(text)]
    assert np.linalg.matrix_rank(basis) == basis.shape[1] == (5 if spline == "cr" else 4)
    curve = CubicSpline([1, 2, 3, 4, 5], [1, -2, 0.5, 3, 1], bc_type=ends)(x)
    assert_allclose(basis @ np.linalg.lstsq(basis, curve)[0], curve, atol=1e-10)
    assert_allclose(matrix(with_whole_splines(text))[:, 1:], basis[:, 1:])


@pytest.mark.parametrize("text", ["~ g * cr(x, df=3)", "~ z + z:cc(x, 4)", "~ scale(cr(x, df=4)) + cr(z, df=4)"])
def test_splines_in_company_are_of_full_rank(text):
    basis = np.c_[np.ones(N), matrix(text)]
    assert np.linalg.matrix_rank(basis) == basis.shape[1]


def test_a_design_can_be_pickled():
    table = TABLE.assign(day=pd.date_range("2024", periods=N), wait=pd.to_timedelta(x, "h"))
    encoder, data = design("~ g * scale(x) + bs(z, df=4) + C(k > 5e6) + day + poly(wait, 2) + (1 | g)", table)
    again = pickle.loads(pickle.dumps(encoder))
    assert_allclose(again.encode(data.head(3))["matrix"], encoder.encode(data)["matrix"][:3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r"~ I(('\x60', len('a'), '\x60', x)[3])", "uses"),
        ("~ I(len(x))", "uses len"),
        ("~ I(f'{x}')", "uses f'"),
        ("~ I([x for x in z])", r"uses \[x for"),
        ("~ scale(x, _state={})", "options are center"),
        ("~ scale(x, **z)", "options are center"),
        ("~ np.log(x, z)", "takes 1 argument"),
        ("~ x %len(x)% z", "cannot be read"),
        ("~ (x] + z", "cannot be read"),
        ("~ x:(1 | g)", "only random terms"),
        ("~ I(x * 9**9**9)", "not a finite number"),
        ("~ I(x + 'a' * 10**9)", "not a finite number"),
        ("~ I(x << 10**9)", "uses x <<"),
        ("~ poly(x, 10**9)", "up to 30"),
        ("~ poly(x, k)", "must be a constant"),
        ("~ bs(x, degree=10**6)", "up to 30"),
        ("~ cr(x, df=1e9)", "up to 500"),
        ("~ I(poly(x, 1) * z)", "several columns"),
        ("~ bs(x, df=400):bs(z, df=400)", "160,000 columns"),
        ("~ C(x):C(z):C(k)", "64,000 columns"),
        ("~ (x + z)**999999999", "from 1 to 7"),
        ("~ " + "*".join(f"x{i}" for i in range(40)), "more than 10,000 products"),
        ("~ " + ":".join(f"C(x > {i})" for i in range(40)), "interaction of 40"),
        ("~ I(" + "-" * 1000 + "x)", "nests more than|cannot be read"),
        ("~ " + "x + " * 10_000 + "z", "past the limit"),
    ],
    ids=lambda text: text[:40],
)
def test_other_code_and_unbounded_work_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        design(text)


def random_code(rng, depth):
    leaves = ["x", "z", "g", "k", "`x`", "2", "0.5", "'a'", "np.pi"] * 3
    leaves += [r"'\x60'", "'`'", "`", '"', "\\", "\n", "#", "None", "10**9", "marker", "marker()", "np", "[1, 2]", "{}"]
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(leaves)
    forms = ["I(@)", "C(@)", "scale(@)", "poly(@, 2)", "bs(@, df=4)", "cr(@, 3)", "np.exp(@)", "@ + @", "@ * @"] * 3
    forms += ["@ ** @", "@:@", "(@ > @)", "{@}", "(1 | @)", "(@, @)[1]", "@.real", "`@`", "'@'", "@@", "(lambda: @)()"]
    forms += ["C(@, @)", "C(@, levels=@)", "bs(@, knots=@)", "cc(@, 4, constraints=@)", "scale(@, @)", "@ - @", "@ / @"]
    first, *rest = rng.choice(forms).split("@")
    return first + "".join(random_code(rng, depth - 1) + part for part in rest)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_random_formulas_are_refused_or_computed_without_running_code(monkeypatch):
    matrix("~ C(g) + cr(x, df=3)")  # Imports may use eval.
    ran = []
    monkeypatch.setattr(builtins, "marker", lambda: ran.append("marker"), raising=False)
    monkeypatch.setattr(builtins, "eval", lambda code, *_: ran.append(code))
    rng, computed = random.Random(0), 0
    for _ in range(1000):
        text = "~ " + random_code(rng, 3)
        try:
            found = matrix(text)
        except ValueError:
            continue
        computed += 1
        assert len(found) == N and np.isfinite(found).all(), text
    assert not ran
    assert computed > 100
