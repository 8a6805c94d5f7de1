"""Long or wide data is drawn in a form that can still be read."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from seqppl.data import as_sequences
from seqppl.plots import labels, series, shading
from seqppl.plots.selection import select


def regimes(codes, states, **options):
    shown = select(as_sequences(codes + np.random.default_rng(0).normal(size=len(codes))))
    return shading.draw_regimes(plt.subplots()[1], shown, pd.Series(codes), pd.RangeIndex(states), **options)


def test_visits_too_short_to_see_give_way_to_the_commonest_state_or_to_the_last_steps():
    time = np.arange(60_000)
    codes = (time % 10 == 0) ^ (time >= 30_000)
    patches = regimes(codes.astype(int), 2).patches
    assert [[patch.get_path().contains_point((x, 0.5)) for patch in patches] for x in (10, 40_000)] == [[1, 0], [0, 1]]
    ax = regimes(codes.astype(int), 2, zoom=True)
    assert ax.get_title("left") == "Most probable states, last 300 steps" and ax.get_xlim() == (59_699.5, 59_999.5)
    assert [ax.patches[1].get_path().contains_point((x, 0.5)) for x in time[-300:]] == codes[-300:].tolist()


def test_many_states_are_shaded_in_their_order():
    ax = regimes(np.arange(200) // 10, 20)
    assert ax.collections[0].get_array().tolist() == list(range(20)) and ax.get_legend() is None


def test_every_column_is_shown_on_its_own_scale():
    table = np.random.default_rng(0).normal(size=(50, 14)) * 10.0 ** np.arange(14)
    table[3, 2] = np.nan
    series.draw_columns(ax := plt.subplots()[1], select(as_sequences(table)))
    expected = (table - np.nanmean(table, 0)) / np.nanstd(table, 0, ddof=1)
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), expected.T)


def test_an_alphabet_is_labelled_whole_with_its_space_visible():
    ax, letters = plt.subplots(figsize=(4, 3.5))[1], " abcdefghijklmnopqrstuvwxyz"
    labels.name_x_ticks(ax, letters)
    labels.name_y_ticks(ax, letters)
    for ticks in (ax.get_xticklabels(), ax.get_yticklabels()):
        assert "".join(tick.get_text() for tick in ticks) == "␣" + letters[1:]
