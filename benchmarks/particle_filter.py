"""Time the likelihood of a stochastic volatility model, beside the `particles` package.

    python benchmarks/particle_filter.py --peer-python PATH

`particles` 0.4 needs NumPy 1, so it runs in a process of its own, under the Python at PATH. Both sides use
a bootstrap filter in float64, resample systematically when the effective sample size falls to half, and
keep no history. Compilation is left out on both sides, and printed for seqppl.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

LENGTH = 945
MEAN, PERSISTENCE, NOISE_SD = -0.87, 0.978, 0.158

Runs = dict[str, list[float]]


def simulated_returns() -> np.ndarray:
    rng = np.random.default_rng(0)
    level = [NOISE_SD / np.sqrt(1 - PERSISTENCE**2) * rng.normal()]
    for shock in rng.normal(0, NOISE_SD, LENGTH - 1):
        level.append(PERSISTENCE * level[-1] + shock)
    return rng.normal(0, np.exp((MEAN + np.array(level)) / 2))


def timed(estimate: Callable[[int], float], repeats: int) -> Runs:
    runs: Runs = {"estimates": [], "seconds": []}
    for seed in range(repeats):
        start = time.perf_counter()
        runs["estimates"].append(float(estimate(seed)))
        runs["seconds"].append(time.perf_counter() - start)
    return runs


def run_seqppl(y: np.ndarray, count: int, repeats: int) -> tuple[Runs, float]:
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist

    from seqppl.distributions.state_space import StateSpace

    def log_likelihood(seed: jax.Array, parameters: jax.Array, y: jax.Array) -> jax.Array:
        mean, persistence, noise_sd = parameters
        law = StateSpace(
            dist.Normal(mean, noise_sd / jnp.sqrt(1 - persistence**2)),
            lambda h: dist.Normal(mean + persistence * (h - mean), noise_sd),
            lambda h: dist.Normal(0, jnp.exp(h / 2)),
            length=len(y),
            particles=count,
        )
        return law.log_likelihood(jax.random.key(seed), y)

    with jax.enable_x64(True):
        # Parameters and data are arguments, as in PMMH, so that nothing is folded into constants.
        arguments = jnp.array([MEAN, PERSISTENCE, NOISE_SD]), jnp.array(y)
        start = time.perf_counter()
        compiled = jax.jit(log_likelihood).lower(0, *arguments).compile()
        compilation = time.perf_counter() - start
        return timed(lambda seed: compiled(seed, *arguments), repeats), compilation


def run_peer(y: np.ndarray, count: int, repeats: int) -> Runs:
    import particles
    from particles import state_space_models

    model = state_space_models.StochVol(mu=MEAN, rho=PERSISTENCE, sigma=NOISE_SD)
    bootstrap = state_space_models.Bootstrap(ssm=model, data=y)

    def estimate(seed: int, count: int = count) -> float:
        np.random.seed(seed)
        smc = particles.SMC(fk=bootstrap, N=count, resampling="systematic", ESSrmin=0.5, collect="off")
        smc.run()
        return smc.logLt

    estimate(0, 100)  # Numba compiles the resampler
    return timed(estimate, repeats)


def ask_peer(python: str, y: np.ndarray, count: int, repeats: int) -> Runs:
    request = json.dumps([y.tolist(), count, repeats])
    answer = subprocess.run([python, __file__, "--as-peer"], input=request, capture_output=True, text=True)
    if answer.returncode:
        sys.exit(f"{answer.stderr}\nThe peer failed. Pass --peer-python, a Python that has `particles` installed.")
    return json.loads(answer.stdout)


def require_agreement(ours: Runs, theirs: Runs, count: int) -> None:
    first, second = np.array(ours["estimates"]), np.array(theirs["estimates"])
    error = np.sqrt((first.var(ddof=1) + second.var(ddof=1)) / len(first))
    if not abs(first.mean() - second.mean()) < 5 * error:
        sys.exit(f"At {count} particles the estimates differ: {first.mean():.3f} and {second.mean():.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has `particles` installed")
    parser.add_argument("--particles", type=int, nargs="+", default=[100, 1000, 100_000])
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        y, count, repeats = json.load(sys.stdin)
        json.dump(run_peer(np.array(y), count, repeats), sys.stdout)
        return

    y = simulated_returns()
    print(f"Stochastic volatility, T = {LENGTH}: median time, and mean (sd) of the log-likelihood")
    print(f"{'N':>7}{'seqppl':>12}{'particles':>12}{'ratio':>7}{'seqppl':>18}{'particles':>18}{'compile':>9}")
    for count in options.particles:
        repeats = 30 if count <= 10_000 else 4
        ours, compilation = run_seqppl(y, count, repeats)
        theirs = ask_peer(options.peer_python, y, count, repeats)
        require_agreement(ours, theirs, count)
        fast, slow = (1000 * np.median(runs["seconds"]) for runs in (ours, theirs))
        answers = [f"{np.mean(r['estimates']):.2f} ({np.std(r['estimates'], ddof=1):.2f})" for r in (ours, theirs)]
        print(
            f"{count:>7}{fast:>9.1f} ms{slow:>9.1f} ms{slow / fast:>7.1f}{answers[0]:>18}{answers[1]:>18}"
            f"{compilation:>7.1f} s"
        )


if __name__ == "__main__":
    main()
