"""What a model of a signal needs in order to observe counts or binary values: their law, checks and scales."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import logsumexp

from seqppl.arguments import require_choice, require_positive, require_whole
from seqppl.data import Sequences, covariate_table, refuse_values, require_counts
from seqppl.data.labels import first_few
from seqppl.distributions import TimeVarying
from seqppl.distributions.dynamic_glm import DynamicGLM
from seqppl.distributions.glm_families import FAMILIES, LOGIT_LINKS
from seqppl.zoo.estimation.inputs import Univariate
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.parts import Signal

# A diffuse state starts with so many times the signal's spread, which is at least 1 on a log or log-odds scale.
# Under a flat start there would be no posterior if, say, one season had never seen an event.
DIFFUSE_WIDTH = 10.0


class SignalOfCounts(Univariate):
    """A signal that is either seen through Gaussian noise, or is the log-mean or log-odds of a count."""

    emission: str
    exposure: float | str | None

    @property
    def counted(self) -> bool:
        return self.emission != "gaussian"

    def count_law(self, signal: Signal, length: int, noiseless: list[int]) -> DynamicGLM:
        """The law of the counts, with any parameter of their own drawn."""
        exposure = TimeVarying(self.call_inputs["exposure"]) if isinstance(self.exposure, str) else self.exposure or 1
        overdispersed, size = self.emission == "negative_binomial", len(signal.pattern)
        return DynamicGLM(
            signal.initial_mean,
            signal.initial_cov,
            signal.transition,
            lift(lambda variances: jnp.diag(jnp.pad(variances, (0, size - len(variances)))), signal.variances),
            signal.observation,
            self.emission,
            length=length,
            observation_offset=signal.offset,
            exposure=exposure,
            dispersion=self.parameter("dispersion", dist.HalfNormal(1.5)) if overdispersed else None,
            diffuse=signal.diffuse,
            noiseless=noiseless,
            shown=signal.shown,
            terms=signal.terms,
            loadings=signal.loadings,
        )

    def count_equation(self, signal: str) -> str:
        exposure = "exposure[t]" if isinstance(self.exposure, str) else f"{self.exposure or 1:g}"
        mean = f"{exposure} " * (self.exposure is not None) + f"exp({signal})"
        laws = {
            "poisson": f"Poisson({mean})",
            "negative_binomial": f"NegativeBinomial({mean}, dispersion)",
            "bernoulli": f"Bernoulli(logistic({signal}))",
            "binomial": f"Binomial({exposure}, logistic({signal}))",
        }
        return f"y[t] ~ {laws[self.emission]}"

    def check_emission(self) -> None:
        require_choice("emission", self.emission, ("gaussian", *FAMILIES))
        if self.exposure is None:
            if self.emission == "binomial":
                raise ValueError("A binomial emission needs exposure=: the number of trials, or the column of them.")
        elif self.emission in ("gaussian", "bernoulli"):
            raise ValueError(
                f"exposure= does not apply to the emission {self.emission!r}. Leave it out, or choose 'poisson', "
                "'negative_binomial' or 'binomial'."
            )
        elif np.ndim(self.exposure):
            raise ValueError("exposure is a number or the name of a column. Put these values in a column of the data.")
        elif not isinstance(self.exposure, str):
            require_positive("exposure", self.exposure)
            if self.emission == "binomial":
                require_whole("exposure, the number of trials,", self.exposure, minimum=1)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().covariates, *([self.exposure] if isinstance(self.exposure, str) else [])]))

    def _exposures(self, data: Sequences) -> np.ndarray:
        if not isinstance(self.exposure, str):
            return np.full(len(data.values), float(self.exposure or 1))
        column = covariate_table(data, [self.exposure])[self.exposure]
        exposure = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        faults = {"is not a number": np.isnan(exposure), "is negative": exposure < 0}
        if self.emission == "binomial":
            faults["is not a whole number of trials"] = exposure % 1 > 0
        for fault, rows in faults.items():
            if rows.any():
                raise ValueError(
                    f"The exposure {self.exposure!r} {fault} at {first_few(rows, data.label)}. Correct it. It is the "
                    "population, time or trials at risk, and not their logarithm."
                )
        return exposure

    def inputs(self, data: Sequences) -> dict[str, Any]:
        return super().inputs(data) | ({"exposure": self._exposures(data)} if isinstance(self.exposure, str) else {})

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0] if self.counted else data.table

    def check(self, data: Sequences) -> None:
        super().check(data)
        if not self.counted:
            return
        require_counts(data)
        y, exposure = data.table, self._exposures(data)[:, None]
        if self.emission == "bernoulli":
            refuse_values(data, y > 1, "The bernoulli emission needs 0 or 1", "value", "Correct it, or use binomial.")
        elif self.emission == "binomial":
            refuse_values(data, y > exposure, "Successes cannot outnumber the trials", "value", "Check exposure=.")
        refuse_values(data, (y > 0) & (exposure == 0), "No event occurs without exposure", "count", "Check exposure=.")

    def _link(self, count: Any, exposure: Any) -> Any:
        """With half an event added, so that it is finite."""
        return np.log(count + 0.5) - np.log(exposure - count + 0.5 if self.emission in LOGIT_LINKS else exposure)

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean", "regression")

    def on_signal_scale(self, data: Sequences) -> Sequences:
        """Values like the signal without its offsets, from which priors and starting values take their units."""
        if not self.counted:
            return self.less_offsets(data)
        exposure = self._exposures(data)
        values = self._link(data.table[:, 0], np.where(exposure > 0, exposure, np.nan))
        return self.less_offsets(replace(data, values=values.reshape(data.values.shape)))

    def count_scales(self, data: Sequences, scales: dict[str, Any]) -> dict[str, Any]:
        """The scales of `on_signal_scale`, mended where events are so rare that its half event hides the signal."""
        seen = ~np.isnan(data.table[:, 0])
        count, exposure = data.table[seen, 0].sum(), self._exposures(data)[seen].sum()
        rarer = min(count, exposure - count) if self.emission in LOGIT_LINKS else count
        # On a log scale an offset is a factor of the exposure. Log-odds are like a logarithm for the rarer outcome.
        sign = 1 if rarer == count else -1
        offset = sign * logsumexp(sign * self.offset(data, *self.locations)[seen], b=self._exposures(data)[seen])
        pooled = self._link(count, exposure) - (offset - sign * np.log(exposure))
        return scales | {
            "mean": pooled if rarer < 10 * seen.sum() else scales["mean"],
            "sd": max(scales["sd"], 1.0),
            "step": max(scales["step"], np.sqrt(seen.sum() / max(rarer, seen.sum()))),
        }
