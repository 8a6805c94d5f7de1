"""What is drawn, against the fit's own tables. Fits are few and shared, since each must be compiled."""

import warnings

import matplotlib
import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from distributions.arch import ARCH
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import seqppl
from seqppl import plots, zoo

# As mathtext, the first would raise, and matplotlib's legends skip the second.
BROKEN, HIDDEN, POWER = "$\\nothing{$", "_a", "$x^2$"
STEPS = 6


def fitted(model, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", seqppl.FitWarning)
        return seqppl.fit(model, data, progress=False, **options)


@pytest.fixture(scope="module")
def panel():
    times = pd.period_range("2001Q1", periods=60, freq="Q")
    table = pd.DataFrame({"id": [POWER] * 40 + [HIDDEN] * 60, "time": times[:40].append(times)})
    table[BROKEN] = np.random.default_rng(0).normal(4 * (np.arange(100) // 9 % 2))
    table.loc[50:52, BROKEN] = np.nan
    return fitted(zoo.HMM(2), table, id="id", time="time", method="em", starts=1)


@pytest.fixture(scope="module")
def level():
    volume = seqppl.datasets.load("nile").iloc[:40, -1].to_numpy(float, copy=True)
    volume[:2] = np.nan
    return fitted(zoo.Structural(), pd.Series(volume, name="volume"), method="prior", draws=20)


@pytest.fixture(scope="module")
def chain():
    symbols = [BROKEN, BROKEN, HIDDEN, POWER, POWER, BROKEN, HIDDEN, HIDDEN, POWER] * 5
    return fitted(zoo.Markov(), pd.Series(symbols), method="mle")


@pytest.fixture(scope="module")
def driven():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "kind": rng.choice([HIDDEN, POWER], 60)})
    table["count"], table["step"] = rng.poisson(8, 60), rng.gamma(3, size=60) * (np.arange(60) % 4 > 0)
    emission = {"count": "poisson", "step": "zero_inflated_gamma"}
    model = zoo.HMM(2, emission, transition="~ x + kind", formulas={"count_rate": "~ x"})
    held = {"count_rate": [5, 11], "step_mean": [2, 4], "step_sd": [1, 2], "step_zero_mass": 0.3}
    return fitted(model, table, method="prior", draws=20, fixed=held)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


def extent(area, x):
    """The bottom and the top of a filled area at each x."""
    corners = np.vstack([path.vertices for path in area.get_paths()])
    heights = [corners[corners[:, 0] == at, 1] for at in x]
    return np.array([[own.min(), own.max()] for own in heights])


def assert_literal(figure, *names):
    figure.draw_without_rendering()
    for name in names:
        texts = [text for text in figure.findobj(Text) if name in text.get_text()]
        assert texts and not any(text.get_parse_math() for text in texts)


def test_shading_follows_the_best_path(panel):
    ax = plots.regimes(panel, sequence=HIDDEN)
    x, y = ax.lines[0].get_data()
    path = panel.viterbi().loc[HIDDEN]
    assert_allclose(x, mdates.date2num(path.index.to_timestamp()))
    assert_allclose(y, panel.data.values[40:])
    assert len(ax.patches) == 2
    for state, patch in enumerate(ax.patches):
        assert [patch.get_path().contains_point((at, 0.5)) for at in x] == (path == state).tolist()


def test_state_probabilities_are_stacked(panel):
    ax = plots.state_probabilities(panel, sequence=HIDDEN)
    table = panel.smooth().loc[HIDDEN]
    x = mdates.date2num(table.index.to_timestamp())
    area = ax.collections[0].get_paths()[0]
    for at, top in zip(x, table[0], strict=True):
        assert top < 0.01 or area.contains_point((at, top - 0.005))
        assert not area.contains_point((at, top + 0.005))
    assert legend(ax) == ["state 0", "state 1"]


def test_emissions_are_weighted_by_occupancy(panel):
    ax = plots.emissions(panel)
    occupancy = panel.smooth()[~np.isnan(panel.data.values)].mean().to_numpy()
    total, *parts = ax.lines
    grid = total.get_xdata()[:, None]
    expected = occupancy * stats.norm.pdf(grid, panel.params["mean"], panel.params["sd"])
    assert_allclose(np.transpose([part.get_ydata() for part in parts]), expected)
    assert_allclose(total.get_ydata(), expected.sum(1))
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_an_emission_that_varies_is_averaged_over_time(driven):
    ax = plots.emissions(driven, column="count", draws=1)
    rates = driven.replay.collect(lambda law, *_: law.emission.parts[0].rate, driven.replay.observe(), draws=1)[0]
    weights = driven.smooth(draws=1).to_numpy()
    counts, masses = ax.lines[0].get_data()
    expected = (weights * stats.poisson.pmf(counts[:, None, None], rates)).sum((1, 2))
    assert_allclose(masses, expected / 60)


def test_a_mass_at_zero_is_kept_apart_from_the_density(driven):
    ax = plots.emissions(driven, column="step", draws=1)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.75)
    assert "25.0% observed\n30.0% fitted" in legend(ax)[-1]


def test_the_fan_continues_the_chosen_sequence(panel):
    ax = plots.forecast(panel, STEPS, sequence=HIDDEN, history=10)
    table = panel.forecast(STEPS, level=0.5).loc[HIDDEN]
    x = mdates.date2num(table.index.to_timestamp())
    assert_allclose(ax.lines[0].get_ydata(), panel.data.values[-10:])
    assert_allclose(ax.lines[-1].get_xydata(), np.c_[x, table["mean"]])
    assert_allclose(extent(ax.collections[1], x), table[["lower", "upper"]])
    assert legend(ax) == ["observed", "mean", "95%", "50%"]


def test_residual_panels(panel):
    series, quantiles, correlations = plots.residuals(panel, sequence=HIDDEN)
    errors = panel.residuals().loc[HIDDEN]
    assert_allclose(series.lines[0].get_ydata(), errors)
    assert_allclose(quantiles.lines[0].get_ydata(), errors.dropna().sort_values())
    centred = errors - errors.mean()
    lag_one = (centred * centred.shift()).sum() / (centred**2).sum()
    assert correlations.lines[0].get_ydata()[0] == pytest.approx(lag_one)
    assert len(plots.residuals(panel, panels="qq").lines[0].get_ydata()) == 97


def test_trace(panel):
    assert_allclose(plots.trace(panel).lines[0].get_ydata(), panel.trace)


def test_bands_are_those_of_the_thinned_smoother(level):
    ax = plots.states(level, level=0.8, draws=5)
    table = level.smooth(level=0.8, draws=5)
    observed, mean = ax.lines
    assert_allclose(observed.get_ydata(), level.data.values)
    assert_allclose(mean.get_ydata(), table["mean"])
    assert_allclose(extent(ax.collections[0], table.index), table[["lower", "upper"]])
    assert level.replay.count == 20


def test_a_diffuse_start_does_not_set_the_scale(level):
    ax = plots.states(level, filtered=True)
    assert ax.dataLim.height > 1e7
    assert 500 < np.ptp(ax.get_ylim()) < 5000


def test_prior_predictive_quantiles(level):
    ax = plots.predictive_check(level, panels="distribution", draws=30, seed=3)
    simulated = level.simulate(30, seed=3).to_numpy()[:, 2:]
    median, observed = ax.lines
    shares = observed.get_xdata()
    quantiles = np.quantile(simulated, shares, axis=1)
    assert_allclose(observed.get_ydata(), np.nanquantile(level.data.values, shares))
    assert_allclose(median.get_ydata(), np.median(quantiles, 1))
    assert_allclose(extent(ax.collections[0], shares), np.quantile(quantiles, (0.025, 0.975), axis=1).T)


def test_transition_matrix_tells_impossible_moves_apart(chain):
    ax = plots.transition(chain)
    matrix = chain.params["transition"]
    assert_allclose(ax.images[0].get_array(), matrix)
    written = np.reshape([text.get_text() for text in ax.texts], (3, 3))
    assert_allclose(written.astype(float), matrix, atol=0.005)
    assert (matrix == 0).any() and ((written == "0") == (matrix == 0)).all()
    assert_literal(ax.figure, BROKEN, HIDDEN, POWER)


def test_symbols_are_forecast_as_probabilities(chain):
    ax = plots.forecast(chain, 4)
    tops = chain.forecast(4)["probability"].cumsum(axis=1)
    assert legend(ax) == list(chain.data.symbols)
    for time, top in tops.iloc[:, 0].items():
        area = ax.collections[0].get_paths()[0]
        assert area.contains_point((time, top - 0.005)) and not area.contains_point((time, top + 0.005))
    assert_literal(ax.figure, BROKEN, HIDDEN)


def test_transition_curves(driven):
    ax = plots.transition_curves(driven, "x")
    curve = driven.transition_curves("x").xs((1, 0), level=(1, 2))
    assert legend(ax) == ["0 → 1", "1 → 0"]
    assert_allclose(ax.lines[1].get_xydata(), np.c_[curve.index, curve["mean"]])
    assert_allclose(extent(ax.collections[1], curve.index), curve.iloc[:, 1:])
    assert legend(plots.transition_curves(driven, "x", origin=1)) == ["1 → 0", "1 → 1"]


def test_a_categorical_covariate_gets_points_with_intervals(driven):
    ax = plots.stationary_curves(driven, "kind")
    curve = driven.stationary_curves("kind").xs(1, level=1)
    assert [label.get_text() for label in ax.get_xticklabels()] == curve.index.tolist()
    assert ax.lines[1].get_linestyle() == "None"
    assert_allclose(ax.lines[1].get_ydata(), curve["mean"])
    assert_allclose(np.array(ax.collections[1].get_segments())[..., 1], curve.iloc[:, 1:])
    assert_literal(ax.figure, HIDDEN, POWER)


def test_overview_of_a_panel(panel):
    settings = dict(matplotlib.rcParams)
    figure = panel.plot()
    assert titles(figure) == [
        f"Most probable states, id {HIDDEN}",
        f"Most probable states, id {POWER}",
        "Emissions",
        "Transition probabilities",
        f"Forecast, id {HIDDEN}",
        "Progress of EM",
        f"Residuals, id {HIDDEN}",
        "Normal quantiles",
        "Autocorrelation",
    ]
    assert_literal(figure, BROKEN, HIDDEN, POWER)
    boxes = [ax.get_tightbbox(for_layout_only=True) for ax in figure.axes]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert dict(matplotlib.rcParams) == settings
    assert "Smoothed state probabilities, id _a" in titles(plots.overview(panel, sequence=HIDDEN))


def test_overview_of_a_prior_shows_only_simulations(level):
    assert titles(level.plot()) == ["Series", "Observed and simulated", "Autocorrelation"]


def test_overview_says_why_a_panel_is_missing():
    def independent(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal()), 1), obs=y)

    figure = fitted(independent, np.linspace(0, 1, 10), method="prior", draws=4).plot()
    assert titles(figure) == ["Data"]
    assert "one observed site" in figure.get_supxlabel()


def test_overview_of_a_distribution_with_the_required_methods_alone():
    def arch(y):
        numpyro.sample("y", ARCH(numpyro.sample("omega", dist.HalfNormal()), 0.3, length=len(y)), obs=y)

    fit = fitted(arch, np.random.default_rng(0).normal(size=40), method="map", starts=1)
    figure = fit.plot()
    assert titles(figure) == ["Data", "Observed and simulated", "Forecast"]
    assert figure.get_supxlabel().startswith("No residuals.") and "ARCH.residual_bounds" in figure.get_supxlabel()
    for plot in (plots.states, plots.regimes, plots.transition, plots.emissions, plots.residuals):
        with pytest.raises(seqppl.UnsupportedQuery):
            plot(fit)


@pytest.mark.parametrize("error", [ValueError, TypeError, NotImplementedError])
@pytest.mark.parametrize("query", ["viterbi", "emission_densities", "n_step", "forecast", "residuals"])
def test_overview_hides_no_error(panel, monkeypatch, query, error):
    def broken(*_, **__):
        raise error("a fault")

    monkeypatch.setattr(seqppl.Fit, query, broken)
    with pytest.raises(error, match="a fault"):
        panel.plot()


def test_a_thinned_fit_answers_from_fewer_draws_and_keeps_its_parameters(level):
    thinned = level.thin(5)
    pd.testing.assert_frame_equal(thinned.smooth(), level.smooth(draws=5))
    assert not np.allclose(thinned.smooth(), level.smooth())
    assert thinned.posterior.sizes == level.posterior.sizes


def test_a_fit_names_its_states_and_covariates(level, chain, driven):
    assert level.state_labels.tolist() == ["level"] and level.state_columns == {"level": "volume"}
    assert chain.state_labels.tolist() == list(chain.data.symbols) and chain.state_columns == {}
    assert sorted(driven.transition_covariates) == sorted(driven.future_covariates) == ["kind", "x"]
    assert chain.transition_covariates == chain.future_covariates == []


def test_simulated_symbols_are_counted_under_their_own_names(chain):
    ax = plots.predictive_check(chain, panels="distribution", draws=50, seed=1)
    simulated = chain.simulate(50, seed=1).to_numpy()
    medians = [np.median((simulated == symbol).mean(1)) for symbol in chain.data.symbols]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, 0, 1], medians)


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("panel", plots.regimes, ()),
        ("panel", plots.state_probabilities, ()),
        ("panel", plots.forecast, (STEPS,)),
        ("panel", plots.transition, ()),
        ("panel", plots.emissions, ()),
        ("panel", plots.residuals, ()),
        ("panel", plots.trace, ()),
        ("level", plots.states, ()),
        ("level", plots.predictive_check, ()),
        ("driven", plots.transition_curves, ("x",)),
        ("driven", plots.stationary_curves, ("x",)),
    ],
)
def test_each_plot_draws_on_the_given_axes_alone(request, name, function, arguments):
    fit = request.getfixturevalue(name)
    figure, (ax, other) = plt.subplots(2)
    assert function(fit, *arguments, ax=ax) is ax
    assert ax.has_data() and not other.has_data()
    assert figure.axes == [ax, other] and len(plt.get_fignums()) == 1
    with pytest.raises(TypeError, match="ax must be"):
        function(fit, *arguments, ax=figure)
    with pytest.raises(TypeError, match="first argument is the Fit"):
        function(fit.data, *arguments)


def test_panels_take_one_axes_each(panel):
    axes = plt.subplots(3)[1]
    assert list(plots.residuals(panel, axes)) == list(axes)
    assert all(ax.has_data() for ax in axes)
    with pytest.raises(ValueError, match="3 panels to draw, but ax holds 2"):
        plots.residuals(panel, axes[:2])


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("level", plots.regimes, "Use plots.states"),
        ("level", plots.transition, "for discrete states"),
        ("level", plots.emissions, "Use plots.predictive_check"),
        ("level", plots.trace, "Only EM, SVI and Adam"),
        ("level", lambda fit: plots.states(fit, state="slope"), "state must be one of 'level'"),
        ("panel", plots.states, "Use plots.regimes"),
        ("panel", lambda fit: plots.overview(fit, sequence="b"), "sequence must be one of .*'_a'"),
        ("panel", lambda fit: plots.emissions(fit, column="b"), "column must be one of"),
        ("panel", lambda fit: plots.residuals(fit, panels="pp"), "panels must be one of"),
        ("panel", lambda fit: plots.regimes(fit, draws=0), "draws must be"),
        ("panel", lambda fit: plots.forecast(fit, 0), "steps must be"),
        ("driven", lambda fit: plots.forecast(fit, 2), "future"),
        ("driven", lambda fit: plots.transition_curves(fit, "z"), "do not depend on 'z'"),
    ],
)
def test_errors_name_the_fix_and_leave_no_figure(request, name, call, message):
    with pytest.raises(ValueError, match=message):
        call(request.getfixturevalue(name))
    assert not plt.get_fignums()
