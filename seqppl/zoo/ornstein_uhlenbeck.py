"""The Ornstein-Uhlenbeck process, and its integral."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.data import Sequences, require_observations, require_table
from seqppl.data.times.clock import plural
from seqppl.distributions.linear_sde import OrnsteinUhlenbeckProcess
from seqppl.zoo.base import Dims, Labels, Values
from seqppl.zoo.continuous_time import ContinuousTimeModel
from seqppl.zoo.formulas.effects import Link, lift, with_effects
from seqppl.zoo.priors.scaling import summarise


@dataclass(eq=False, repr=False)
class OrnsteinUhlenbeck(ContinuousTimeModel):
    """The Ornstein-Uhlenbeck process, which is the AR(1) in continuous time, seen through noise.

        x[t] ~ N(exp(-gap[t] / time_constant) x[t-1], sd sqrt(1 - exp(-2 gap[t] / time_constant)))
        y[t] ~ N(mean + x[t], observation_sd)

    If `integrated`, mean + x is a velocity and y sees the position: the continuous-time correlated random walk of
    animal tracking. Its first position is taken as given, and its `mean` is 0 unless that is given a prior, a formula
    or a fixed value, which may be NaN. Several columns are coordinates in one unit. They move independently, and share
    all but the mean.

    With s the data's standard deviation, or if integrated its root mean square speed, `mean` is N(m, 2.5 s) and `sd` is
    half-normal(2.5 s). `time_constant` is log-normal, with the median gap and a sequence's span about one standard
    deviation from its centre. `observation_sd` is half-normal(1.5 times the root mean square step).

    Args:
        integrated: whether the data is the integral of the process.
        regressors: a formula for terms added to y. Their coefficients are `mean_effect`, or if integrated
            `regression_effect`. The reported level or position includes them.

    For noise that depends on a covariate, pass formulas={"observation_sd": "~ quality"}. For none, pass
    fixed={"observation_sd": 0} to `fit`.

    Example:
        >>> import numpy as np
        >>> import seqppl
        >>> from seqppl import zoo
        >>> some = seqppl.datasets.load("nile").iloc[np.arange(100) % 7 > 2]
        >>> fit = seqppl.fit(zoo.OrnsteinUhlenbeck(), some, method="map", starts=2, progress=False)
        >>> fit.forecast(times=[1972.5, 1990]).index.tolist()
        [1972.5, 1990.0]
    """

    integrated: bool = False
    _: KW_ONLY
    regressors: str | None = None
    search_width: ClassVar[int] = 6

    def generate(self, y: Any) -> Any:
        m, s, gap, span = (self.scales[name] for name in ("mean", "sd", "gap", "span"))
        driftless = self.integrated and "mean" not in self.formulas
        mean = self.parameter("mean", dist.Normal(m, 2.5 * s), s, build=(lambda: 0 * m) if driftless else None)
        sd = self.parameter("sd", dist.HalfNormal(2.5 * s))
        middle, width = jnp.log(gap * span) / 2, jnp.maximum(jnp.log(span / gap) / 2, 1)
        time_constant = self.parameter("time_constant", dist.LogNormal(middle, width))
        observation_sd = self.parameter("observation_sd", dist.HalfNormal(1.5 * self.scales["step"]))
        offset = with_effects(self, "regression", jnp.zeros_like(m), Link(jnp.add, self.scales["step"]))

        mean, offset = (lift(jnp.atleast_1d, value) for value in (mean, offset))
        parameters = mean, sd, time_constant, observation_sd, self.call_inputs["times"]
        return numpyro.sample(
            "y", OrnsteinUhlenbeckProcess(*parameters, integrated=self.integrated, offset=offset), obs=y
        )

    def __post_init__(self) -> None:
        if not isinstance(self.integrated, bool | np.bool_):
            raise ValueError(f"integrated must be True or False; got {self.integrated!r}.")
        self.integrated = bool(self.integrated)
        super().__post_init__(**{"regression" if self.integrated else "mean": self.regressors})

    def equations(self) -> list[str]:
        process = "x[t] ~ N(exp(-gap[t] / time_constant) x[t-1], sd sqrt(1 - exp(-2 gap[t] / time_constant)))"
        if not self.integrated:
            return [process, "y[t] ~ N(mean + x[t], observation_sd)"]
        position = "position[t] = position[t-1] + mean gap[t] + the integral of x from x[t-1] to x[t]"
        position += " + regression[t] - regression[t-1]" * ("regression" in self.formulas)
        return [process, position, "y[t] ~ N(position[t], observation_sd)"]

    def acts_between_rows(self, name: str) -> bool:
        # `sd` also sets the spread at a sequence's first row, but that row is never forecast.
        return name in ("sd", "time_constant") or (name == "mean" and self.integrated)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_table(data, type(self).__name__)

    @property
    def locations(self) -> tuple[str, ...]:
        return ("regression" if self.integrated else "mean",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        data = self.less_offsets(data)
        summary, gaps = summarise(data), self.gaps(data)
        if set(self.fixed) < {"mean", "sd", "time_constant", "observation_sd"}:
            require_observations(data, 3 + self.integrated, str(self))
        elapsed, sequence, steps, spans = data.elapsed, data.starts.cumsum(), [], []
        for column in data.table.T:
            seen = ~np.isnan(column)
            within = np.diff(sequence[seen]) == 0
            steps += [np.diff(column[seen])[within]]
            spans += [np.diff(elapsed[seen])[within]]
        squares, apart = np.concatenate(steps) ** 2, np.concatenate(spans)
        if not squares.any():
            raise ValueError("No column changes within any sequence, so there is no movement to model. Check column=.")
        gap, mean = np.median(gaps), summary["mean"].ravel()
        # Over a short gap a step is mostly noise, and over a long one the velocity averages out.
        speed = np.sqrt(np.mean(squares / np.maximum(apart, gap) ** 2))
        return {
            "mean": (mean if len(mean) > 1 else mean[0]) * (not self.integrated),
            "sd": speed if self.integrated else np.sqrt(np.mean(summary["sd"] ** 2)),
            "step": np.sqrt(squares.mean()),
            "gap": gap,
            "span": gaps.sum() / np.count_nonzero(np.array(data.lengths) > 1),
        }

    def parameter_dims(self) -> Dims:
        column = ("column",) * np.ndim(self.scales["mean"])
        own = {"mean": column} | dict.fromkeys(("sd", "time_constant", "observation_sd"), ())
        return own | {"regression": column} if self.integrated else own

    def labels(self, data: Sequences) -> Labels:
        parts = ["position", "velocity"] if self.integrated else ["level"]
        several = len(data.columns) > 1
        states = [f"{name} {part}" if several else part for part in parts for name in data.columns]
        return {"column": data.columns, "state": states}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        m, s, step, gap, span = (self.scales[name] for name in ("mean", "sd", "step", "gap", "span"))
        return {
            "mean": m + 0.3 * s * rng.normal(size=m.shape),
            "sd": s * rng.lognormal(-0.2, 0.3),
            "time_constant": gap * (span / gap) ** rng.uniform(0, 0.6) * rng.lognormal(0, 0.3),
            "observation_sd": step * rng.lognormal(-1.2 - self.integrated, 0.7),
        }

    def remarks(self, data: Sequences) -> list[str]:
        unit = self.unit_name(data)
        return [f"time_constant is in {plural(unit)}{f', and speeds are per {unit}' * self.integrated}."]
