"""A recurrent network: a hidden state that the past decides, with no noise of its own, sets the law of each symbol.

    y[0] ~ Categorical(uniform)
    h[t] = tanh(input @ embedding[y[t-1]] + offset + recurrent @ h[t-1]),  h[0] = 0
    y[t] ~ Categorical(softmax(readout @ h[t] + bias))

Run this file to compare networks with a Markov chain, on simulated text. It needs the extra "neural".
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl import zoo
from seqppl.distributions import Body, NeuralCategorical
from seqppl.tagging import simulate_sentences

SYMBOLS, BODY = 3, Body("rnn", width=4)


def parameters() -> list[jnp.ndarray]:
    table = (SYMBOLS, BODY.width)
    shapes = {"embedding": table, "weights": (BODY.size,), "readout": table, "bias": (SYMBOLS,)}
    return [numpyro.sample(name, dist.Normal().expand(shape).to_event()) for name, shape in shapes.items()]


def story(y: np.ndarray) -> None:
    """One random choice for each symbol."""
    embedding, weights, readout, bias = parameters()
    cell = BODY.build(weights)[0].cell

    def step(carry: tuple[jnp.ndarray, ...], value: jnp.ndarray) -> tuple[tuple[jnp.ndarray, ...], None]:
        hidden, logits = carry
        symbol = numpyro.sample("y", dist.Categorical(logits=logits), obs=value)
        hidden = cell(embedding[symbol], hidden)
        return (hidden, readout @ hidden + bias), None

    scan(step, (jnp.zeros(BODY.width), jnp.zeros(SYMBOLS)), y)


def model(y: np.ndarray) -> None:
    """The same, as one distribution. `zoo.NeuralSequence` is this, with priors that suit the size of each layer."""
    numpyro.sample("y", NeuralCategorical(BODY, *parameters(), length=len(y)), obs=y)


def main() -> None:
    letters = pd.Series(
        list(". ".join(" ".join(word for word, _ in each) for each in simulate_sentences(1500)).lower())
    )
    past = letters[: 9 * len(letters) // 10]
    fits = {body: seqppl.fit(zoo.NeuralSequence(body), past, max_iterations=1000) for body in ("rnn", "gru")}
    smoothed = {"transition": dist.Dirichlet(np.full(past.nunique(), 1.1))}
    fits["bigram"] = seqppl.fit(zoo.Markov(priors=smoothed), past, method="map")
    print(seqppl.compare(fits, data=letters).round(2))
    print("\nThe GRU goes on:", "".join(fits["gru"].sample_forecast(120, draws=1).values[0]))


if __name__ == "__main__":
    main()
