"""The parts that need no fit: time axes, long lines, names and patterns."""

from itertools import pairwise

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from seqppl.plots.labels import add_legend
from seqppl.plots.series import MAX_POINTS, draw_band, draw_line, draw_values
from seqppl.plots.shading import draw_stack
from seqppl.plots.style import area_style
from seqppl.plots.timeline import Timeline

INDEXES = {
    "years": pd.RangeIndex(1871, 1971),
    "large": pd.RangeIndex(100_000),
    "quarters": pd.period_range("1951Q2", periods=135, freq="Q"),
    "medieval": pd.period_range("0900", periods=300, freq="Y"),
    "zoned hours": pd.date_range("2020-10-24", periods=72, freq="h", tz="Europe/Paris"),
    "days": pd.date_range("2020-01-01", periods=400),
    "durations": pd.timedelta_range(0, periods=50, freq="min"),
    "text": pd.Index([f"$\\nothing{{{k}$" for k in range(60)]),
    "one row": pd.RangeIndex(1),
}


@pytest.mark.parametrize("width", [2.7, 7])
@pytest.mark.parametrize("times", INDEXES.values(), ids=INDEXES)
def test_any_index_gets_ordered_positions_and_ticks_that_do_not_touch(times, width):
    figure, ax = plt.subplots(figsize=(width, 2))
    ax.tick_params(labelsize="small")
    timeline = Timeline(times)
    timeline.mark(ax)
    figure.draw_without_rendering()
    assert (timeline.edges[:-1] < timeline.x).all() and (timeline.x < timeline.edges[1:]).all()
    low, high = ax.get_xlim()
    shown = [label for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert shown
    assert all(a.get_window_extent().x1 < b.get_window_extent().x0 for a, b in pairwise(shown))


def test_periods_stand_at_their_dates():
    assert Timeline(INDEXES["quarters"]).x[0] == mdates.date2num(np.datetime64("1951-04-01"))


def test_a_long_line_keeps_its_outliers_and_gaps():
    y = np.random.default_rng(0).normal(size=100_001)
    y[[12_345, -1]], y[50_000:51_000] = (40, -30), np.nan
    x, drawn = draw_line(plt.gca(), np.arange(len(y)), y).get_data()
    assert len(x) <= MAX_POINTS
    np.testing.assert_array_equal(drawn, y[x])
    assert {12_345, 100_000} <= set(x) and np.isnan(drawn).any()


def test_a_long_band_keeps_its_extremes():
    upper = np.ones(100_000)
    upper[777] = 9
    corners = draw_band(plt.gca(), np.arange(len(upper)), -upper, upper).get_paths()[0].vertices
    assert len(corners) < 3 * MAX_POINTS
    assert (corners[:, 1].min(), corners[:, 1].max()) == (-9, 9)


def test_a_rare_symbol_shows_in_a_long_series():
    codes = np.zeros(100_000)
    codes[54_321] = 1
    x, y = draw_values(plt.gca(), np.arange(len(codes)), codes, ("a", "b")).get_data()
    assert len(x) <= MAX_POINTS + 1
    assert x[y == 1].tolist() == [54_321]


def test_a_value_between_gaps_gets_a_marker():
    line = draw_line(plt.gca(), np.arange(5), np.array([1, 2, np.nan, 3, np.nan]))
    assert line.get_markevery() == [False, False, False, True, False]


def test_many_states_differ_in_more_than_colour():
    styles = [area_style(number, 64) for number in range(64)]
    assert len({(style["facecolor"], style["hatch"]) for style in styles}) == 64
    assert len({style["hatch"] for style in styles[:8]}) == 8


def test_too_many_states_to_stack_get_a_row_each():
    probs = np.random.default_rng(0).dirichlet(np.ones(20), 7)
    draw_stack(ax := plt.gca(), np.arange(8.0), probs, [str(k) for k in range(20)])
    np.testing.assert_allclose(ax.collections[0].get_array(), probs.T)


def test_a_full_legend_says_what_it_leaves_out():
    ax = plt.gca()
    add_legend(ax, [(ax.plot([])[0], str(k)) for k in range(30)])
    assert ax.get_legend().get_title().get_text() == "12 of 30"
