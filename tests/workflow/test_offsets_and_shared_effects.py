"""offset(...) and shared(...) in formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import seqppl
from seqppl import zoo
from seqppl.data import as_sequences
from seqppl.zoo.formulas.design import Design, Formula

ROWS = 300
FORMULA = "~ x + shared(z) + offset(log(people))"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    state, x, z = np.arange(ROWS) // 30 % 2, rng.normal(size=ROWS), rng.integers(2, size=ROWS)
    people = 1e6 * rng.lognormal(0, 0.7, ROWS)
    mean = people * np.where(state, 2e-5, 5e-6) * np.exp(np.where(state, 0.3, -0.2) * x + 0.5 * z)
    return pd.DataFrame({"y": rng.poisson(mean), "x": x, "z": z, "people": people, "kind": list("abc") * 100})


def design(text, table):
    data = as_sequences(table, column="y", covariates=Formula(text).variables)
    found = Design(Formula(text), data)
    return found, found.encode(data)


def test_terms_are_divided_into_own_shared_and_offsets(table):
    found, rows = design("~ offset(log(people)) + x + shared(kind + x:z) + offset(-z) + (1 | kind)", table)
    assert found.terms == ("x",) and found.shared_terms == ("kind[T.b]", "kind[T.c]", "x:z")
    np.testing.assert_allclose(rows["offset"], np.log(table["people"]) - table["z"])
    np.testing.assert_allclose(rows["matrix"][:, 0], table["x"] - table["x"].mean())
    np.testing.assert_array_equal(rows["shared"][:, 1], table["kind"] == "c")
    assert design("~ offset + shared", table.assign(offset=table["x"], shared=table["z"]))[0].terms == (
        "offset",
        "shared",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~ x:shared(z)", "a term of its own"),
        ("~ x - offset(z)", "a term of its own"),
        ("~ x:(kind + shared(z) + people)", "a term of its own"),
        ("~ shared(offset(z))", "a term of its own"),
        ("~ shared((1 | kind))", "cannot be shared"),
        ("~ shared()", "cannot be read"),
        ("~ offset(open(z))", "uses open"),
        ("~ offset(2)", "holds no covariate"),
        ("~ offset(kind)", "text or categories"),
        ("~ offset(log(x))", "offset 'log.x.' is not a finite number"),
    ],
)
def test_misuse_is_refused(table, text, message):
    with pytest.raises(ValueError, match=message):
        design(text, table)


def log_likelihood(table, transition, rate, own, shared):
    x, z, people, y = (table[name].to_numpy()[:, None] for name in ("x", "z", "people", "y"))
    terms = stats.poisson.logpmf(y, people * rate * np.exp(own * (x - x.mean()) + shared * z))
    belief = np.log(transition[[1, 0], [0, 1]] / transition[[1, 0], [0, 1]].sum()) + terms[0]
    for row in terms[1:]:
        belief = np.logaddexp(*(belief[:, None] + np.log(transition))) + row
    return special.logsumexp(belief)


@pytest.mark.slow
def test_an_hmm_with_both_maximises_the_likelihood_written_out(table):
    model = zoo.HMM(2, "poisson", initial="stationary", formulas={"rate": FORMULA})
    fit = seqppl.fit(model, table, column="y", method="mle", starts=4, progress=False)
    found = fit.params
    assert found["rate_effect"].shape == (2, 1) and found["rate_shared_effect"].shape == (1,)
    np.testing.assert_allclose(found["rate"], [5e-6, 2e-5], rtol=0.15)

    def at(shared):
        return log_likelihood(table, found["transition"], found["rate"], found["rate_effect"][:, 0], shared)

    best = optimize.minimize_scalar(lambda shared: -at(shared), bracket=(0, 1))
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    assert found["rate_shared_effect"][0] == pytest.approx(best.x, abs=1e-4)
    assert "offset(log(people))" in fit.describe()
    ahead = [fit.forecast(1, future={"x": [0], "z": [0], "people": [n]})["mean"].item() for n in (1e6, 3e6)]
    assert ahead[1] == pytest.approx(3 * ahead[0], rel=1e-6)

    # The default prior follows the unit of the exposure, and so the posterior's mode does too.
    modes = [
        seqppl.fit(model, data, column="y", method="map", starts=4, progress=False).params["rate"]
        for data in (table, table.assign(people=table["people"] / 1e9))
    ]
    np.testing.assert_allclose(modes[1], 1e9 * modes[0], rtol=1e-4)
    np.testing.assert_allclose(modes[0], found["rate"], rtol=0.02)


@pytest.mark.slow
def test_a_shared_effect_on_the_moves_is_the_same_effect_on_each(table):
    fixed = {"rate": [3.0, 9.0, 30.0], "transition": 0.7 * np.eye(3) + 0.1}
    scores = [
        seqppl.fit(zoo.HMM(3, "poisson", transition=text), table, column="y", fixed=fixed | effect).log_likelihood
        for text, effect in [
            ("~ shared(x)", {"transition_shared_effect": [0.8]}),
            ("~ x", {"transition_effect": 0.8 * (1 - np.eye(3))[..., None]}),
        ]
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-9)
