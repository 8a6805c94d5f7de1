"""Any other story, whose likelihood a particle filter estimates by running the step itself."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Likelihood, Marginals, StateMoments, StateProbabilities
from seqppl.distributions.state_space_base import SMOOTHING_PATHS, ParticleLatent
from seqppl.kernels import discrete, particle
from seqppl.marginalize.chain import Chain
from seqppl.marginalize.discrete import DiscreteStory
from seqppl.marginalize.graph import Run, Var
from seqppl.marginalize.law import Rows, Story, held_over
from seqppl.marginalize.layout import Layout, Parts
from seqppl.marginalize.sites import Site
from seqppl.marginalize.step import Stage, Step
from seqppl.marginalize.structure import Structure

# What a query keeps of each particle's step: `keep(stage, run, row, the value of each site, key)`, a vector.
Keep = Callable[[Stage, Run, Rows, Mapping[str, Array], Array], Array]


class Simulated(NamedTuple):
    shown: Mapping[str, Var]
    chain: Chain | None  # if the story is a finite chain but for its gaps


def shown_by(step: Step) -> dict[str, Var]:
    shown = {site.name: site.value for site in step.body.latent}
    for name, var in step.named.items() if not step.leads else ():
        shown |= {} if var in (*shown.values(), *step.before) else {name: var}
    return shown


def flat(arrays: Sequence[Any]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(array).astype(float) for array in arrays)])


def shaped(vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    return [
        vector[..., end - math.prod(shape) : end].reshape(*vector.shape[:-1], *shape)
        for shape, end in zip(shapes, ends, strict=True)
    ]


class ParticleStory(Story):
    """A particle is one vector: its log weight, the carry after the step, and whatever the query keeps.

    A missing value that the story reads is drawn, as a latent site is.
    """

    pytree_data_fields = ("key",)
    pytree_aux_fields = ("settings", "summed", "state_kind", "hidden", "_size")
    plan: Simulated
    key: Any

    def __init__(self, step: Step, plan: Simulated, parts: Parts, layout: Layout, structure: Structure) -> None:
        self.key, self.settings, self.summed = None, particle.Settings(), False
        self.hidden, self._size = bool(step.body.latent), plan.chain and plan.chain.moves.size  # type: ignore[misc]
        self.state_kind = "discrete" if plan.chain else "continuous" if self.hidden else "none"  # type: ignore[misc]
        super().__init__(step, plan, parts, layout, structure)

    def _needs_every_value(self) -> bool:
        return False

    def _lacking(self) -> dict[str, str]:
        states = ("filter", "smooth", "sample_states", "last_state", "advance") * (not self.hidden)
        lacking = dict.fromkeys(states, "The story has no latent site, and so no states.")
        if self.state_kind != "discrete":
            lacking |= dict.fromkeys(
                ("states", "path_posterior", "decode"), "The story's states are not one finite chain."
            )
        return super()._lacking() | dict(ParticleLatent.refusals) | lacking

    @property
    def hidden_entries(self) -> list[np.ndarray]:
        return [np.ones(self.step.graph.shape(var), bool) for var in self.step.before]

    @property
    def likelihood(self) -> Likelihood:
        return "stochastic"

    @property
    def states(self) -> int:
        self.require("states")
        return self._size or 0

    def step_cost(self, *, gaps: bool) -> int:
        return self.settings.particles // 20

    def keyed(self, key: Array, particles: int | None = None, *, summed: bool = False) -> Self:
        other = copy.copy(self)
        other.key, other.summed = key, summed
        other.settings = self.settings._replace(particles=particles or self.settings.particles)
        return other

    def outline(self) -> Self:
        other = super().outline()
        other.key = None
        return other

    # One particle.

    def through(
        self, stage: Stage, run: Run, now: Rows, latent: Callable[[Site], Array], key: Array | None
    ) -> tuple[Array, dict[str, Array]]:
        """Run a stage with these latent values: the log density of what it observes, and each site's value."""
        places, terms = {site.name: k for k, site in enumerate(stage.observed)}, [jnp.zeros(())]

        def value_of(site: Site) -> Array:
            if not site.observed:
                return latent(site)
            value, fed, lost = (part[places[site.name]].reshape(site.shape) for part in (now.values, now.fed, now.lost))
            terms.append(site.log_density(run, value).sum())
            if key is None or self.step.body.observed[places[site.name]] not in self.step.fed_back:
                return fed
            return jnp.where(lost, site.draw(run, jax.random.fold_in(key, len(terms)), value), fed)

        values = stage.unfold(run, value_of)
        return sum(terms[1:], terms[0]), values

    def _drawn(self, stage: Stage, run: Run, now: Rows, key: Array, noise: Array) -> tuple[Array, dict[str, Array]]:
        noises = dict(
            zip((site.name for site in stage.latent), shaped(noise, [site.shape for site in stage.latent]), strict=True)
        )
        corrections = []

        def latent(site: Site) -> Array:
            # Normal noise is far cheaper than a key for each particle.
            own = jax.random.fold_in(key, 2**16 + stage.sites.index(site))
            value = site.from_noise(run, noises[site.name]) if site.normal else site.draw(run, own)
            if (weight := site.weight(run)) is not None:
                corrections.append(((weight - 1) * site.law(run).log_prob(value)).sum())
            return value

        log_weight, values = self.through(stage, run, now, latent, key)
        return log_weight + sum(corrections), values

    def _carry(self, particle: Array) -> list[Array]:
        return shaped(particle[1:], list(map(self.step.graph.shape, self.step.before)))

    def _model(self, keep: Keep, *, with_opening: Keep | None = None) -> particle.Model:
        step = self.step
        sizes = [sum(site.size for site in stage.latent) for stage in (step.opening, step.body)]

        def finished(stage: Stage, run: Run, now: Rows, key: Array, noise: Array, *more: Array) -> Array:
            log_weight, values = self._drawn(stage, run, now, key, noise)
            return flat(
                [log_weight, *run.each(stage.carry), keep(stage, run, now, values, jax.random.fold_in(key, 0)), *more]
            )

        def first(now: Rows, key: Array, noise: Array) -> Array:
            (opening_key, key), run = jax.random.split(key), self.opened(now)
            log_weight, values = self._drawn(step.opening, run, now, opening_key, noise[: sizes[0]])
            more = [] if with_opening is None else [with_opening(step.opening, run, now, values, key)]
            if step.leads:
                return flat(
                    [log_weight, *run.each(step.opening.carry), keep(step.opening, run, now, values, key), *more]
                )
            entered = self.entered(now, run.each(step.opening.carry))
            return finished(step.body, entered, now, key, noise[sizes[0] :], *more).at[0].add(log_weight)

        def later(now: Rows, key: Array, noise: Array, before: Array) -> Array:
            after = finished(step.body, self.entered(now, self._carry(before)), now, key, noise)
            return jnp.concatenate([after, before[len(after) :]])

        def for_all(function: Any, key: Array, count: int, size: int, now: Rows, *clouds: Array) -> Array:
            noise = particle.standard_normal(key, (count, size), jnp.result_type(float))
            return jax.vmap(lambda *own: function(now, *own))(jax.random.split(key, count), noise, *clouds)

        return particle.Model(
            lambda key, count, now: for_all(first, key, count, sum(sizes), now),
            lambda key, cloud, now: for_all(later, key, len(cloud), sizes[1], now, cloud),
            lambda cloud, y, now: cloud[:, 0],
        )

    def _kept(self, particles: Array) -> Array:
        return particles[..., 1 + sum(math.prod(self.step.graph.shape(var)) for var in self.step.before) :]

    def _series(self, rows: Rows) -> particle.Series:
        weighted = any(site.weights for site in self.step.latent)
        return particle.Series(
            jnp.where(self.scored(rows) | (weighted & (rows.age >= 0)), 0.0, jnp.nan), rows, self.restarts
        )

    def _filtered(
        self, rows: Rows, keep: Keep = lambda *_: jnp.zeros(0), summary: Any = lambda step: None, after: Any = None
    ) -> Any:
        if self.key is None:
            raise validation.UnsupportedQuery(
                "This story has no exact likelihood. Call keyed(key) on its distribution first."
            )
        series = self._series(rows) if after is None else self._series(rows)._replace(starts=None)
        return particle.run(self.key, self._model(keep), series, self.settings, summary, after)

    def paths(self, key: Array, rows: Rows, keep: Keep, count: int, **options: Any) -> Any:
        result = particle.sample_paths(key, self._model(keep, **options), self._series(rows), self.settings, count)
        return result._replace(kept=self._kept(result.kept))

    # The queries.

    def log_prob(self, value: Any) -> Array:
        if self.summed and self.plan.chain:
            # Whether labels can be traded does not depend on what stands in the gaps.
            exact = DiscreteStory(
                self.step, self.plan.chain, self.parts, self.layout._replace(length=self.length), self.structure
            )
            return exact.laid_out(self.length, self.starts, complete=True).log_prob(held_over(self._values(value)))
        return self.each(lambda rows: self._filtered(rows).log_increments.sum(), value)

    def one_step(self, y: Any) -> Array:
        return self.each(lambda rows: jnp.where(self.scored(rows), self._filtered(rows).log_increments, jnp.nan), y)

    def ess(self, y: Any) -> Array:
        return self.each(lambda rows: self._filtered(rows).ess, y)

    def _state(self, stage: Stage, run: Run, *_: Any) -> Array:
        chain, sites = self.plan.chain, stage.latent if stage is self.step.opening else None
        if chain is None:
            return flat(run.each(self.plan.shown.values() if sites is None else (site.value for site in sites)))
        index = jnp.zeros((), int)
        for site in sites or chain.moves.sites:
            for digit in run[site.value].ravel():
                index = index * len(site.choices or ()) + digit - (site.choices or (0,))[0]
        return flat([index])

    def _summary(self, cloud: particle.Cloud) -> tuple[Array, ...]:
        if self.plan.chain is None:
            return cloud.moments()
        return (cloud._replace(particles=cloud.particles[:, 0]).probabilities(self.states),)

    def _marginals(self, summary: Sequence[Array], log_increments: Array) -> Marginals:
        return (StateProbabilities if self.plan.chain else StateMoments)._make([*summary, log_increments.sum()])

    def _states(self, rows: Rows, after: Any = None) -> tuple[particle.Cloud, Marginals]:
        def summary(step: particle.Step) -> Any:
            return self._summary(step.filtered._replace(particles=self._kept(step.filtered.particles)))

        result = self._filtered(rows, self._state, summary, after)
        return result.last, self._marginals(result.kept, result.log_increments)

    def filter(self, y: Any) -> Marginals:
        self.require("filter")
        return self.each(lambda rows: self._states(rows)[1], y)

    def smooth(self, y: Any) -> Marginals:
        """From a few paths: noisy alone, but right as a mixture over many keys."""

        def smoothed(rows: Rows) -> Marginals:
            result = self.paths(self.key, rows, self._state, SMOOTHING_PATHS)
            summary = jax.vmap(lambda states: self._summary(particle.Cloud.even(states, states.dtype)))
            return self._marginals(summary(self.past_given(result.kept, 0)), result.log_increments)

        self.require("smooth")
        return self.each(smoothed, y)

    def sample_states(self, key: Array, y: Any) -> Array:
        self.require("sample_states")
        path = self.each(lambda rows, key: self.past_given(self.paths(key, rows, self._state, 1).kept[:, 0], 0), y, key)
        return path if self.plan.chain is None else path[..., 0].astype(int)

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        self.require("path_posterior")
        now = jax.nn.one_hot(self.sample_states(self.key, y), self.states)
        return now, jnp.roll(now, 1, -2)[..., None] * now[..., None, :]

    def decode(self, probs: Array, pairs: Array, starts: Any = None) -> Array:
        return discrete.path_from_marginals(probs, pairs, self.starts if starts is None else starts)

    def _values_along(self, key: Array, y: Any, count: int = 1, *, anew: bool) -> Array:
        """So many draws of the values from one run of the filter, on a first axis."""

        def keep(stage: Stage, run: Run, now: Rows, values: Mapping[str, Array], key: Array) -> Array:
            drawn = []
            for k, (site, given) in enumerate(zip(stage.observed, now.values, strict=True)):
                read = self.step.body.observed[k] in self.step.fed_back and not anew
                own = site.draw(run, jax.random.fold_in(key, k), None if anew else given.reshape(site.shape))
                drawn.append(values[site.name] if read else own)
            return flat(drawn)

        def draws(rows: Rows, key: Array) -> Array:
            return jax.vmap(self.as_values, 1)(self.paths(key, rows, keep, count).kept)

        return jnp.moveaxis(self.each(draws, y, key), -1 - self.event_dim, 0)

    def impute(self, key: Array, y: Any) -> Array:
        return self.keeping_given(self._values_along(key, y, anew=False)[0], y)

    def fresh(self, key: Array, y: Any) -> Array:
        return self._values_along(key, y, anew=True)[0]

    def continuation(self, y: Any, rows: Array) -> Any:
        return SimpleNamespace(sample=lambda key, shape: self._values_along(key, y, *shape, anew=False)[:, rows])

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        def bounds(rows: Rows) -> tuple[Array, Array]:
            result = self._filtered(
                rows,
                lambda stage, run, now, *_: flat(self.cdf_bounds(stage, run, now.values)),
                lambda step: step.predicted.average(self._kept(step.predicted.particles)),
            )
            return self.scores_of(jnp.split(result.kept, 2, -1), rows)

        return self.each(bounds, y)

    def last_state(self, y: Any) -> particle.Cloud:
        self.require("last_state")
        return self.each(lambda rows: self._states(rows)[0], y)

    def advance(self, state: particle.Cloud, y: Any) -> tuple[particle.Cloud, Marginals]:
        self.require("advance")
        return self._states(self.rows(self.split(self._values(y).astype(float)), fresh=False), state)
