import itertools

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose
from numpyro.infer.util import compute_log_probs
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

import seqppl
from seqppl import zoo
from seqppl.tagging import simulate_sentences

TRAIN, TEST = simulate_sentences(200), simulate_sentences(100, seed=1)
# Three tokens a sentence, with a constant and one number each; some tags are missing.
RNG = np.random.default_rng(0)
X = RNG.choice([-1.0, 1.0], (30, 3))
TAGS = np.where(RNG.random(X.shape) < 0.2, None, (X + RNG.normal(size=X.shape) > 0).astype(int))
SMALL = [[{"bias": 1, "x": x} for x in row] for row in X], TAGS.tolist()
PATHS = np.array(list(itertools.product(range(2), repeat=3)))


def fit(model, data, **options):
    return seqppl.fit(model, data, progress=False, **options)


def path_log_probabilities(family, z):
    """[..., sentence, path], by listing the paths."""
    weights, pairwise = (z[..., part].reshape(*z.shape[:-1], 1, 2, 2) for part in (slice(4), slice(4, 8)))
    unary = weights[..., :1, :] + X[..., None] * weights[..., 1:, :]
    if family is zoo.CRF:
        moves = pairwise[..., PATHS[:, :-1], PATHS[:, 1:]].sum(-1)
        return log_softmax(unary[..., np.arange(3), PATHS].sum(-1) + moves, -1)
    later = log_softmax(unary[..., 1:, None, :] + pairwise[..., None, :, :], -1)
    first = log_softmax(unary[..., 0, :], -1)[..., PATHS[:, 0]]
    return first + later[..., np.arange(2), PATHS[:, :-1], PATHS[:, 1:]].sum(-1)


def log_likelihoods(family, z):
    agrees = ((TAGS[:, None] == PATHS) | pd.isna(TAGS)[:, None]).all(-1)
    return logsumexp(np.where(agrees, path_log_probabilities(family, z), -np.inf), -1)


def vector(values):
    return np.concatenate([values[name].reshape(*values[name].shape[:-2], 4) for name in ("weights", "pairwise")], -1)


@pytest.mark.parametrize("family", [zoo.CRF, zoo.MEMM])
def test_the_mode_with_missing_tags_is_that_of_enumeration(family):
    fitted = fit(family(prior_sd=0.5), SMALL, method="map", tolerance=1e-12)
    best = minimize(lambda z: 2 * z @ z - log_likelihoods(family, z).sum(), np.zeros(8), tol=1e-8).x
    assert_allclose(vector(fitted.params), best, atol=1e-4)
    assert_allclose(fitted.log_score(), log_likelihoods(family, best), atol=1e-3)
    exact = np.exp(path_log_probabilities(family, vector(fitted.params)))
    assert_allclose(fitted.smooth()[1], (exact @ PATHS).ravel(), atol=1e-9)
    assert fitted.predict() == PATHS[exact.argmax(1)].tolist()
    assert_allclose(fitted.sample_states(300).mean("draw"), fitted.smooth()[1], atol=0.13)
    kept = fitted.viterbi(given_tags=True).to_numpy()[pd.notna(TAGS).ravel()]
    assert kept.tolist() == TAGS[pd.notna(TAGS)].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [None, pytest.param("svi", marks=pytest.mark.filterwarnings("ignore::seqppl.FitWarning"))]
)
def test_the_posterior_is_that_of_importance_sampling(method, tmp_path):
    fitted = fit(zoo.CRF(prior_sd=0.5), SMALL, method=method)
    assert fitted.method == (method or "nuts")
    proposals = np.random.default_rng(0).normal(0, 0.5, (40_000, 8))
    weights = np.exp(log_softmax(log_likelihoods(zoo.CRF, proposals).sum(-1)))
    mean = weights @ proposals
    draws = vector(fitted.estimate.draws).reshape(-1, 8)
    assert_allclose(draws.mean(0), mean, atol=0.06)
    assert_allclose(draws.std(0), np.sqrt(weights @ (proposals - mean) ** 2), rtol=0.12)
    pointwise = fitted.to_arviz()["log_likelihood"]["tags"].values[0, 7]
    assert_allclose(pointwise, log_likelihoods(zoo.CRF, draws[7])[pd.notna(TAGS).any(1)], atol=1e-9)
    fitted.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(seqppl.load(tmp_path / "fit.nc").summary(), fitted.summary())


@pytest.mark.parametrize(
    "model",
    [zoo.CRF(prior_sd=0.5), zoo.MEMM(priors={"weights": dist.Laplace(0, 2)}), zoo.HMMTagger(smoothing=1)],
    ids=repr,
)
def test_a_fit_has_the_density_of_the_models_numpyro_program(model):
    data = [[("a", "X"), ("b", None), ("b", "Y")], [("a", "X"), ("c", "X"), ("b", "Y")]]
    fitted = fit(model, data, method="map")

    def sites(sentences):
        with jax.enable_x64(True):
            return compute_log_probs(fitted.model, (sentences,), {}, fitted.params)[0]

    found = sites(data)
    if "words" in found:
        # The program gives p(words, tags), and the fit p(tags | words).
        untagged = [[word for word, _ in sentence] for sentence in data]
        assert fitted.log_likelihood == pytest.approx(float(found["words"]) - float(sites(untagged)["words"]))
    else:
        assert fitted.log_likelihood == pytest.approx(float(found["tags"]))
        assert fitted.diagnostics["log_prior"] == pytest.approx(float(found["weights"]) + float(found["pairwise"]))


@pytest.fixture(scope="module", params=[zoo.CRF, zoo.MEMM, zoo.HMMTagger])
def tagger(request):
    return fit(request.param(), TRAIN)


def test_held_out_sentences_and_unseen_words_are_tagged(tagger):
    assert tagger.accuracy(TEST) > 0.93
    assert tagger.predict([["Zorblat", "sees", "the", "dog", "quizzly"], []]) == [
        ["PROPN", "VERB", "DET", "NOUN", "ADV"],
        [],
    ]
    with pytest.raises(ValueError, match="Unknown tag 'NUON' at"):
        tagger.accuracy([[("dog", "NUON")]])


@pytest.mark.slow
def test_a_saved_tagger_answers_as_before_and_is_drawn(tagger, tmp_path):
    tagger.save(tmp_path / "tagger.nc")
    loaded = seqppl.load(tmp_path / "tagger.nc")
    pd.testing.assert_frame_equal(loaded.smooth(TEST), tagger.smooth(TEST))
    pd.testing.assert_series_equal(loaded.log_score(), tagger.log_score())
    assert set(az.from_netcdf(tmp_path / "tagger.nc").posterior.data_vars) == set(tagger.params)
    figure = loaded.plot(TEST)
    assert_allclose(figure.axes[0].images[0].get_array().sum(0), 1)
    plt.close(figure)


def test_the_hmm_tagger_counts():
    sentences = [[("a", "X"), ("b", "Y"), ("b", "Y")], [("a", "X"), ("a", "X"), ("b", "Y")]]
    params = fit(zoo.HMMTagger(smoothing=1), sentences).params
    assert_allclose(params["initial"], [3 / 4, 1 / 4])
    assert_allclose(params["transition"], [[2 / 5, 3 / 5], [1 / 3, 2 / 3]])
    assert_allclose(params["emission"], np.array([[4, 1, 1], [1, 4, 1]]) / 6)


def test_tables_other_units_and_unseen_features_change_nothing():
    def probabilities(data, new=None, **columns):
        return fit(zoo.CRF(), data, method="map", tolerance=1e-12, **columns).smooth(new).to_numpy()

    plain = probabilities(SMALL)
    table = pd.DataFrame({"s": np.repeat(range(30), 3), "t": [0, 1, 2] * 30, "bias": 1, "x": 1e9 * X.ravel()})
    table = table.assign(tag=TAGS.ravel()).sort_values("t", ascending=False, kind="stable")
    assert_allclose(probabilities(table, column="tag", id="s", time="t", covariates=["bias", "x"]), plain, atol=1e-5)
    extended = [[token | {"new": "feature", "gap": np.nan} for token in sentence] for sentence in SMALL[0]]
    assert_allclose(probabilities(SMALL, extended), plain)


def test_a_laplace_prior_gives_exact_zeros():
    sparse = fit(zoo.CRF(priors={"weights": dist.Laplace(0, 2)}), TRAIN)
    assert (sparse.params["weights"] == 0).mean() > 0.9 and sparse.accuracy(TEST) > 0.9


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "corpus is empty"),
        (([[], []], [[], []]), {}, "corpus is empty"),
        (([["a", "b"]], [["X"]]), {}, "Sentence 0 has 2 tokens but 1 tags"),
        (([["a"], ["b"]], [["X"]]), {}, "2 sentences, but tags for 1"),
        ([["a", "b"]], {}, "No token has a tag"),
        (["the dog"], {}, "Split text into words"),
        (([[{"x": np.inf}, {}]], [["X", "Y"]]), {}, "must be finite"),
        (TRAIN, {"method": "em"}, "method must be one of"),
        (simulate_sentences(1000), {"method": "nuts"}, "limit for NUTS"),
        (TRAIN, {"epochs": 3}, "no option 'epochs'"),
        (TRAIN, {"starts": 3}, "no option 'starts'"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(zoo.CRF(), data, **options)


def test_a_file_of_format_2_opens_whole():
    saved = seqppl.load(support.ROOT / "tests" / "saved" / "format_2_tagger.nc")
    sentences = [[("the", "DET"), ("dog", "NOUN"), ("runs", None)], [("dogs", "NOUN"), ("run", "VERB")]]
    fresh = fit(zoo.CRF(), sentences, method="map")
    pd.testing.assert_frame_equal(saved.summary(), fresh.summary(), atol=0.01)
    pd.testing.assert_frame_equal(saved.smooth(), fresh.smooth(), atol=0.01)
