"""A maximum-entropy Markov model, and the label bias that a conditional random field does not have.

    y[0] ~ Categorical(softmax(features[0] @ weights))
    y[t] ~ Categorical(softmax(features[t] @ weights + pairwise[y[t-1]]))

Each step shares out all the probability that it was handed, however badly its token fits. So a later token can never
lower the odds of an earlier tag. Run this file to see that fail on two words that begin alike: "rib" and "rob".
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl import zoo


def parameters(features: int, tags: int) -> tuple[jnp.ndarray, jnp.ndarray]:
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([features, tags]).to_event(2))
    pairwise = numpyro.sample("pairwise", dist.Normal(0, 2).expand([tags, tags]).to_event(2))
    return weights, pairwise


def story(y: np.ndarray, features: np.ndarray, tags: int) -> None:
    """One random choice for each tag."""
    weights, pairwise = parameters(features.shape[1], tags)
    for t in range(len(y)):
        logits = features[t] @ weights + (pairwise[y[t - 1]] if t else 0)
        numpyro.sample(f"y_{t}", dist.Categorical(logits=logits), obs=y[t])


def model(y: np.ndarray, features: np.ndarray, tags: int) -> None:
    """The same as a `LinearChain`, which can also decode it and sum out missing tags."""
    weights, pairwise = parameters(features.shape[1], tags)
    chain = zoo.MEMM.chain(features @ weights, {"pairwise": pairwise}, np.arange(len(y)) == 0)
    numpyro.sample("y", chain, obs=y)


def spelled(word: str) -> list[tuple[dict[str, str], str]]:
    """Each letter is tagged with its word and its place, and has only itself as a feature."""
    return [({"letter": letter}, f"{word}{place}") for place, letter in enumerate(word)]


def main() -> None:
    train = [spelled("rib")] * 75 + [spelled("rob")] * 25
    for tagger in (zoo.MEMM(), zoo.CRF()):
        fit = seqppl.fit(tagger, train, method="map")
        first = fit.smooth([spelled("rob")]).iloc[0]
        print(f"{tagger}: having read all of 'rob', the chance that it began as 'rob' is {first['rob0']:.2f}")


if __name__ == "__main__":
    main()
