"""Skip-gram with negative sampling: a logistic regression that tells a word's real neighbours from noise.

    real[i] ~ Bernoulli(sigmoid(vectors[word[i]] @ contexts[other[i]]))

Nothing is summed out, so the story is the model. `zoo.WordVectors` maximises its likelihood, with fresh noise in every
pass. Run this file to learn vectors from simulated sentences.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl import zoo
from seqppl.tagging import simulate_sentences


def story(word: np.ndarray, other: np.ndarray, real: np.ndarray, vocabulary: int, dimensions: int) -> None:
    """Each pair was either found close together in the text, or put together at random."""
    prior = dist.Normal().expand([vocabulary, dimensions]).to_event(2)
    vectors, contexts = numpyro.sample("vectors", prior), numpyro.sample("contexts", prior)
    with numpyro.plate("pair", len(word)):
        numpyro.sample("real", dist.Bernoulli(logits=(vectors[word] * contexts[other]).sum(-1)), obs=real)


def main() -> None:
    sentences = [[word for word, _ in sentence] for sentence in simulate_sentences(5000)]
    for kind in ("skipgram", "cbow", "svd"):
        fit = seqppl.fit(zoo.WordVectors(kind, dimensions=20, window=3, subsample=0), sentences[500:])
        print(f"{kind}: held-out AUC {fit.auc(sentences[:500]):.2f}")
        print("  near bread:", *fit.neighbours("bread", 3).index)
        print("  boy is to girl as king is to", fit.analogy("boy", "girl", "king").index[0])


if __name__ == "__main__":
    main()
