"""Later values, set aside so that a fit to the earlier ones can be asked about them."""

from dataclasses import replace

import numpy as np

from seqppl.data import Sequences
from seqppl.density.observed import ObservedData
from seqppl.results.replay import Replay
from seqppl.zoo.base import Model


def _without_future(model: Model, data: Sequences, future: np.ndarray) -> Sequences:
    """The data with every later value missing. Covariates that a forecast needs remain."""
    values = data.values.copy()
    values[future] = np.nan
    covariates = data.covariates
    if covariates is not None:
        covariates = covariates.assign(
            **{name: covariates[name].mask(future) for name in covariates if name not in model.needed_ahead}
        )
    return replace(data, values=values, covariates=covariates)


def held_back(replay: Replay, data: Sequences, future: np.ndarray, wanted: str) -> tuple[ObservedData, ObservedData]:
    """What the model observes of `data`: without the `future` rows, and with them."""
    replay.site.require_generative(wanted)
    truth = replay.observe(data)
    if truth.batch or len(truth.data.values) != len(data.values):
        raise ValueError(f"{wanted} needs a model whose observed site has the data's own time axis.")
    return replay.site.blanked(replay.first_terms, truth, _without_future(replay.model, data, future), future), truth
