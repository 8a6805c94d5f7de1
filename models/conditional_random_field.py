"""A conditional random field: every path of tags gets a score, and its probability is its share of exp(score).

    score(y) = sum of features[t] @ weights[:, y[t]] + sum of pairwise[y[t-1], y[t]]
    p(y | features) = exp(score(y)) / sum over all paths of exp(score)

Run this file to tag simulated sentences, beside a hidden Markov model that sees only the words.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl import zoo
from seqppl.distributions import LinearChain
from seqppl.tagging import simulate_sentences


def parameters(features: int, tags: int) -> tuple[jnp.ndarray, jnp.ndarray]:
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([features, tags]).to_event(2))
    pairwise = numpyro.sample("pairwise", dist.Normal(0, 2).expand([tags, tags]).to_event(2))
    return weights, pairwise


def story(y: np.ndarray, features: np.ndarray, tags: int) -> None:
    """One random choice, among all paths. There are tags ** len(y) of them."""
    weights, pairwise = parameters(features.shape[1], tags)
    paths = np.array(list(itertools.product(range(tags), repeat=len(y))))
    scores = (features @ weights)[np.arange(len(y)), paths].sum(1) + pairwise[paths[:, :-1], paths[:, 1:]].sum(1)
    numpyro.sample("y", dist.Categorical(logits=scores), obs=(paths == y).all(1).argmax())


def model(y: np.ndarray, features: np.ndarray, tags: int) -> None:
    """The same, with the paths summed by the forward algorithm. `zoo.CRF` is this, with sparse features."""
    weights, pairwise = parameters(features.shape[1], tags)
    numpyro.sample("y", LinearChain(features @ weights, pairwise), obs=y)


def main() -> None:
    train, test = simulate_sentences(60), simulate_sentences(500, seed=1)
    for tagger in (zoo.HMMTagger(), zoo.CRF()):
        fit = seqppl.fit(tagger, train)
        print(f"{tagger} tags {fit.accuracy(test):.1%} of new words rightly")
    sentence = ["they", "watch", "the", "blorfish", "watch"]
    print(fit.top_features(3), fit.smooth([sentence]).set_axis(sentence).round(2), sep="\n\n")


if __name__ == "__main__":
    main()
