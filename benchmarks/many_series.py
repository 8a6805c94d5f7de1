"""`fit_each` beside a loop over `fit` in release 0.2.0: python benchmarks/many_series.py RELEASE_FOLDER

There are 200 series of 100 to 300 steps, each fitted with `HMM(2)` by NUTS. The loop's time is extrapolated from the
first 10. Both start in a fresh process with no cache.
"""

import os
import subprocess
import sys
import time
import warnings

import numpy as np

SERIES, LOOPED = 200, 10


def fit_all(side: str) -> None:
    import seqppl

    warnings.simplefilter("ignore", seqppl.FitWarning)
    rng, model = np.random.default_rng(0), seqppl.zoo.HMM(2)
    paths = ((rng.random(length) < 0.08).cumsum() % 2 for length in rng.integers(100, 301, SERIES))
    series = {number: rng.normal(3 * path) for number, path in enumerate(paths)}
    began = time.perf_counter()
    if side == "loop":
        fits = [seqppl.fit(model, series[number], progress=False) for number in range(LOOPED)]
    else:
        fits = list(seqppl.fit_each(model, series, progress=False).values())
    seconds = (time.perf_counter() - began) * SERIES / len(fits)
    print(seconds, min(fit.summary()["ess_bulk"].min() for fit in fits), sum(bool(fit.problems) for fit in fits))


def measure(side: str, **environment: str) -> float:
    environment = os.environ | environment | {"SEQPPL_CACHE": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.check_output([sys.executable, __file__, "--side", side], env=environment, text=True)
    seconds, ess, doubted = map(float, output.split())
    print(f"{side}: {seconds:.0f} s for {SERIES} series; least ESS {ess:.0f}; {doubted:.0f} fits with problems")
    return seconds


if __name__ == "__main__":
    if sys.argv[1] == "--side":
        fit_all(sys.argv[2])
    else:
        print(f"{measure('loop', PYTHONPATH=sys.argv[1]) / measure('each'):.1f} times faster; the target is 15")
