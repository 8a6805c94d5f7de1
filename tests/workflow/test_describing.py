"""`describe` shows the equations, the priors as they were scaled, and the graph."""

import re
import xml.etree.ElementTree as ET

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from workflow import catalogue

import seqppl
from seqppl import zoo
from seqppl.distributions import LinearGaussian, StateSpace, TimeVarying

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"y": RNG.normal(50, 4, 40), "x": RNG.normal(size=40), "id": np.repeat(list("ab"), 20)})
Y = DATA["y"].to_numpy()


def lines(description, heading):
    return {line.left: line.right for line in description.sections[heading]}


def numbers(text):
    return [float(number) for number in re.findall(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]\d+)?", text)]


def arrows(description):
    return {(edge.parent, edge.child, edge.lag) for edge in description.graph.edges}


@pytest.mark.parametrize("row", [pytest.param(row.values[0], id=row.id) for row in catalogue.rows()])
def test_the_equations_and_the_parameters_agree(row):
    description = seqppl.describe(row.model, row.data, **(row.options or {}))
    sections = description.sections
    declared = {line.left for heading in ("Priors", "Derived") for line in sections.get(heading, ())}
    rights = [line.right for own in sections.values() for line in own]
    used = set(re.findall(r"\w+", " ".join([*rights, *(line.left for line in sections["Equations"])])))
    # A derived parameter may be only a summary for the reader.
    assert {line.left for line in sections["Priors"]} <= used
    assert {word for word in used if word.endswith("_sd")} <= declared | set(lines(description, "Equations"))
    assert "observed" in [variable.kind for variable in description.graph.variables]
    covariates = getattr(row.model, "covariates", ())
    inputs = {variable.name for variable in description.graph.variables if variable.kind == "input"}
    assert inputs <= {*covariates, "gap", "exposure", "trials"}
    assert any(edge.lag for edge in description.graph.edges)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (1e3, 1e9)])
def test_priors_are_shown_as_the_data_scaled_them(unit, origin):
    y = Y * unit + origin
    priors = lines(zoo.HMM(2).describe(y), "Priors")
    location, scale = numbers(priors["mean"])
    assert priors["mean"].startswith("Normal(")
    assert location == pytest.approx(y.mean(), abs=0.01 * y.std())
    assert [scale, *numbers(priors["sd"])] == pytest.approx([2.5 * y.std()] * 2, rel=0.02)


def test_what_the_user_gave_is_shown():
    model = zoo.HMM(2, priors={"mean": dist.StudentT(3, 40, 7)}, formulas={"sd": "~ x + (1 | id)"})
    fixed = {"mean": [45, np.nan], "transition": [[0.9, 0.1], [0.2, 0.8]]}
    description = model.describe(DATA, id="id", fixed=fixed)
    priors = lines(description, "Priors")
    assert priors["mean"] == "StudentT(3, 40, 7)"
    assert priors["sd_by_id"] == "Normal(0, sd_id_sd)"
    assert "transition" not in priors
    assert lines(description, "Fixed") == {"mean": "[45, free]", "transition": "[[0.9, 0.1], [0.2, 0.8]]"}
    assert lines(description, "Derived") == {"initial": "stationary(transition)"}
    assert lines(description, "Formulas") == {"log(sd[t])": "log(sd) + sd_effect @ terms(x[t]) + sd_by_id[id]"}
    assert arrows(description) == {("z", "z", 1), ("z", "y", 0), ("x", "sd", 0), ("sd", "y", 0)}
    with pytest.raises(ValueError, match="maen"):
        model.describe(DATA, id="id", fixed={"maen": 0})


def test_the_free_entries_of_a_prior_go_by_their_labels():
    model = zoo.Markov(formulas={"transition": "~ x"})
    priors = lines(model.describe(DATA.assign(y=np.where(Y > 50, "wet", "dry"))[["y", "x"]]), "Priors")
    assert priors["transition_effect"].endswith("at [dry, wet, x], [wet, dry, x], and 0 elsewhere")


def test_a_fit_keeps_its_own_priors():
    fit = seqppl.fit(zoo.AR(1), Y, method="yule_walker", progress=False)
    assert lines(fit.describe(), "Priors") == lines(zoo.AR(1).describe(Y), "Priors")
    assert lines(fit.model.describe(100 * Y), "Priors") == lines(fit.describe(), "Priors")
    assert "does not use the priors" in fit.describe()


def test_the_graph_has_the_lags_of_the_model():
    airline = zoo.ARIMA(order=(0, 1, 1), seasonal_order=(0, 1, 1, 4)).describe(Y)
    assert lines(airline, "Equations")["y[t]"] == "w[t] + y[t-1] + y[t-4] - y[t-5]"
    assert {lag for parent, _, lag in arrows(airline) if parent == "noise"} == {0, 4}
    regression = zoo.ARIMA(order=(0, 1, 0), regressors="~ x").describe(DATA[["y", "x"]])
    assert {("error", "error", 1), ("error", "y", 0), ("regression", "y", 0)} <= arrows(regression)
    assert arrows(zoo.AR(3).describe(Y)) == {("y", "y", lag) for lag in (1, 2, 3)}
    seasons = arrows(zoo.Structural(seasonal=4).describe(Y))
    assert {lag for _, child, lag in seasons if child == "seasonal"} == {1, 2, 3}


def second_order(y):
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2, 2))).to_event(2))
    mean = numpyro.sample("mean", dist.Normal(float(y.mean()), jnp.ones(2)).to_event(1))

    def step(carry, previous):
        older, last = carry
        z = numpyro.sample("z", dist.Categorical(moves[older, last]))
        numpyro.sample("value", dist.Normal(mean[z] - (0.5 - previous) / 2, 1.5))
        return (last, z), None

    with numpyro.handlers.condition(data={"value": y[1:]}):
        scan(step, (0, 0), y[:-1])


def garch(y, x):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 1))
    beta = numpyro.sample("beta", dist.Uniform(0, 1 - alpha))

    def step(carry, now):
        variance = 0.1 + alpha * carry["last"] ** 2 + beta * carry["variance"]
        numpyro.sample("y", dist.Normal(jnp.where(now[2] > 3, now[1], 0), jnp.sqrt(variance)), obs=now[0])
        return {"last": now[0], "variance": variance}, None

    scan(step, {"last": 0.0, "variance": 1.0}, (y, x, jnp.arange(len(y))))


def test_a_story_is_read_from_its_step():
    description = seqppl.describe(second_order, Y)
    assert lines(description, "Equations") == {
        "z[-2]": "0",
        "z[-1]": "0",
        "z[t]": "Categorical(moves[z[t-2], z[t-1]])",
        "value[t]": "Normal(mean[z[t]] - (0.5 - value[t-1]) / 2, 1.5)",
    }
    assert numbers(lines(description, "Priors")["mean"]) == pytest.approx([Y.mean(), 1], rel=1e-3)
    assert arrows(description) == {("z", "z", 1), ("z", "z", 2), ("z", "value", 0), ("value", "value", 1)}


def test_a_story_with_no_latent_path():
    description = seqppl.describe(garch, DATA[["y", "x"]], covariates="x")
    equations = lines(description, "Equations")
    assert equations["variance[t]"] == "0.1 + alpha * y[t-1] ** 2 + beta * variance[t-1]"
    assert equations["y[t]"] == "Normal(where(t > 3, x[t], 0), sqrt(variance[t]))"
    assert lines(description, "Priors")["beta"] == "Uniform(0, 1 - alpha)"
    assert {row.name: row.kind for row in description.graph.variables} == {
        "x": "input",
        "variance": "computed",
        "y": "observed",
    }


@pytest.mark.parametrize("seed", range(10))
def test_a_written_expression_has_the_value_that_was_computed(seed):
    def grown(rng, depth):
        if not depth:
            return rng.choice(["a", "b", f"{rng.uniform(1, 3):.2f}"])
        form = rng.choice(["({} + {})", "({} - {})", "({} * {})", "({} / {})", "(-{})", "({} ** 2)", "tanh({})"])
        return form.format(grown(rng, depth - 1), grown(rng, depth - 1))

    source = f"a + {grown(np.random.default_rng(seed), 3)}"

    def model(y):
        names = {name: numpyro.sample(name, dist.Normal()) for name in "ab"}
        numpyro.deterministic("result", eval(source, {"tanh": jnp.tanh}, names))

    written = lines(seqppl.describe(model, Y), "Derived")["result"]
    at = {"a": 0.7, "b": -1.3, "tanh": np.tanh}
    assert eval(written, at) == pytest.approx(eval(source, at), rel=2e-3)


def test_a_distribution_gives_its_equations_to_a_model_of_ones_own():
    def level(y, x):
        sd, one = numpyro.sample("sd", dist.HalfNormal(1.0)), jnp.eye(1)
        law = LinearGaussian(
            [0.0], one, one, sd**2 * one, one, one, length=len(y), observation_offset=TimeVarying(sd * x[:, None])
        )
        numpyro.sample("y", law, obs=y[:, None])

    def waves(y):
        sd = numpyro.sample("sd", dist.HalfNormal(1.0))
        law = StateSpace(dist.Normal(), lambda x: dist.Normal(jnp.sin(x), sd), dist.Normal, length=len(y))
        numpyro.sample("y", law, obs=y)

    description = seqppl.describe(level, DATA[["y", "x"]], covariates="x")
    assert lines(description, "Equations")["transition_cov"] == "sd ** 2"
    assert arrows(description) == {("state", "state", 1), ("state", "y", 0), ("x", "y", 0)}
    assert lines(seqppl.describe(waves, Y), "Equations")["x[t]"] == "Normal(sin(x[t-1]), sd)"


def test_taggers_and_word_vectors():
    sentences = seqppl.tagging.simulate_sentences(5)
    crf, memm = (model(prior_sd=3).describe(sentences) for model in (zoo.CRF, zoo.MEMM))
    assert lines(crf, "Priors") == {"weights": "Normal(0, 3)", "pairwise": "Normal(0, 3)"}
    assert arrows(crf) == arrows(memm) == {("x", "y", 0), ("y", "y", 1)}
    assert {edge.directed for edge in crf.graph.edges} == {False}
    assert {edge.directed for edge in memm.graph.edges} == {True}
    assert arrows(zoo.HMMTagger().describe(sentences)) == {("y", "y", 1), ("y", "word", 0)}
    with pytest.raises(seqppl.UnsupportedQuery, match="describe"):
        zoo.WordVectors("svd").describe().plot()


def test_names_stay_text_in_a_notebook_and_in_the_graph():
    name = r"<script>$\frac{$ &"

    def odd(y):
        def step(state, value):
            state = numpyro.sample(name, dist.Normal(state, 1))
            numpyro.sample("y", dist.Normal(state, 1), obs=value)
            return state, None

        scan(step, 0.0, y)

    description = seqppl.describe(odd, Y)
    page = ET.fromstring(description._repr_html_())
    assert page.find(".//script") is None
    assert name in "".join(page.itertext())
    assert arrows(description) == {(name, name, 1), (name, "y", 0)}
    ax = seqppl.plots.graph(description, steps=3)
    ax.figure.canvas.draw()
    assert f"{name}[2]" in [text.get_text() for text in ax.texts]
    assert sum(type(patch).__name__ == "FancyArrowPatch" for patch in ax.patches) == 3 + 2
    with pytest.raises(ValueError, match="at most 12"):
        description.plot(steps=10**6)
    plt.close(ax.figure)
