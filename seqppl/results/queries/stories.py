"""What a fit found in a story."""

from seqppl.marginalize import Structure
from seqppl.marginalize.report import algorithm
from seqppl.results.queries.base import Queries
from seqppl.zoo.custom import Custom


class StoryQueries(Queries):
    @property
    def story(self) -> Structure | None:
        """For a model written with `scan`: its sites, what each reads, and its states. None for any other model.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> print(seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False).story)
            None
        """
        return self.model.story if isinstance(self.model, Custom) else None

    @property
    def algorithm(self) -> str | None:
        """How the path of a model written with `scan` was dealt with. None for any other model.

        It is "forward algorithm", "Kalman filter" or "direct evaluation", which are exact; or else
        "Laplace approximation", "sampled path" or "particle filter", and `notes` then names the line that is why.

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
            >>> seqppl.fit(walk, seqppl.datasets.load("nile"), progress=False).algorithm
            'Kalman filter'
        """
        model = self.model
        if not isinstance(model, Custom) or model.survey is None:
            return None
        return " and ".join(dict.fromkeys(algorithm(scan, model.path) for scan in model.survey.scans))
