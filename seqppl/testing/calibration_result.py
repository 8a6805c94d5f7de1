"""The ranks from a calibration run, their test and their plot."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.testing import ranks as uniformity

LEVEL = 0.05
_MAX_COLUMNS = 5
_MAX_PANELS = 25


class Calibration:
    """What `calibrate` returns.

    Attributes:
        ranks: [replication, quantity], how many of `ranked` draws lie below the true value. Fits that warned count.
        warnings: by replication, what `fit.problems` said, for those that said anything.
        errors: by replication, why there was no fit, and so no ranks.

    Example:
        >>> import seqppl
        >>> from seqppl import testing, zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> options = {"chains": 1, "warmup": 100, "draws": 100, "progress": False}
        >>> study = testing.calibrate(zoo.AR(1), gnp, replications=2, ranked=9, **options)
        >>> list(study.summary().columns)
        ['coverage_50%', 'coverage_90%', 'p_value', 'p_adjusted']
    """

    def __init__(self, title: str, records: list[dict[str, Any]], ranked: int) -> None:
        self.title, self.ranked = title, ranked
        numbered = dict(enumerate(records))
        self.warnings = {number: record["problems"] for number, record in numbered.items() if record.get("problems")}
        self.errors = {number: record["error"] for number, record in numbered.items() if "error" in record}
        ranks = {number: record["ranks"] for number, record in numbered.items() if "ranks" in record}
        if not ranks:
            raise ValueError(f"Every fit failed. {self.errors[0]}")
        self.ranks = pd.DataFrame.from_dict(ranks, orient="index").rename_axis(index="replication", columns="quantity")

    def summary(self) -> pd.DataFrame:
        """For each quantity: how often central intervals held the truth, and the test that its ranks are uniform."""
        # Each rank stands for a stretch of probability, and counts by the part of it that is inside the interval.
        size = self.ranked + 1
        inside = {
            f"coverage_{level:.0%}": (
                np.minimum(self.ranks + 1, size * (1 + level) / 2) - np.maximum(self.ranks, size * (1 - level) / 2)
            )
            .clip(lower=0)
            .mean()
            for level in (0.5, 0.9)
        }
        p_values = np.array([uniformity.p_value(ranks, self.ranked) for ranks in self.ranks.to_numpy().T])
        return pd.DataFrame(inside).assign(p_value=p_values, p_adjusted=uniformity.holm(p_values))

    @property
    def passed(self) -> bool:
        """Whether every fit ran and no quantity is rejected. Right posteriors fail at most one time in 20."""
        return not self.errors and bool(self.summary()["p_adjusted"].min() > LEVEL)

    def plot(self) -> Any:
        """Each quantity's ECDF of ranks, less the uniform one. All stay inside the band if no quantity is rejected.

        A hump means that the posterior lies too high, and a dip too low. Up and then down, it is too narrow.
        """
        import matplotlib.pyplot as plt  # It is slow to import.

        from seqppl.plots import style

        adjusted, count = self.summary()["p_adjusted"], len(self.ranks)
        shown = adjusted[adjusted.rank(method="first") <= _MAX_PANELS]
        uniform = np.arange(1, self.ranked + 1) / (self.ranked + 1)
        low, high = (edge / count - uniform for edge in uniformity.band(count, self.ranked, LEVEL / len(adjusted)))
        rows = -(-len(shown) // _MAX_COLUMNS)
        columns = -(-len(shown) // rows)
        size = (max(1.9 * columns + 0.6, 6), 1.35 * rows + 0.8)
        figure, axes = plt.subplots(rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained")
        for ax, (name, p_value) in zip(axes.flat, shown.items(), strict=False):
            excess = uniformity.cumulative_counts(self.ranks[name].to_numpy(), self.ranked) / count - uniform
            ax.fill_between(uniform, low, high, color=style.PALE, linewidth=0)
            ax.plot(uniform, excess, color=style.MODEL if p_value > LEVEL else style.COLOURS[5], linewidth=1.2)
            ax.set_title(f"{name}{' (rejected)' * (p_value <= LEVEL)}", fontsize=8, parse_math=False)
            ax.set(xlim=(0, 1), xticks=(0, 0.5, 1))
            ax.tick_params(labelsize=7)
        for ax in axes.flat[len(shown) :]:
            ax.remove()
        worst = f"; the worst {len(shown)} of {len(adjusted)} quantities" * (len(shown) < len(adjusted))
        figure.suptitle(f"{self.title}: {count} replications{worst}", fontsize=10, parse_math=False)
        figure.supxlabel("Fractional rank of the true value", fontsize=8)
        figure.supylabel("ECDF less uniform", fontsize=8)
        return figure

    def __repr__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        counts = f"{len(self.ranks)} fits, of which {len(self.warnings)} warned"
        errors = [f"{len(self.errors)} more failed, as in: {error}" for error in list(self.errors.values())[:1]]
        return "\n".join([f"Calibration of {self.title} {verdict}: {counts}.", *errors, f"{self.summary().round(3)}"])
