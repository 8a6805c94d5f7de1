"""One whole job, as a user does it with every default: python benchmarks/workloads.py NAME

A job is a fit and its summary, the smoothed states, a forecast and the overview plot. The last line printed is JSON.
Only public names of release 0.2.0 are used, so that `jobs.py` can time that too.
"""

import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from fresh import reference_file

import seqppl
from seqppl import zoo

rng = np.random.default_rng(0)


class Job(NamedTuple):
    model: Any
    data: Any
    options: Any = None


def public(name: str) -> pd.DataFrame:
    return pd.read_csv(reference_file(f"{name}.csv"))


def regimes(length: int, states: int) -> np.ndarray:
    """A chain that leaves its state once in twenty steps, for any other."""
    moves = rng.random(length) > 0.95
    return (moves * rng.integers(1, states, length)).cumsum() % states


def with_gaps(values: Any, count: int) -> np.ndarray:
    values = np.array(values, float)
    values[rng.choice(np.arange(10, len(values) - 10), count, replace=False)] = np.nan
    return values


def letters() -> Job:
    opening = reference_file("austen.txt").read_text().lower()[:20_000]
    return Job(zoo.Markov(1), [character if character.isalpha() else " " for character in opening])


def subjects() -> Job:
    health, well = rng.normal(size=100), [np.zeros(100, bool)]
    for _ in range(5):
        well.append(rng.logistic(health + np.where(well[-1], 1, -1)) > 0)
    table = pd.DataFrame({"id": np.arange(100).repeat(6), "y": np.where(np.transpose(well), "well", "ill").ravel()})
    return Job(zoo.Markov(formulas={"transition": "~ (1 | id)"}), table, {"id": "id"})


def channels() -> Job:
    rates = rng.gamma(2, 2, (4, 50))
    return Job(zoo.HMM(4, "poisson"), rng.poisson(rates[regimes(2000, 4)]))


def factors() -> Job:
    path = [np.zeros(2)]
    for _ in range(499):
        path.append(np.array([0.9, 0.5]) * path[-1] + rng.normal(size=2))
    return Job(zoo.LDS(2), rng.normal(path @ rng.normal(size=(2, 30))))


def weeks() -> Job:
    level, season = rng.normal(0, 0.3, 260).cumsum(), np.tile(rng.normal(0, 2, 52), 5)
    return Job(zoo.Structural(seasonal=52), level + season + rng.normal(size=260))


def story() -> Job:
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.contrib.control_flow import scan

    def drifting(y: Any) -> None:
        drift = numpyro.sample("drift", dist.Normal(0, 1))
        level_sd = numpyro.sample("level_sd", dist.HalfNormal(2))
        noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(2))

        def step(level: Any, value: Any) -> Any:
            level = numpyro.sample("level", dist.Normal(level + drift, level_sd))
            numpyro.sample("y", dist.Normal(level, noise_sd), obs=value)
            return level, None

        scan(step, jnp.zeros(()), y)

    return Job(drifting, with_gaps(rng.normal(rng.normal(0.1, 0.5, 400).cumsum()), 20))


def tracks() -> Job:
    travelling = regimes(1200, 2)
    steps, turns = rng.gamma(2, np.where(travelling, 3, 0.4)), rng.vonmises(0, np.where(travelling, 4, 0.5))
    table = pd.DataFrame({"id": np.arange(8).repeat(150), "step": steps, "turn": turns})
    return Job(zoo.HMM(2, {"step": "gamma", "turn": "von_mises"}), table, {"id": "id"})


def command() -> dict[str, Any]:
    from seqppl.cli import main

    days = pd.date_range("2020-01-01", periods=730, name="day")
    sales = pd.Series(with_gaps(rng.normal(100 + 30 * regimes(730, 3), 8).round(1), 15), days, name="sales")
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "sales.csv"), Path(folder, "out")
        sales.to_csv(source)
        options = ["--states", "3", "--time", "day", "--forecast", "12", "--out", str(out), "--quiet"]
        main(["fit", "hmm", str(source), *options])
        least = pd.read_csv(out / "summary.csv")["ess_bulk"].min()
        return {"ess": round(float(least)), "problems": len(seqppl.load(out / "fit.nc").problems)}


JOBS: dict[str, Callable[[], Job]] = {
    "gnp": lambda: Job(zoo.HMM(2), seqppl.datasets.load("gnp")),
    "hamilton": lambda: Job(zoo.SwitchingAR(2, 4), seqppl.datasets.load("gnp")),
    "var": lambda: Job(zoo.VAR(4), np.log(public("west_germany").iloc[:, 1:])),
    "subjects": subjects,
    "airline": lambda: Job(zoo.Structural("linear", seasonal=12), np.log(public("airline")["passengers"])),
    "letters": letters,
    "channels": channels,
    "factors": factors,
    "weeks": weeks,
    "twenty_states": lambda: Job(zoo.HMM(20), rng.normal(4 * regimes(5000, 20))),
    "long": lambda: Job(zoo.HMM(4), rng.normal(3 * regimes(100_000, 4))),
    "story": story,
    "tracks": tracks,
    "gappy_sunspots": lambda: Job(zoo.AR(9), with_gaps(np.sqrt(seqppl.datasets.load("sunspots")), 12)),
    "gappy_regimes": lambda: Job(zoo.SwitchingAR(2, 1), with_gaps(public("fedfunds")["fedfunds"], 3)),
}


def run(job: Job) -> dict[str, Any]:
    seconds = {}

    def timed(stage: str, work: Callable[[], Any]) -> Any:
        began, result = time.perf_counter(), work()
        seconds[stage] = round(time.perf_counter() - began, 1)
        return result

    fit = timed("fit", lambda: seqppl.fit(job.model, job.data, progress=False, **job.options or {}))
    timed("states", fit.smooth)
    timed("forecast", lambda: fit.forecast(12))
    timed("plot", lambda: fit.plot().canvas.draw())
    return seconds | {"ess": round(float(fit.summary()["ess_bulk"].min())), "problems": len(fit.problems)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", seqppl.FitWarning)
    print(json.dumps(command() if sys.argv[1] == "command" else run(JOBS[sys.argv[1]]())))
