"""A CRF on the English Web Treebank, against python-crfsuite's figures."""

import pytest
from support import check, reference_table

import seqppl
from seqppl.tagging import word_features


def treebank(split):
    return reference_table(f"ud_ewt_{split}.csv", keep_default_na=False)


def with_features(table):
    sentences = table.groupby("sentence")[["word", "upos"]].agg(list)
    return [word_features(words) for words in sentences["word"]], sentences["upos"].tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
def test_the_treebank():
    train, test = treebank("dev"), treebank("test")
    fit = seqppl.fit(seqppl.zoo.CRF(prior_sd=0.2**-0.5), with_features(train), progress=False)
    commonest = train.groupby([train["word"].str.lower(), "upos"]).size().unstack().idxmax(axis=1)
    check(
        "ud_ewt_crf_upos",
        objective=0.1 * sum((value**2).sum() for value in fit.params.values()) - fit.log_likelihood,
        test_accuracy=fit.accuracy(with_features(test)),
        weights=sum(value.size for value in fit.params.values()),
        baseline_accuracy=(test["word"].str.lower().map(commonest).fillna("NOUN") == test["upos"]).mean(),
    )
