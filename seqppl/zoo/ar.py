"""The autoregression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from seqppl import reference
from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences, require_observations, require_one_column
from seqppl.distributions import Autoregressive
from seqppl.kernels.autoregression import from_partial_autocorrelations
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.estimation import least_squares
from seqppl.zoo.formulas.effects import Link, lift, link_for
from seqppl.zoo.priors.scaling import filled, lag_table, regress, summarise
from seqppl.zoo.priors.whitening import whitened

MAX_ORDER = 500


def require_order(order: int, minimum: int) -> None:
    require_whole("order", order, minimum=minimum)
    if order > MAX_ORDER:
        raise ValueError(f"order is {order:,}, and the limit is {MAX_ORDER}.")


def partial_autocorrelations(coefficients: np.ndarray) -> np.ndarray:
    """The Durbin-Levinson recursion run backwards; its result is in (-1, 1) if the process is stationary."""
    partial = np.array(coefficients, float)
    for size in range(len(partial) - 1, 0, -1):
        with np.errstate(divide="ignore", invalid="ignore"):
            partial[:size] = (partial[:size] + partial[size] * partial[:size][::-1]) / (1 - partial[size] ** 2)
    return partial


def is_stationary(coefficients: np.ndarray, margin: float = 1.0) -> bool:
    return bool((np.abs(partial_autocorrelations(coefficients)) < margin).all())


@dataclass(eq=False, repr=False)
class AR(Model):
    """y[t] - mean = sum of coefficients[i] (y[t-1-i] - mean) + N(0, noise_sd).

    Args:
        order: the number of lags.
        start: "stationary" keeps the process stationary and uses the exact likelihood. "conditional" takes
            the first `order` observed values as given, allows any coefficients, and has an `intercept` for a mean.
        regressors: a formula for the mean, or if conditional for the intercept.
    """

    order: int
    start: str = "stationary"
    _: KW_ONLY
    regressors: str | None = None

    def __post_init__(self) -> None:
        require_order(self.order, minimum=1)
        require_choice("start", self.start, ("stationary", "conditional"))
        if self.regressors is not None:
            self.formulas = {
                **self.formulas,
                "mean" if self.start == "stationary" else "intercept": self.regressors,
            }
        super().__post_init__()

    def generate(self, y: Any) -> Any:
        centre, unit = self.scales["mean"], self.scales["sd"]
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * unit))
        if self.start == "stationary":
            mean = self.parameter("mean", dist.Normal(centre, 2.5 * unit), unit)
            law = Autoregressive(self._stationary_coefficients(), 0, noise_sd, length=len(y), offset=mean)
            return numpyro.sample("y", law, obs=y)

        prior = dist.Normal(0, 2.5).expand((self.order,))
        with whitened(self.scales["whitening"]):
            typical = self.sample("coefficients", prior)
        coefficients = self.varied("coefficients", typical, link_for(prior.support, 0.3))
        centred = self.centred("intercept", dist.Normal(0, 2.5 * unit), centre * (1 - typical.sum()), unit)
        law = Autoregressive(
            coefficients,
            centred,
            noise_sd,
            length=len(y),
            start="conditional",
            offset=centre,
            start_sd=self.scales["start_sd"],
        )
        return numpyro.sample("y", law, obs=y)

    def _stationary_coefficients(self) -> Any:
        if self.given("coefficients"):
            return self.parameter("coefficients", dist.Normal().expand((self.order,)), 0.3)
        # Partial autocorrelations map the cube (-1, 1)^p onto the stationary region, one to one.
        signed = transforms.AffineTransform(-1.0, 2.0, domain=constraints.unit_interval)
        shrinkage = 1 + np.arange(self.order) / 2
        partial = self.sample("_partial", dist.TransformedDistribution(dist.Beta(shrinkage, shrinkage), signed))
        numpyro.deterministic("coefficients", from_partial_autocorrelations(partial))
        link = Link(lambda value, by: jnp.tanh(jnp.arctanh(value) + by), 0.5)
        return lift(from_partial_autocorrelations, self.varied("coefficients", partial, link))

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, "AR")

    def measure(self, data: Sequences) -> dict[str, Any]:
        if self.start == "conditional":
            least_squares.require_scored(data, self.order, 1, self)
        elif "coefficients" in self.fixed and not is_stationary(
            np.broadcast_to(self.fixed["coefficients"], self.order)
        ):
            raise ValueError("The fixed coefficients are not those of a stationary process. Use start='conditional'.")
        needed = self.order + 3 + self.order * (self.start == "conditional")
        require_observations(data, needed, f"an autoregression of order {self.order}")
        scales: dict[str, Any] = {name: value.reshape(()) for name, value in summarise(data).items()}
        if self.start == "conditional":
            scales["start_sd"] = least_squares.start_sd(data, self.order)[0]
            scales["whitening"] = least_squares.LagRegression(self, scales, data, self.order).whitening()
        return scales

    def parameter_dims(self) -> Dims:
        level = {"mean": ()} if self.start == "stationary" else {"intercept": ()}
        return {"coefficients": ("lag",), **level, "noise_sd": ()}

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"lag": range(1, self.order + 1), "state": data.columns}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        if self.start == "conditional":
            return least_squares.guess(self, data, self.order, rng)
        centre, unit = self.scales["mean"], self.scales["sd"]
        y = (filled(data)[:, 0] - centre) / unit
        coefficients, residuals = regress(y, lag_table(y, data, self.order))
        coefficients = coefficients + rng.normal(0, 0.1 / self.order, self.order)
        while not is_stationary(coefficients, 0.999):
            coefficients *= 0.95 ** np.arange(1, self.order + 1)
        return {
            "coefficients": coefficients,
            "mean": rng.normal(centre, 0.2 * unit, ()),
            "noise_sd": unit * (residuals.std() + 0.01) * rng.lognormal(0, 0.2),
        }

    def as_sites(self, values: Values) -> Values:
        coefficients = (values | self.fixed).get("coefficients")
        if coefficients is None:
            return values
        if self.start == "stationary":
            return values | {"_partial": partial_autocorrelations(coefficients)}
        if "intercept" in values:
            return values | {"_centred_intercept": values["intercept"] - self.scales["mean"] * (1 - coefficients.sum())}
        return values

    def solve(self, method: str, data: Sequences) -> Values | None:
        if method == "mle" and self.start == "conditional":
            return least_squares.maximum_likelihood(self, data, self.order)
        estimator = {
            "least_squares": reference.ar_least_squares,
            "yule_walker": reference.ar_yule_walker,
        }.get(method)
        if estimator is None:
            return None
        if self.formulas or self.held:
            raise ValueError(f"{method} takes neither regressors nor fixed parameters. Use method='mle'.")
        if method == "yule_walker" and (len(data.lengths) > 1 or not data.complete):
            raise ValueError("yule_walker needs one sequence without gaps. Use method='mle'.")
        # A gap between sequences keeps one from predicting the next.
        found: Any = estimator(
            np.insert(self.values(data) - self.scales["mean"], np.flatnonzero(data.starts)[1:], np.nan),
            self.order,
        )
        if self.start == "stationary" and not is_stationary(found.coefficients):
            raise ValueError("The least-squares coefficients are not stationary. Use start='conditional'.")
        unexplained = 1 - found.coefficients.sum()
        level = self.scales["mean"] * unexplained + found.intercept
        location = {"mean": level / unexplained} if self.start == "stationary" else {"intercept": level}
        return {"coefficients": found.coefficients, "noise_sd": np.array(found.noise_sd), **location}

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        if values["noise_sd"] < least_squares.EXACT_RECURSION * self.scales["sd"]:
            return "the data follows an exact recursion, so the noise variance collapses (noise_sd)"
        return None
