"""A linear-Gaussian path behind counts or binary values, which becomes a `DynamicGLM`."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from seqppl.distributions.base import Likelihood, SequenceDistribution, StateKind, StateMoments, TimeVarying
from seqppl.distributions.dynamic_glm import DynamicGLM
from seqppl.distributions.glm_problem import PARTICLES
from seqppl.marginalize.dependence import AFFINE, Tags
from seqppl.marginalize.graph import Run, Var, over_time
from seqppl.marginalize.law import Rows
from seqppl.marginalize.layout import Layout, Parts
from seqppl.marginalize.linear import Linear, degrees_in, require_degree, require_normal, state_of
from seqppl.marginalize.sites import Site
from seqppl.marginalize.source import NotExact
from seqppl.marginalize.step import Step
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.system import Systems, linearised

_RESHAPING = ("broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "copy", "slice")


class Link(NamedTuple):
    """The log of the mean, or the log-odds: a signed sum of linear terms and of the logarithms of factors."""

    family: str
    terms: list[tuple[Var, int]]
    factors: list[tuple[Var, int]]
    size: Var | None  # the number of trials, or the concentration


def _maker(step: Step, var: Var) -> Any:
    while (
        (node := step.graph.makers.get(var)) and node.name in _RESHAPING and step.graph.types[node.inputs[0]].size == 1
    ):
        var = node.inputs[0]
    return node


def _logarithm(step: Step, degrees: Mapping[Var, Tags], var: Var, sign: int, link: Link) -> bool:
    """Add the logarithm of this variable to the link, if it is linear."""
    if var not in degrees:
        link.factors.append((var, sign))
        return True
    node = _maker(step, var)
    if node is not None and node.name == "exp":
        link.terms.append((node.inputs[0], sign))
        return True
    if node is None or node.name not in ("mul", "div"):
        return False
    signs = sign, sign if node.name == "mul" else -sign
    return all(_logarithm(step, degrees, *pair, link) for pair in zip(node.inputs, signs, strict=True))


def _link(step: Step, degrees: Mapping[Var, Tags], site: Site) -> Link | None:
    law, family = site.structure.unflatten(site.parameters), site.family
    if family in (dist.BernoulliLogits, dist.BinomialLogits, dist.BernoulliProbs, dist.BinomialProbs):
        trials = vars(law).get("total_count")
        if family in (dist.BernoulliLogits, dist.BinomialLogits):
            logits = law.logits
        elif (node := _maker(step, law.probs)) is not None and node.name == "logistic":
            logits = node.inputs[0]
        else:
            return None
        return Link("bernoulli" if trials is None else "binomial", [(logits, 1)], [], trials)
    if family is dist.Poisson:
        link = Link("poisson", [], [], None)
        return link if _logarithm(step, degrees, law.rate, 1, link) else None
    if family is dist.NegativeBinomialLogits:
        return Link("negative_binomial", [(law.logits, 1)], [(law.total_count, 1)], law.total_count)
    if family in (dist.GammaPoisson, dist.NegativeBinomial2):
        link = Link("negative_binomial", [], [(law.concentration, 1)], law.concentration)
        return link if _logarithm(step, degrees, law.rate, -1, link) else None
    return None


def counted(step: Step) -> tuple[Linear, Link] | None:
    """The state and the link, if the story has the form of a dynamic generalised linear model."""
    site, *others = step.body.observed
    plain = not (others or step.fed_back or step.leads or any(one.weights for one in step.sites))
    if not plain or site.size != max(step.members, default=1):
        return None
    degrees = degrees_in(step, step.latent)
    if (link := _link(step, degrees, site)) is None or link.size in degrees:
        return None
    signal = [var for var, _ in link.terms]
    try:
        require_normal(step, degrees, step.latent)
        require_degree(step, degrees, site, signal, AFFINE)
        return state_of(step, degrees, step.latent, signal, holds_values=False), link
    except NotExact:
        return None


class CountStory(Systems):
    pytree_aux_fields = ("link",)
    state_kind: ClassVar[StateKind] = "continuous"
    hidden = True

    def __init__(
        self, step: Step, plan: tuple[Linear, Link], parts: Parts, layout: Layout, structure: Structure
    ) -> None:
        self.link: Any = plan[1]
        super().__init__(step, plan[0], parts, layout, structure)

    def _lacking(self) -> dict[str, str]:
        lacking = super()._lacking()
        if self.step.plate or self.layout.given:
            lacking["continuation"] = "This story is continued by imputation."
        return lacking

    @property
    def likelihood(self) -> Likelihood:
        return "approximate"

    def approximation(self, y: Any) -> None:
        """A fit measures the error with `log_correction`, and reports that."""

    def step_cost(self, *, gaps: bool) -> int:
        return PARTICLES * sum(size for _, size in self.structure.states)

    def outline(self) -> Any:
        other = super().outline()
        other.link = None
        return other

    def _glm(self, rows: Rows, *, shown: bool) -> DynamicGLM:
        step, link, state = self.step, self.link, self.plan.shown if shown else self.plan.least
        (site,) = step.body.observed

        def each(run: Run, var: Var) -> Array:
            return self.side_by_side([jnp.broadcast_to(run[var], site.shape)])[..., 0].astype(float)

        def observation(now: Rows) -> list[Array]:
            def signal(vector: Array) -> Any:
                run = self.in_state(state, now, vector)
                return sum(sign * each(run, var) for var, sign in link.terms)

            run, (offset, loading) = self.entered(now), linearised(signal, state.size)
            exposure = jnp.ones(step.members)
            for var, sign in link.factors:
                factor = each(run, var)
                offset, exposure = offset + sign * jnp.log(jnp.where(factor > 0, factor, 1)), exposure * (factor > 0)
            size = exposure if link.size is None else each(run, link.size)
            return [loading, offset, size if link.family == "binomial" else exposure, size**-0.5]

        arrays = [*self.dynamics(state, rows), *self._for_members(over_time(observation, rows), (1, 0, 0, 0))]
        ranks = (1, 2, 2, 1, 2, 1, 0, 0, 0)
        mean, cov, transition, drift, noise, loading, offset, exposure, dispersion = (
            TimeVarying(array) if array.ndim > rank + len(step.members) else array
            for array, rank in zip(arrays, ranks, strict=True)
        )
        return DynamicGLM(
            *(mean, cov, transition, noise, loading, link.family),
            length=self.length,
            transition_offset=drift,
            observation_offset=offset,
            exposure=exposure,
            dispersion=dispersion if link.family == "negative_binomial" else None,
            shown=jnp.eye(sum(self.plan.names.values()), state.size) if shown else None,
            starts=self.restarts,
            validate_args=False,
        )

    def _ask(self, query: str, y: Any, key: Array | None = None, *more: Any, shown: bool = False) -> Any:
        def ask(rows: Rows, *key: Array) -> Any:
            counts = self.members_first(self.side_by_side(rows.values, 1))[..., 0]
            return getattr(self._glm(rows, shown=shown), query)(*key, counts, *more)

        return self.each(ask, y, key)

    def _like_values(self, array: Array) -> Array:
        return array.reshape(*array.shape, *self.event_shape[1:])

    def log_prob(self, value: Any) -> Array:
        return self._ask("log_prob", value)

    def log_correction(self, key: Array, y: Any, particles: int, runs: int) -> Array:
        return self._ask("log_correction", y, key, particles, runs)

    def one_step(self, y: Any) -> Array:
        return self._ask("one_step", y)

    def leave_one_out(self, y: Any) -> Array:
        return self._ask("leave_one_out", y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        return self._like_values(self._ask("sample_left_out", y, key))

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        low, high = self._ask("residual_bounds", y)
        return self._like_values(low), self._like_values(high)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        mean, variance = self._ask("fitted_moments", y)
        return self._like_values(mean), self._like_values(variance)

    def fresh(self, key: Array, y: Any) -> Array:
        return self._like_values(self._ask("fresh", y, key))

    def impute(self, key: Array, y: Any) -> Array:
        return self.keeping_given(self.fresh(key, y), y)

    def continuation(self, y: Any, rows: Array) -> SequenceDistribution:
        self.require("continuation")
        return self._ask("continuation", y, None, rows)

    def filter(self, y: Any) -> StateMoments:
        return self._ask("filter", y, shown=True)

    def smooth(self, y: Any) -> StateMoments:
        mean, cov, log_likelihood = self._ask("smooth", y, shown=True)
        return StateMoments(self.past_given(mean, -2), self.past_given(cov, -3), log_likelihood)

    def sample_states(self, key: Array, y: Any) -> Array:
        return self.past_given(self._ask("sample_states", y, key, shown=True), -2)

    def last_state(self, y: Any) -> Any:
        self.require("last_state")
        return self._ask("last_state", y, shown=True)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateMoments]:
        self.require("advance")
        y = self._values(y).astype(float)
        return self._glm(self.rows(self.split(y), fresh=False), shown=True).advance(state, y.reshape(1))
