"""An ARIMA(0, 1, 1) model: each change is a new shock, plus a share of the last one.

    y[t] - y[t-1] = shock[t] + ma shock[t-1]
    shock[t] ~ Normal(0, noise_sd)

The first value is taken as given. Run this file to see that the Nile is best forecast by exponential smoothing.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl.distributions import IntegratedARMA


def parameters() -> tuple[jnp.ndarray, jnp.ndarray]:
    ma = numpyro.sample("ma", dist.Uniform(-1, 1))
    noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(400))
    return ma, noise_sd


def story(y: np.ndarray) -> None:
    """One random choice for each step. Given the first shock, each later one can be read off the data."""
    ma, noise_sd = parameters()
    shock = numpyro.sample("first_shock", dist.Normal(0, noise_sd))
    for t in range(1, len(y)):
        expected = y[t - 1] + ma * shock
        shock = numpyro.sample(f"y_{t}", dist.Normal(expected, noise_sd), obs=y[t]) - expected


def model(y: np.ndarray) -> None:
    """The same, with the first shock integrated out. It also integrates over gaps."""
    ma, noise_sd = parameters()
    numpyro.sample("y", IntegratedARMA([], ma[None], noise_sd, length=len(y), differences=(1,), spread=1000), obs=y)


def main() -> None:
    fit = seqppl.fit(model, seqppl.datasets.load("nile"))
    print(fit.summary().round(2))

    # The forecast is a weighted mean of the past, whose weights fall by the factor -ma with each step back.
    low, middle, high = np.quantile(1 + fit.posterior["ma"], [0.025, 0.5, 0.975])
    print(f"\nThe latest year has weight {middle:.2f} in a forecast (95% interval {low:.2f} to {high:.2f}).\n")
    print(fit.forecast(5).round())


if __name__ == "__main__":
    main()
