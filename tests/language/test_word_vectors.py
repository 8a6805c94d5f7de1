import itertools
from collections import Counter

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal

import seqppl
from seqppl import zoo
from seqppl.tagging import simulate_sentences

TRAIN, TEST = ([[word for word, _ in each] for each in simulate_sentences(n, seed=n)] for n in (4000, 300))


def fit(model, data=TRAIN, **options):
    return seqppl.fit(model, data, progress=False, **options)


@pytest.fixture(scope="module", params=["skipgram", "cbow", "svd"])
def vectors(request):
    options = {} if request.param == "svd" else {"epochs": 15}
    return fit(zoo.WordVectors(request.param, 20, window=3, subsample=0), **options)


def test_the_grammar_is_learnt(vectors):
    assert not vectors.problems and vectors.auc(TEST) > 0.7
    assert set(vectors.neighbours("bread", 3).index) <= {"cheese", "rice", "fruit", "cake", "fish"}
    pairs = [("king", "queen"), ("prince", "princess"), ("boy", "girl"), ("father", "mother")]
    found = [vectors.analogy(*first, c).index[0] == d for first, (c, d) in itertools.permutations(pairs, 2)]
    assert np.mean(found) > 0.8


def test_an_unseen_word_is_missing_or_named(vectors):
    assert "kng" not in vectors and vectors.embed(["kng", "king"]).isna().all(axis=1).tolist() == [True, False]
    with pytest.raises(ValueError, match=r"'kng' has no vector.*king"):
        vectors.neighbours("kng")
    assert vectors.auc([["kng", *sentence] for sentence in TEST]) == vectors.auc(TEST)


def test_export_saving_and_the_map(vectors, tmp_path):
    vectors.export(tmp_path / "vectors.txt")
    header, *rows = (line.split(" ") for line in (tmp_path / "vectors.txt").read_text("utf-8").splitlines())
    assert header == [str(len(vectors)), "20"] and [row[0] for row in rows] == list(vectors.words)
    assert_array_equal(np.array([row[1:] for row in rows], np.float32), vectors.vectors)
    vectors.save(tmp_path / "vectors.nc")
    loaded = seqppl.load(tmp_path / "vectors.nc")
    pd.testing.assert_frame_equal(loaded.vectors, vectors.vectors)
    assert loaded.auc(TEST) == vectors.auc(TEST)
    words = ["king", "queen", "bread", "dog"]
    figure = loaded.plot(words)
    assert [text.get_text() for text in figure.axes[0].texts] == words
    plt.close(figure)


def test_the_svd_factorises_positive_pointwise_information():
    sentences, counts = [list("abcab"), list("dcad"), list("bb")], Counter()
    for sentence in sentences:
        for (i, first), (j, second) in itertools.permutations(enumerate(sentence), 2):
            counts[first, second] += {1: 1, 2: 0.5}.get(abs(i - j), 0)
    fitted = fit(zoo.WordVectors("svd", 4, window=2, min_count=1), sentences)
    table = np.array([[counts[first, second] for second in fitted.words] for first in fitted.words])
    noise = table.sum(0) ** 0.75 / (table.sum(0) ** 0.75).sum()
    expected = np.log(np.maximum(table / table.sum(1, keepdims=True) / noise, 1))
    assert_allclose(fitted.params["vectors"] @ fitted.params["contexts"].T, expected, atol=1e-6)


def test_a_seed_fixes_the_vectors_and_a_short_run_warns():
    model = zoo.WordVectors("cbow", 20, window=3, subsample=0)
    with pytest.warns(seqppl.FitWarning, match="no better than a constant"):
        first, second, third = (fit(model, TEST, epochs=1, seed=seed).vectors for seed in (0, 0, 1))
    assert first.equals(second) and not first.equals(third)


def test_a_file_reads_alike_however_it_was_saved(tmp_path):
    text, model = "Café au lait.\nThe café!\n\nAu lait, the café.\n", zoo.WordVectors("svd", 2, min_count=1)
    expected = fit(model, [["café", "au", "lait", "the", "café"], ["au", "lait", "the", "café"]]).vectors
    for variant in (text, "\ufeff" + text, text.replace("\n", "\r\n"), text.replace("é", "e\u0301")):
        (tmp_path / "text.txt").write_bytes(variant.encode())
        pd.testing.assert_frame_equal(fit(model, tmp_path / "text.txt").vectors, expected)
    for encoding in ("cp1252", "utf-16"):
        (tmp_path / "text.txt").write_bytes(text.encode(encoding))
        pd.testing.assert_frame_equal(fit(model, tmp_path / "text.txt").vectors, expected)
    (tmp_path / "text.txt").write_bytes(text.encode("utf-16-le"))
    with pytest.raises(ValueError, match="not UTF-8 text, nor UTF-16 with a byte-order mark"):
        fit(model, tmp_path / "text.txt")


@pytest.mark.parametrize(
    ("data", "message"),
    [([], "corpus is empty"), (" .", "corpus is empty"), ("austen.txt", "pathlib.Path"), ([[1, 2]], "must be text")],
)
def test_bad_input_is_named(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(zoo.WordVectors(), data)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("svd", {"epochs": 3}, "no option 'epochs'"),
        ("cbow", {"covariates": "x"}, "no option 'covariates'.*epochs, learning_rate"),
        ("cbow", {"method": "nuts"}, "method must be one of 'sgd'"),
        ("cbow", {"epochs": 0}, "epochs must be a whole number"),
        ("cbow", {"learning_rate": 0}, "learning_rate must be a number above 0"),
        ("cbow", {"seed": -1}, "seed must be a whole number"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(kind, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(zoo.WordVectors(kind), TEST, **options)


def test_a_file_of_format_2_opens_whole():
    saved = seqppl.load(support.ROOT / "tests" / "saved" / "format_2_word_vectors.nc")
    fresh = fit(zoo.WordVectors("svd", 2, window=1, min_count=1), [list("abcab"), list("dca")])
    assert saved.title == fresh.title and saved.counts.to_dict() == {"a": 3, "b": 2, "c": 2, "d": 1}
    pd.testing.assert_frame_equal(saved.vectors, fresh.vectors, atol=1e-5)
    first, second = saved.embed(["a", "c"]).to_numpy()
    assert saved.similarity("a", "c") == pytest.approx(first @ second / np.hypot(*first) / np.hypot(*second), abs=1e-6)
