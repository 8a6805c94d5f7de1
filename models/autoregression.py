"""An autoregression: a linear regression of each value on those just before it.

    y[t] ~ Normal(intercept + coefficients[0] y[t-1] + coefficients[1] y[t-2], noise_sd)

The first two values are taken as given. Run this file to find the period of the sunspot cycle.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import Autoregressive

ORDER = 2


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    coefficients = numpyro.sample("coefficients", dist.Normal(jnp.zeros(ORDER), 1).to_event(1))
    intercept = numpyro.sample("intercept", dist.Normal(0, 50))
    noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(50))
    return coefficients, intercept, noise_sd


def story(y: np.ndarray) -> None:
    """One random choice for each step. This is what is fitted."""
    coefficients, intercept, noise_sd = parameters()

    def step(carry: tuple[jnp.ndarray, ...], value: jnp.ndarray) -> tuple[tuple[jnp.ndarray, ...], None]:
        last, older = carry
        mean = intercept + coefficients[0] * last + coefficients[1] * older
        return (numpyro.sample("y", dist.Normal(mean, noise_sd), obs=value), last), None

    scan(step, (y[1], y[0]), y[ORDER:])


def model(y: np.ndarray) -> None:
    """What the story comes to: one distribution over the whole sequence, which integrates over gaps."""
    numpyro.sample("y", Autoregressive(*parameters(), length=len(y), start="conditional"), obs=y)


def main() -> None:
    fit = seqppl.fit(story, seqppl.datasets.load("sunspots"))
    print(fit.summary().round(2))

    # With complex roots the process oscillates. Any function of the draws is itself a posterior.
    first, second = fit.posterior["coefficients"].values.reshape(-1, ORDER).T
    period = 2 * np.pi / np.arccos(first / (2 * np.sqrt(-second)))
    low, middle, high = np.quantile(period, [0.025, 0.5, 0.975])
    print(f"\nThe cycle lasts {middle:.1f} years (95% interval {low:.1f} to {high:.1f}).\n")
    print(fit.forecast(5).round(1))


if __name__ == "__main__":
    main()
