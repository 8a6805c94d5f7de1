"""A story with its path among the parameters, which gives NUTS a gradient where nothing can be integrated out."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, Normal, biject_to, constraints

from seqppl.kernels import loops
from seqppl.marginalize.graph import Run
from seqppl.marginalize.law import Rows, choose, row
from seqppl.marginalize.particles import ParticleStory, flat, shaped
from seqppl.marginalize.sites import Site
from seqppl.marginalize.step import Stage

_STARTING_PARTICLES = 64


class FreePath(Distribution):
    """A flat law over the unconstrained values of the latent sites, at every row and before every sequence.

    Its `sample` is a particle filter's path, which starts the sampler where the path and the parameters agree.
    """

    support = constraints.real_vector

    def __init__(self, law: ParticleStory, y: Array, firsts: Array) -> None:
        """`firsts` is the row at which each sequence starts."""
        self.law, self.rows, step = law, law.rows(law.split(y.astype(float))), law.step
        self.firsts = jnp.minimum(firsts + law.layout.given, law.length - 1)
        now = row(self.rows, 0)
        stages = (step.body, law.entered(now)), (step.opening, law.opened(now))
        self.shapes = {
            site.name: _transform(site, run).inverse_shape(site.shape) for stage, run in stages for site in stage.latent
        }
        self.widths = [sum(math.prod(self.shapes[site.name]) for site in stage.latent) for stage, _ in stages]
        super().__init__((), (law.length * self.widths[0] + len(firsts) * self.widths[1],), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return jnp.zeros(())

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def free(stage: Stage, run: Run, now: Rows, values: Mapping[str, Array], key: Array) -> Array:
            return flat([_transform(site, run).inv(values[site.name]) for site in stage.latent])

        def in_body(stage: Stage, *others: Any) -> Array:
            return free(stage, *others) if stage is self.law.step.body else jnp.zeros(self.widths[0])

        law = self.law.keyed(key, _STARTING_PARTICLES)
        path = law.paths(key, self.rows, in_body, 1, with_opening=free).kept[:, 0]
        return flat([choose(self.rows.age >= 0, path[:, : self.widths[0]], 0), path[self.firsts, self.widths[0] :]])

    def _through(self, stage: Stage, run: Run, now: Rows, free: Array) -> tuple[Array, dict[str, Array]]:
        names = [site.name for site in stage.latent]
        parts, terms = dict(zip(names, shaped(free, [self.shapes[name] for name in names]), strict=True)), []

        def latent(site: Site) -> Array:
            transform = _transform(site, run)
            value = transform(parts[site.name])
            terms.append(site.log_density(run, value, complete=True).sum())
            terms.append(transform.log_abs_det_jacobian(parts[site.name], value).sum())
            return value

        log_density, values = self.law.through(stage, run, now, latent, None)
        return log_density + sum(terms), {name: values[name] for name in names}

    def joint(self, value: Array) -> tuple[Array, dict[str, Array]]:
        """The log density of the path and the observations, and the values of the story's own sites."""
        law, step, rows = self.law, self.law.step, self.rows
        table, openings = shaped(value, [(law.length, self.widths[0]), (len(self.firsts), self.widths[1])])

        def opened(now: Rows, free: Array) -> Any:
            run = law.opened(now)
            return *self._through(step.opening, run, now, free), run.each(step.opening.carry)

        def stepped(carry: list[Array], inputs: tuple[Rows, Array, list[Array]]) -> Any:
            now, free, first = inputs
            run = law.entered(now, [jnp.where(now.age <= 0, *pair) for pair in zip(first, carry, strict=True)])
            log_density, _ = self._through(step.body, run, now, free)
            # A row without a step has values that nothing reads.
            log_density = jnp.where(now.age >= 0, log_density, Normal().log_prob(free).sum())
            return run.each(step.body.carry), (log_density, run.each(law.plan.shown.values()))

        first_terms, first_values, carries = jax.vmap(opened)(row(rows, self.firsts), openings)
        carries = row(carries, jnp.cumsum(law.position == 0) - 1)
        terms, shown = loops.scan(stepped, row(carries, 0), (rows, table, carries))[1]
        values = dict(zip(law.plan.shown, shown, strict=True))
        if law.starts is None:
            first_values, values = row(first_values, 0), row(values, slice(law.layout.given + step.leads, None))
        return first_terms.sum() + terms.sum(), first_values | values


def _transform(site: Site, run: Run) -> Any:
    return biject_to(site.law(run).support)
