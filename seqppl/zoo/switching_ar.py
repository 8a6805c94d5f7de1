"""The regime-switching autoregression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import SwitchingAutoregressive
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.switching import SwitchingEstimation
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.priors.spreads import location_prior, spread_prior
from seqppl.zoo.priors.whitening import centred_intercept


@dataclass(eq=False, repr=False)
class SwitchingAR(SwitchingEstimation):
    """The Markov-switching autoregression (MS-AR), also called an autoregressive HMM.

    The regime z[t] is a hidden Markov chain. With a switching mean the model is that of Hamilton (1989):

        y[t] - mean[z[t]] = sum of coefficients[i] (y[t-1-i] - mean[z[t-1-i]]) + N(0, noise_sd)

    Otherwise it has an intercept, and any of the three parameters may depend on z[t]:

        y[t] = intercept + sum of coefficients[i] y[t-1-i] + N(0, noise_sd)

    The first `order` observed values are taken as given. No regime need be stationary on its own. The Hamilton filter
    (the forward algorithm on the last few regimes) sums the regimes out, and a Gaussian-sum filter crosses gaps.

    Args:
        order: the number of lags, which may be 0.
        switching: which of "mean" or "intercept", "coefficients" and "noise_sd" differ between the regimes.
        resolution: the step to which the values were rounded; 0 if they are exact. By default it is found from the
            data, and used where the noise may be about as narrow.

    `RegimeModel` describes the arguments that shape the chain.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(zoo.SwitchingAR(2, 1), data, method="map", starts=2, progress=False)
        >>> fit.params["mean"].shape, fit.params["coefficients"].shape
        ((2,), (1,))
    """

    order: int = 1
    switching: Sequence[str] = ("mean",)
    _: KW_ONLY
    initial: str | None = None
    resolution: float | None = None
    # Regimes that do not last cannot be told from the autoregression's own noise.
    stickiness: float = 6.0

    def generate(self, y: Any) -> Any:
        m, s, states = self.scales["mean"], self.scales["sd"], self.states
        initial, transition = self.lasting_chain()
        # Half-normal(2.5 s).
        noise_sd = self.parameter("noise_sd", spread_prior(self.scales).expand(self._shape("noise_sd")))
        coefficients = jnp.zeros(0)
        if self.order:
            coefficients = self.parameter("coefficients", dist.Normal(0, 1.0).expand(self._shape("coefficients")), 0.3)

        # The equation is written for y - m, so that the data's level costs no digits.
        mean, intercept = None, jnp.zeros(())
        if "mean" in self.switching:
            # N(m, 2.5 s), or a t if the data has outliers.
            mean = lift(lambda mean: mean - m, self.parameter("mean", location_prior(self.scales).expand((states,)), s))
        else:
            baseline = self.at_baseline.get("coefficients", coefficients)
            own, shared = m * (1 - baseline.sum(-1)), self.centring(baseline)
            centred = centred_intercept(self, dist.Normal(0, 2.5 * s).expand(self._shape("intercept")), shared, s)
            intercept = lift(lambda centred: centred + (shared - own), centred)

        grid = self.scales.get("rounding", {})
        law = SwitchingAutoregressive(
            initial,
            transition,
            self.in_each_regime(coefficients, self.order),
            self.in_each_regime(intercept),
            self.in_each_regime(noise_sd),
            length=len(y),
            mean=mean,
            offset=m,
            start_sd=self.scales["start_sd"],
            resolution=grid.get("width"),
            origin=grid.get("origin"),
        )
        return numpyro.sample("y", law, obs=y)

    def equations(self) -> list[str]:
        def at(name: str, *indices: str) -> str:
            own = ["z[t]"] * (name in self.switching) + list(indices)
            return f"{name}[{', '.join(own)}]" if own else name

        hamilton = "mean" in self.switching
        past = "(y[t-1-i] - mean[z[t-1-i]])" if hamilton else "y[t-1-i]"
        terms = [at(self.level_name), *[f"sum of {at('coefficients', 'i')} {past}"] * bool(self.order)]
        return [
            "z[0] ~ Categorical(initial)",
            "z[t] ~ Categorical(transition[z[t-1]])",
            f"y[t] = {' + '.join(terms)} + N(0, {at('noise_sd')})",
        ]

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.regimes_of(name) + (self.order,) * (name == "coefficients")

    def parameter_dims(self) -> Dims:
        own = [self.level_name, *["coefficients"] * bool(self.order), "noise_sd"]
        dims = {name: ("state",) * (name in self.switching) + ("lag",) * (name == "coefficients") for name in own}
        centred = {"_centred_intercept": dims["intercept"]} if "intercept" in dims else {}
        return dims | centred | super().parameter_dims()
