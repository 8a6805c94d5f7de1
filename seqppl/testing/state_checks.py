"""Checks that hold the answers about the hidden states against the density and against each other."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from seqppl.density.program import is_user_function
from seqppl.results import states
from seqppl.results.asking import one_step, stacked
from seqppl.testing.probe import FALSE_ALARM, Disagreement, NotApplicable, Probe

_PATHS = 1000
_PARTICLE_RUNS = 200
_STANDARD_ERRORS = 7


def _apart(first: Any, second: Any) -> np.ndarray:
    """Whether two tables of probabilities, or of means and variances, differ at each time by more than rounding."""
    if not isinstance(first, tuple):
        return (np.abs(first - second) > 1e-7).any(1)
    sds = np.sqrt(np.abs([first[1], second[1]]))
    tolerance = 1e-5 * sds.max(0) + 1e-7 * np.nanmax(np.abs(first[0]))
    return ((np.abs(first[0] - second[0]) > tolerance) | (np.abs(sds[0] - sds[1]) > tolerance)).any(1)


def scores(probe: Probe) -> str:
    probe.require_exact()
    probe.require_unlabelled()
    if probe.replay.law.provides("log_correction"):
        raise NotApplicable("its filter and its density are two different approximations")
    total = np.nansum(probe.answer(one_step))
    density = probe.density(probe.z, probe.obs.data.values)[0]
    if not np.isclose(total, density, rtol=1e-7, atol=1e-6):
        raise Disagreement(
            f"The log-density of the data is {density:.8g}, but the filter's one-step scores sum to {total:.8g}. "
            "A subclass that changes `log_prob` must change `one_step` and the state queries to match."
        )
    return "one-step scores sum to the density"


def timing(probe: Probe) -> str:
    """A model that builds its distribution from the data must use only the past at each step."""
    if not (is_user_function(probe.model) and probe.replay.law.varying):
        raise NotApplicable("nothing that varies over time is built by a function of yours")
    values = probe.data.values.copy()
    seen = np.flatnonzero(~np.isnan(probe.data.table).any(1))
    row = seen[len(seen) * 3 // 4]
    values[row] = values[seen[np.abs(probe.data.table[seen] - probe.data.table[row]).sum(1).argmax()]]
    try:
        other = probe.replay.observe(replace(probe.data, values=values))
    except ValueError:
        raise NotApplicable("the model transforms the data as a whole") from None
    step = (np.nan_to_num(other.data.table) != np.nan_to_num(probe.obs.data.table)).any(1).argmax()
    before, after = probe.answer(one_step), probe.answer(one_step, replace(other, data=probe.obs.data))
    changed = np.flatnonzero(~np.isclose(before, after, rtol=1e-9, atol=1e-9, equal_nan=True))
    if probe.replay.site.values_move or (len(changed) and changed[0] < step // 2):
        raise NotApplicable("the model uses the data as a whole, or observes something made from its parameters")
    if len(changed) and changed[0] <= step:
        raise Disagreement(
            f"The distribution at {probe.obs.data.label(changed[0])} is built from the observation at "
            f"{probe.data.label(row)}, which is not in its past. Entry t of a TimeVarying parameter governs step t, "
            "so lag the data by one more step."
        )
    return "no step is built from its own or a later observation"


def filtering(probe: Probe) -> str:
    probe.require_exact()
    probe.replay.law.require("filter", "smooth")
    data, filtered = probe.obs.data, probe.answer(states.filtered)
    ends = np.roll(data.starts, -1) & (not probe.replay.law.provides("log_correction"))
    if (apart := _apart(filtered, probe.answer(states.smoothed)) & ends).any():
        raise Disagreement(
            f"At {data.label(apart.argmax())}, the end of a sequence, `filter` and `smooth` have seen the same data "
            "but differ. Check that the filter gives the state after its update, not the prediction before it."
        )
    middle = data.lengths[0] // 2
    shuffled = np.concatenate([data.values[:middle], probe.rng.permutation(data.values[middle:])])
    if (apart := _apart(filtered, probe.answer(states.filtered, probe.obs.with_values(shuffled)))[:middle]).any():
        raise Disagreement(
            f"The filter's answer at {data.label(apart.argmax())} changes with later data. It should use only the "
            "observations up to each step."
        )
    return "uses only the past" + ", and ends where the smoother does" * bool(ends.any())


def _sample_paths(probe: Probe) -> np.ndarray:
    return stacked(states.sample_paths(probe.replay, probe.obs, _PATHS, probe.seed()), _PATHS)


def _unlikely_counts(counts: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """By time: whether any count of paths is too far from its probability."""
    law = stats.binom(_PATHS, probs.clip(0, 1))
    likely = np.minimum(law.cdf(counts), law.sf(counts - 1)) >= FALSE_ALARM / 4 / counts.size
    return ~likely.reshape(len(counts), -1).all(1)


def _unlikely_moments(paths: np.ndarray, means: np.ndarray, variances: np.ndarray, allowance: float) -> np.ndarray:
    """By time: whether the paths' first two moments are too far from those of some runs of a smoother."""
    centre = means.mean(0)
    second = variances + (means - centre) ** 2
    slack = allowance * np.sqrt(np.abs(second.mean(0))) + 1e-6 * np.nanmax(np.abs(paths))
    unlikely = np.isnan(centre) != np.isnan(paths).any(0)
    for drawn, claimed, tolerance in ((paths, means, slack), ((paths - centre) ** 2, second, 10 * slack**2)):
        error = np.sqrt(drawn.var(0) / len(drawn) + claimed.var(0) / len(claimed))
        unlikely |= np.abs(drawn.mean(0) - claimed.mean(0)) > _STANDARD_ERRORS * error + tolerance
    return unlikely.any(1)


def paths(probe: Probe) -> str:
    probe.replay.law.require("smooth", "sample_states")
    replay, obs = probe.replay, probe.obs
    drawn = _sample_paths(probe)
    if states.is_discrete(replay):
        probs = probe.answer(states.smoothed)
        counts = np.stack([(drawn == state).sum(0) for state in range(probs.shape[1])], -1)
        unlikely = _unlikely_counts(counts, probs)
    else:
        runs = None if probe.info.exact else _PARTICLE_RUNS
        means, variances = replay.collect(states.smoothed, obs, draws=runs, seed=probe.seed())
        unlikely = _unlikely_moments(drawn, means, variances, allowance=0 if probe.info.exact else 0.1)
    if unlikely.any():
        cause = (
            "Check the backward pass of each."
            if probe.info.exact
            else "Only the smoother uses the transition's `log_prob`: check that it matches its `sample`."
        )
        raise Disagreement(
            f"Paths from `sample_states` do not follow `smooth` at {unlikely.sum()} of {len(unlikely)} steps, first "
            f"at {obs.data.label(unlikely.argmax())}. {cause}"
        )
    return f"{_PATHS} sampled paths follow the smoother"


def moves(probe: Probe) -> str:
    """The path as a whole: its moves from step to step, and the best one."""
    replay, obs = probe.replay, probe.obs
    if not states.is_discrete(replay):
        raise NotApplicable("the states are not those of a finite chain")
    probs, pairs = probe.answer(states.path_posterior)
    if probs.shape[1:] != (replay.law.states,):
        raise NotApplicable("the chain remembers more than one step")
    drawn = _sample_paths(probe).astype(int)
    later, counts = np.flatnonzero(~obs.data.starts), np.zeros(pairs.shape)
    np.add.at(counts, (later, drawn[:, later - 1], drawn[:, later]), 1)
    if len(later) and (unlikely := _unlikely_counts(counts[later], pairs[later])).any():
        raise Disagreement(
            f"The moves of sampled paths into {obs.data.label(later[unlikely.argmax()])} are not as frequent as "
            "their posterior says. Each state must be drawn given its neighbour, not from its own marginal."
        )
    best = replay.state_labels(replay.law.states).get_indexer(states.best_path(replay, obs, None))
    each, first = np.vstack([best, drawn]), np.flatnonzero(obs.data.starts)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = pairs[later, each[:, later - 1], each[:, later]] / probs[later - 1, each[:, later - 1]]
        log_probs = np.log(probs[first, each[:, first]]).sum(1) + np.log(steps).sum(1)
    if not log_probs[0] >= log_probs[1:].max() - 1e-6:
        raise Disagreement(
            "A sampled path is more probable than the best path. Check that decoding maximises over whole paths, "
            "not over the state at each step."
        )
    return "sampled moves have their posterior frequencies, and no sampled path beats the best one"
