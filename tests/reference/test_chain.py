import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import published, reference_table

from seqppl.reference import count_chain


def test_a_state_that_is_never_left_is_reported():
    chain = count_chain([[1, 3, 2], [3], [1, 1, 3, 2]])
    assert chain.states == (1, 2, 3)
    assert chain.never_left == (2,)
    assert_allclose(chain.initial, [2 / 3, 0, 1 / 3])
    assert_allclose(chain.transition, [[1 / 3, 0, 2 / 3], [1 / 3, 1 / 3, 1 / 3], [0, 1, 0]])
    assert_allclose(chain.log_likelihood, np.log(1 / 3 * 2 / 3 * 2 / 3))


def test_second_order_counts_triples():
    chain = count_chain([list("aabaaba"), ["b"]], order=2)
    assert_array_equal(chain.counts, [[[0, 2], [2, 0]], [[1, 0], [0, 0]]])
    assert_array_equal(chain.initial, [[1, 0], [0, 0]])
    assert chain.never_left == (("b", "b"),)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_no_move_is_counted_across_a_gap(gap):
    chain = count_chain([[gap, "wet", "dry", gap, "wet", "wet"]])
    assert chain.states == ("dry", "wet")
    assert_array_equal(chain.counts, [[0, 0], [1, 1]])
    assert_array_equal(chain.initial, [0, 1])


def test_labels_that_cannot_be_sorted_keep_their_order():
    assert count_chain([["up", 0, (1, 2), 0]]).states == ("up", 0, (1, 2))


@pytest.mark.parametrize(
    ("sequences", "order", "message"),
    [
        ([], 1, "too few"),
        ([[np.nan]], 1, "too few"),
        ([[1], [2]], 2, "too few"),
        ([1, 2, 1], 1, "list of sequences"),
        (["sun", "rain"], 1, "list of sequences"),
        ([[1, 2]], 0, "order must be"),
    ],
)
def test_bad_input_is_refused(sequences, order, message):
    with pytest.raises(ValueError, match=message):
        count_chain(sequences, order)


def test_published_alofi_rainfall():
    case = published("alofi_markov_chain")
    chain = count_chain([reference_table(case["file"])["state"]])
    got = {"counts": chain.counts, "transition": chain.transition, "loglik": chain.log_likelihood}
    for name, expected in case["figures"].items():
        assert_allclose(got[name], expected, rtol=0, atol=case["tolerance"][name], err_msg=name)
