"""The checks on a user's function, which may reshape or transform its data, or use it out of sight of the filter."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from seqppl.data import Sequences
from seqppl.data.labels import labelled, positions
from seqppl.density.observed import ObservedData, ObservedSite, Terms
from seqppl.distributions import UnsupportedQuery


class UserSite(ObservedSite):
    """Each check runs the function on altered data or parameters, and sees what changes at the site."""

    @cached_property
    def values_move(self) -> bool:  # type: ignore[override]
        elsewhere = {name: 1.01 * value + 0.01 for name, value in self.point.items()}
        return not np.array_equal(self.trace(self.data).value, self.trace(self.data, elsewhere).value, equal_nan=True)

    @cached_property
    def feeds_back(self) -> bool:  # type: ignore[override]
        if not self.law.varying or self.values_move:
            return self.values_move
        shuffled = replace(self.data, values=np.random.default_rng(0).permuted(self.data.values, axis=0))
        pairs = zip(self.trace(self.data).parameters, self.trace(shuffled).parameters, strict=True)
        return not all(np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in pairs)

    @cached_property
    def _standardises(self) -> bool:
        """Whether the site's first value depends on the data's last, as when the model standardises y."""
        if self.training.batch or len(self.data.values) < 4:
            return False
        if np.array_equal(self.training.data.table, self.data.table, equal_nan=True):
            return False
        return bool(self._response_to_last_row(self.data)[: len(self.data.values) // 2].any())

    def _response_to_last_row(self, data: Sequences) -> np.ndarray:
        """How much the site's value at each step changes when the last row of the data does."""
        values = data.values.copy()
        values[-1] = np.nan_to_num(values[-1]) + max(np.nanstd(values), float(not (values % 1 > 0).any()))
        before, after = (np.nan_to_num(self.trace(one).value * 1.0) for one in (data, replace(data, values=values)))
        return np.abs(after - before).reshape(len(before), -1).max(1)

    def require_generative(self, wanted: str) -> None:
        if self.values_move:
            raise UnsupportedQuery(
                f"{wanted} would be wrong for {self.model}: what it observes depends on its parameters. Observe y "
                "itself, and give the rest to the distribution, as in offset=TimeVarying(slope * x)."
            )
        if self.feeds_back:
            raise UnsupportedQuery(
                f"{wanted} would be wrong for {self.model}: its time-varying parameters are computed from the "
                "observations themselves. For lagged values, use Autoregressive or SwitchingAutoregressive."
            )

    def require_same_past(self, terms: Terms, short: ObservedData, long: ObservedData, past: np.ndarray) -> None:
        error = UnsupportedQuery(
            f"{self.model} varies over time, and run for more steps it fails, or changes its account of the earlier "
            "ones. Build what varies at step t from t and from columns named in covariates=: not from an array "
            "outside the function, a statistic of y or of a covariate, or a fraction of len(y)."
        )
        try:
            earlier = terms(long)[past]
        except (TypeError, ValueError) as cause:
            raise error from cause
        if self.info.exact and not np.allclose(earlier, terms(short), rtol=1e-6, atol=1e-6, equal_nan=True):
            raise error

    def _require_columns(self, data: Sequences) -> None:
        """A function may take any number of them."""

    def blanked(self, terms: Terms, whole: ObservedData, data: Sequences, future: np.ndarray) -> ObservedData:
        # The function may not allow missing values, so they are hidden from the site alone.
        hidden = whole.with_values(np.where(future, np.nan, whole.data.values.T).T)
        if self.law.varying:
            self.require_same_past(terms, self.training, hidden, ~future)
        return hidden

    def _observe(self, data: Sequences) -> ObservedData:
        if data is not self.data and self._standardises:
            raise UnsupportedQuery(
                f"{self.model} transforms y by statistics of the whole series, which other data would change. "
                "Transform the data before fitting."
            )
        seen, batch = self._labelled(data)
        own = self.law.varying or batch or self.values_move
        return ObservedData(self.program_on(data) if own else self.program, seen, batch)

    def _labelled(self, data: Sequences) -> tuple[Sequences, tuple[int, ...]]:
        """The site's values as sequences, with those of the data's labels that still apply; and its batch shape."""
        (law, value, _), name = self.trace(data), self.info.observed[0]
        batch = value.shape[: value.ndim - law.event_dim]
        values = np.asarray(value, float).reshape(-1, *law.event_shape[1:])
        own_starts = law.starts is not None and len(data.lengths) == 1
        lost = len(data.values) - len(values)
        if batch or own_starts or lost < 0:
            starts = np.broadcast_to(law.starts if own_starts else False, (*batch, law.length)).copy()
            starts[..., 0] = True
            lengths = np.diff(np.flatnonzero(starts), append=starts.size)
            index = labelled(pd.Index(np.arange(len(lengths)).repeat(lengths)), pd.Index(positions(lengths)))
            seen = Sequences(values, index if lost else data.index, tuple(lengths.tolist()), (), None)
        elif lost:
            # Differencing loses the first rows, and holding data out the last.
            rows, response = np.arange(len(data.values)), self._response_to_last_row(data)
            seen = data.select(rows >= lost if response[-1] > 5 * np.median(response[:-1]) else rows < len(values))
        else:
            seen = data

        entries = values[0].size
        same = np.array_equal(values.ravel(), seen.values.ravel(), equal_nan=True)
        columns = (name,) if entries == 1 else tuple(f"{name}{k}" for k in range(entries))
        if same and len(seen.columns) == entries:
            columns = seen.columns
        return replace(seen, values=values, columns=columns, symbols=data.symbols if same else None), batch
