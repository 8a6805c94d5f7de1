"""What was found in a story, in plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from seqppl.marginalize.step import FOR_EVER, Step


class SiteSummary(NamedTuple):
    name: str
    observed: bool
    family: str
    shape: tuple[int, ...]
    # The sites that its law reads, each with how many steps back it reaches at most; None if there is no limit.
    reads: tuple[tuple[str, int | None], ...]
    varies: bool  # whether its law reads the inputs or the time


@dataclass(frozen=True)
class Structure:
    """How a story is fitted, and what its step holds.

    Attributes:
        algorithm: "forward algorithm", "Kalman filter", "Laplace approximation", "direct evaluation" if nothing is
            latent, or "particle filter".
        sites: those of the step, in order.
        opening: the names of the sites before the loop that are part of the path.
        states: the latent quantities that queries report, each with its number of states or of entries.
        discrete: whether those are chains of discrete states.
        plate: how many independent sequences a plate in the step holds, if it does.
        reason: what keeps the story from being exact, with its line.

    Example:
        >>> import numpyro, numpyro.distributions as dist
        >>> from numpyro.contrib.control_flow import scan
        >>> import seqppl
        >>> def walk(y):
        ...     def step(level, value):
        ...         level = numpyro.sample("level", dist.Normal(level, 40.0))
        ...         numpyro.sample("y", dist.Normal(level, 120.0), obs=value)
        ...         return level, None
        ...
        ...     scan(step, 1000.0, y)
        >>> story = seqppl.fit(walk, seqppl.datasets.load("nile"), progress=False).story
        >>> story.algorithm, story.sites[0].reads
        ('Kalman filter', (('level', 1),))
    """

    algorithm: str
    sites: tuple[SiteSummary, ...]
    opening: tuple[str, ...]
    states: tuple[tuple[str, int], ...]
    discrete: bool
    plate: int | None
    reason: str | None = None

    @classmethod
    def of(cls, step: Step, algorithm: str, states: dict[str, int], *, discrete: bool) -> "Structure":
        names = {site.name for site in step.body.sites}
        sites = tuple(
            SiteSummary(
                site.name,
                site.observed,
                site.family.__name__,
                site.shape,
                tuple(
                    (name, lag if lag < FOR_EVER else None)
                    for name, lag in step.lags(site.reads).items()
                    if name in names
                ),
                step.reads_inputs(site.reads),
            )
            for site in step.body.sites
        )
        opening = tuple(site.name for site in step.opening.sites)
        return cls(algorithm, sites, opening, tuple(states.items()), discrete, step.plate and step.plate.size)

    def names(self, *, observed: bool) -> list[str]:
        return [site.name for site in self.sites if site.observed == observed]
