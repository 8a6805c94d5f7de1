"""Simulation-based calibration of the zoo: python validation/calibration.py [NAME ...]

Ranks are kept in build/calibration, and a run resumes from them. Delete a file there to run its study afresh.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers

from seqppl import zoo
from seqppl.testing import Calibration, calibrate

ROOT = Path(__file__).parent.parent
SHORTER = {"warmup": 300, "draws": 500}
KINDS_OF_WARNING = {"r-hat": "r-hat", "few draws": "few effective", "divergence": "diverged", "rival modes": "rival"}


@dataclass(eq=False, repr=False)
class CountedTwice(zoo.AR):
    """The planted error: a likelihood that counts each observation twice."""

    def generate(self, y: Any) -> Any:
        with _DoubleObserved():
            return super().generate(y)


class _DoubleObserved(handlers.Messenger):
    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["is_observed"]:
            msg["scale"] = 2.0


class Study(NamedTuple):
    model: Any
    data: Any  # only its shape and gaps matter, and the scale that it gives the default priors
    seed: int
    sizes: Any = None  # of the NUTS run, if not the default
    replications: int = 200


def noise(*shape: int, gaps: tuple[int, ...] = ()) -> np.ndarray:
    """Columns with mean 0 and sd 1. The first has the gaps."""
    values = np.random.default_rng(0).normal(size=shape)
    values.reshape(len(values), -1)[list(gaps), 0] = np.nan
    return (values - np.nanmean(values, 0)) / np.nanstd(values, 0)


STUDIES = {
    "markov": Study(zoo.Markov(), list("abc" * 20), 1, replications=2000),
    "ar": Study(zoo.AR(2), noise(40), 2, replications=2000),
    "hmm": Study(zoo.HMM(2), noise(60, gaps=(20, 21)), 3),
    "structural": Study(zoo.Structural("linear", seasonal=4), noise(40, gaps=(20, 21)), 4, SHORTER),
    # Under the default prior most systems explode, and their data is beyond the digits of a float.
    "lds": Study(
        zoo.LDS(2, priors={"transition": dist.Normal(0.5 * np.eye(2), 0.25)}), noise(30, 3, gaps=(10, 11)), 5, SHORTER
    ),
    "continuous": Study(
        zoo.ContinuousTimeHMM(2),
        pd.Series(noise(40, gaps=(20,)), np.random.default_rng(0).exponential(size=40).cumsum()),
        8,
        {"chains": 2, "warmup": 200, "draws": 600, "starts": 4},
        150,
    ),
    "semi-markov": Study(zoo.SemiMarkov(2), noise(32, gaps=(20,)), 11, {"chains": 1, "draws": 400, "starts": 4}),
    "arima": Study(zoo.ARIMA((1, 1, 1), (0, 1, 1, 4)), noise(48), 7, {"chains": 2, "warmup": 300, "draws": 400}),
    # Under the default priors a simulated rate wanders over dozens of orders of magnitude.
    "counts": Study(
        zoo.Structural(
            seasonal=2,
            emission="poisson",
            priors={"level_sd": dist.HalfNormal(0.15), "seasonal_sd": dist.HalfNormal(0.1)},
        ),
        np.where(np.arange(32) == 20, np.nan, np.resize([3, 5, 2, 6], 32)),
        12,
        {"chains": 1, "draws": 400, "starts": 2},
        100,
    ),
    "factor": Study(
        zoo.DynamicFactor(1), noise(32, 3, gaps=(0, 1, 20)), 13, {"chains": 1, "draws": 400, "starts": 2}, 100
    ),
    "planted": Study(CountedTwice(2), noise(40), 6),
}


def row(name: str, result: Calibration) -> str:
    summary = result.summary()
    warned = [" ".join(problems) for problems in result.warnings.values()]
    kinds = {kind: sum(words in text for text in warned) for kind, words in KINDS_OF_WARNING.items()}
    cells = (
        name,
        STUDIES[name].seed,
        f"{len(result.ranks)} of {len(result.ranks) + len(result.errors)}",
        len(summary),
        f"{summary['coverage_90%'].min():.2f} to {summary['coverage_90%'].max():.2f}",
        f"{summary['p_adjusted'].min():.2g}",
        "passed" if result.passed else "**rejected**",
        f"{len(warned)}: " + ", ".join(f"{kind} {count}" for kind, count in kinds.items() if count) if warned else 0,
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(STUDIES)}; all by default")
    parser.add_argument("--replications", type=int, help="in place of each study's own number")
    parser.add_argument(
        "--ranks", type=Path, default=ROOT / "build" / "calibration", help="the folder that keeps the ranks"
    )
    parser.add_argument("--images", type=Path, default=ROOT / "docs" / "images")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(STUDIES):
        parser.error(f"there is no study {name!r}; choose from {', '.join(STUDIES)}")
    arguments.images.mkdir(parents=True, exist_ok=True)

    print("| Study | Seed | Fitted | Quantities | 90% intervals cover | Least adjusted p | Verdict | Warned |")
    print("|---" * 8 + "|")
    surprises = 0
    for name in arguments.names or STUDIES:
        model, data, seed, sizes, replications = STUDIES[name]
        store, replications = arguments.ranks / f"{name}.jsonl", arguments.replications or replications
        result = calibrate(model, data, replications=replications, seed=seed, store=store, **(sizes or {}))
        result.plot().savefig(arguments.images / f"calibration-{name}.png", dpi=80)
        print(row(name, result), flush=True)
        surprises += result.passed == (name == "planted")
    return int(surprises > 0)


if __name__ == "__main__":
    raise SystemExit(main())
