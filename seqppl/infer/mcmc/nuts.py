"""The chains of one mode: a warm-up that they share, and then their draws.

Warm-up goes in rounds. After each, one map is fitted to the draws of all chains, and the cheapest kind of transition
that suits it is chosen. Every kind leaves the posterior exactly unchanged, and nothing adapts once draws are kept.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seqppl.density.target import POSTERIOR, Target, evaluator
from seqppl.infer.mcmc.chain import JUMP, STATS, TREE, TREE_INTERVALS, TURN, Compiled, Leg, State
from seqppl.infer.mcmc.checkpoint import Checkpoint
from seqppl.infer.mcmc.trajectory import QUARTER
from seqppl.infer.mcmc.transport import Sample, Transport, Warp, refitted
from seqppl.infer.optimise.modes import Metric
from seqppl.runtime.threads import Tick, side_by_side

MAX_WARMUP = 1000
# The shortest round: transitions of each chain, and of all together.
_ROUND, _POOLED_ROUND = 25, 100
# Warm-up has converged when a new map rescales no direction by more than this, and the chains' halves agree on the
# log density: the variance of their means is below this share of that within them.
_SETTLED_SCALE = 1.4
_SETTLED_VARIANCE = 0.5
# Turns need each coordinate to be so well correlated with its own gradient. For a Gaussian that is 1. Less will do
# where a tree takes many gradients, since more is then saved.
_NEAR_GAUSSIAN, _NEAR_ENOUGH, _DEAR_TREE = 0.95, 0.88, 10
# Jumps are tried if the log importance weights have a smaller sd than this, and kept if so many are accepted.
_EVEN_WEIGHTS = 0.5
_JUMP_ACCEPTANCE = 0.78


class _Round(NamedTuple):
    sample: Sample  # [chain, draw]
    stats: dict[str, np.ndarray]
    own: np.ndarray  # which transitions were of the round's kind

    def mean(self, name: str) -> float:
        return float(self.stats[name][:, self.own].mean())


def _joined(rounds: list[_Round]) -> Sample:
    return Sample(*(np.concatenate(parts, 1) for parts in zip(*(one.sample for one in rounds), strict=True)))


def _stationary(log_density: np.ndarray) -> bool:
    halves = log_density[:, log_density.shape[1] % 2 :].reshape(2 * len(log_density), -1)
    return bool(halves.mean(1).var(ddof=1) < _SETTLED_VARIANCE * halves.var(1).mean())


def _closeness(transport: Transport, sample: Sample) -> tuple[float, float]:
    """To a standard normal: the least correlation of a coordinate with its gradient, and the log weights' sd."""
    u, potential, gradient = transport.to_sampler(Sample(*(part.reshape(-1, *part.shape[2:]) for part in sample)))
    with np.errstate(all="ignore"):
        correlation = ((u - u.mean(0)) * gradient).mean(0) / (u.std(0) * gradient.std(0))
    return float(np.nan_to_num(correlation).min()), float((potential - (u**2).sum(1) / 2).std())


def _first_points(target: Target, metric: Metric, count: int, rng: np.random.Generator) -> Sample:
    """Draws from the approximation, each pulled towards its centre if the posterior disagrees."""
    at, rows = evaluator(target, POSTERIOR), []
    floor = at(metric.centre).value - 3 * target.size - 10
    for u in rng.normal(size=(count, target.size)):
        while not ((found := at(metric.position(u))).finite and found.value > floor):
            u /= 2
        rows.append((metric.position(u), found.value, found.gradient))
    return Sample(*map(np.array, zip(*rows, strict=True)))


class Chains:
    """Chains that start around one metric. `prefix` sets their names apart from others in the checkpoint."""

    def __init__(
        self,
        target: Target,
        metric: Metric,
        count: int,
        rng: np.random.Generator,
        checkpoint: Checkpoint | None = None,
        prefix: str = "",
    ) -> None:
        self._target, self._checkpoint, self._prefix = target, checkpoint, prefix
        self._program = Compiled(target, count, metric)
        self._transport = Transport(metric, Warp.none(target.size))
        self._ends, self._seeds = _first_points(target, metric, count, rng), rng.integers(2**62, size=count)
        self._log_steps = np.log([0.8 * target.size**-0.25, QUARTER / 4])
        self._shortest = max(_ROUND, -(-_POOLED_ROUND // count))
        self._kind, self._name, self._rounds = TREE, "", 0
        self._sampling: dict[str, Leg] = {}
        self._latest: _Round | None = None
        self._block = Leg.block
        self.warmup = 0  # transitions of each chain

    @property
    def share_by_nuts(self) -> float:
        """Of the transitions after warm-up. The rest are turns or jumps."""
        return 1 / TREE_INTERVALS[self._kind]

    def _legs(self, name: str, kind: int) -> dict[str, Leg]:
        """A leg for each chain, from where it stands, or else as the checkpoint has it."""
        legs, self._rounds = {}, self._rounds + 1
        for number, point in enumerate(zip(*self._transport.to_sampler(self._ends), strict=True)):
            key, seed = f"{self._prefix}{name}-chain{number}", int(self._seeds[number]) + self._rounds
            if self._checkpoint and (record := self._checkpoint.get(key)):
                legs[key] = Leg.resumed(record, self._target, self._checkpoint)
            else:
                state = State(point[0], np.asarray(point[1]), point[2], self._log_steps)
                legs[key] = Leg(self._transport, state, seed, kind, block=self._block)
        return legs

    def _run(self, legs: dict[str, Leg], draws: int, thinning: int, target_accept: float | None, bar: Any) -> _Round:
        def keep(name: str, leg: Leg) -> None:
            if self._checkpoint:
                self._checkpoint.put(name, leg.record())

        def together(keys: list[str], tick: Tick) -> None:
            program.complete([legs[key].run(program, total, target_accept, partial(keep, key), tick) for key in keys])

        program, total, names = self._program, draws * thinning, list(legs)
        jobs = [partial(together, names[k : k + program.at_once]) for k in range(0, len(names), program.at_once)]
        try:
            side_by_side(jobs, bar)
        except BaseException:
            if self._checkpoint:
                self._checkpoint.flush()
            raise
        samples, tables = zip(*(leg.history(total, thinning) for leg in legs.values()), strict=True)
        sample = Sample(*map(np.stack, zip(*samples, strict=True)))
        self._ends = Sample(*(part[:, -1] for part in sample))
        stats = dict(zip(STATS, np.moveaxis(np.stack(tables), -1, 0), strict=True))
        leg = next(iter(legs.values()))
        # A jump is far quicker than a tree, so its pace says nothing of the next round's.
        self._block = self._block if leg.kind == JUMP else leg.block
        return _Round(sample, stats, leg.kinds(np.arange(thinning - 1, total, thinning)) == leg.kind)

    def _adapt(self, kind: int, length: int, target_accept: float, bar: Any) -> _Round:
        legs = self._legs(f"{self._name}-round{self._rounds}", kind)
        found = self._run(legs, length, 1, target_accept, bar)
        self._log_steps = np.median([leg.state.log_steps for leg in legs.values()], 0)
        self.warmup += length
        return found

    def _starts_are_even(self) -> bool:
        """A first sign, from a handful of points, that the approximation may need no adapting."""
        return _closeness(self._transport, Sample(*(part[None] for part in self._ends)))[1] < _EVEN_WEIGHTS

    def _lengths(self, warmup: int) -> Iterator[int]:
        """Of the rounds after which the map is fitted. Each is as long as all before it, and some is left over."""
        done, end = 0, warmup - min(2 * self._shortest, max(self._shortest, warmup // 10))
        while end - done >= _ROUND:
            length = max(done, self._shortest)
            length = length if done + 2 * length <= end else end - done
            done += length
            yield length

    def warm_up(self, name: str, warmup: int | None, target_accept: float, bar: Any, cheapest: int = TREE) -> None:
        """Adapt for so many transitions, or else until the map has settled. It goes on from any draws made before.

        `cheapest` is the last of TREE, TURN and JUMP that may be chosen.
        """
        self._name, self._sampling, self._kind = name, {}, TREE
        end, rounds = self.warmup + (MAX_WARMUP if warmup is None else warmup), []

        def jumps_suit() -> bool:
            # Traced here, and not by each chain's thread.
            _ = self._program.potentials
            trial = self._adapt(JUMP, self._shortest, target_accept, bar)
            return trial.mean("acceptance_rate") > _JUMP_ACCEPTANCE and not trial.stats["diverging"].any()

        if self._latest is not None and warmup != 0:
            rounds.append(self._latest)
            self._transport = refitted(self._transport, self._latest.sample)[0]
        elif warmup is None and cheapest == JUMP and self._starts_are_even() and jumps_suit():
            self._kind = JUMP
            return
        tree_cost, even = np.inf, False
        for length in self._lengths(end - self.warmup):
            rounds.append(latest := self._adapt(self._kind, length, target_accept, bar))
            sample = _joined(rounds[-2:])
            self._transport, change = refitted(self._transport, sample)
            correlation, unevenness = _closeness(self._transport, sample)
            tree_cost = latest.mean("n_steps") if self._kind == TREE else tree_cost
            needed = _NEAR_ENOUGH if tree_cost > _DEAR_TREE else _NEAR_GAUSSIAN
            regular = correlation > needed and cheapest >= TURN and not latest.stats["diverging"].any()
            self._kind = TURN if regular and latest.mean("n_steps") <= tree_cost else TREE
            even = regular and cheapest == JUMP and unevenness < _EVEN_WEIGHTS
            if warmup is None and len(rounds) > 1 and change < _SETTLED_SCALE and _stationary(sample.log_density):
                end = self.warmup + self._shortest * (1 + even)
                break
        if even and end - self.warmup >= self._shortest and jumps_suit():
            self._kind = JUMP
        if end > self.warmup and not (warmup is None and self._kind == JUMP):
            self._adapt(self._kind, end - self.warmup, target_accept, bar)

    def sample(self, draws: int, thinning: int, bar: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The points [chain, draw, coordinate], and ArviZ's sample statistics.

        Asked again, it keeps the transitions made since warm-up, and adds those that are lacking.
        """
        self._sampling = self._sampling or self._legs(self._name, self._kind)
        sample, stats, _ = found = self._run(self._sampling, draws, thinning, None, bar)
        # Jumps leave no gradients to learn from.
        self._latest = None if self._kind == JUMP else found
        if self._checkpoint:
            self._checkpoint.flush()
        counts = {name: stats[name].astype(int) for name in ("n_steps", "tree_depth")}
        return sample.points, stats | counts | {"diverging": stats["diverging"] > 0}
