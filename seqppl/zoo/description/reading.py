"""One symbolic run of a NumPyro program, in which the step of each `scan` is taken once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution
from numpyro.ops.pytree import PytreeTrace
from numpyro.primitives import Messenger

from seqppl.distributions import SequenceDistribution, StateSpace
from seqppl.distributions.base import constant
from seqppl.distributions.validation import base_support
from seqppl.runtime.isolation import tracing
from seqppl.runtime.placement import on_host
from seqppl.zoo.description.expressions import Writer
from seqppl.zoo.description.laws import Phrase, phrase
from seqppl.zoo.description.operations import Operation, marked, operations_of
from seqppl.zoo.priors.fixing import unwrapped


@dataclass
class Site:
    name: str
    kind: str  # "latent", "observed" or "deterministic"
    shape: tuple[int, ...]
    right: Phrase  # its law, or its value if it is deterministic
    value: int | None = None  # the number of its traced value, unless it is latent
    support: Any = None
    family: type | None = None  # the class of a prior, or of a sequence distribution
    arguments: dict[str, Phrase] = field(default_factory=dict)  # of a sequence distribution


@dataclass
class Loop:
    """A `scan`. Its step is given symbols, such as "loop 0 carry 1" and "loop 0 input 0", for its leaves."""

    step: Callable[..., Any]
    label: str
    paths: list[Any]  # of the leaves of the carry
    first: list[int]  # the numbers of the traced arrays: the carry before the first step,
    inputs: list[int]  # the whole inputs,
    following: list[int] = field(default_factory=list)  # and the carry that the step returns
    sites: list[Site] = field(default_factory=list)


class Reading(Messenger):
    """The sites and loops of a program, with the operations that gave their arrays."""

    def __init__(
        self,
        run: Callable[[], Any],
        series: Mapping[str, Any],
        labels: Callable[[str, tuple[int, ...]], Any] = lambda *_: (),
    ) -> None:
        """`series` are the data's arrays by name, and `labels(site, shape)` gives the labels along each axis."""
        super().__init__()
        self._labels = labels
        self.sites: list[Site] = []
        self.loops: list[Loop] = []
        self.writer = Writer(series)
        self._arrays: list[Any] = []
        self._open: Loop | None = None
        self._length = 0

        def traced() -> list[Any]:
            with self:
                run()
            return self._arrays

        with on_host(), tracing():
            self.operations: list[Operation] = operations_of(traced)
        self._arrays = []

    def text(self, words: Phrase) -> str:
        with on_host():
            return words.text(lambda number: self.writer(self.operations[number]).text)

    def _keep(self, array: Any) -> int:
        self._arrays.append(array if isinstance(array, jax.Array) else np.asarray(array))
        return len(self._arrays) - 1

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "control_flow" and len(msg["args"]) == 5:
            msg["value"] = self._scan(*msg["args"][:4])
        elif msg["type"] == "prng_key":
            msg["value"] = jax.random.key(0)
        elif msg["type"] in ("sample", "deterministic"):
            site = self._site(msg)
            (self.sites if self._open is None else self._open.sites).append(site)
            if self._open is not None or site.kind != "observed":
                msg["value"] = jax.tree.map(lambda value: marked(value, site.name), msg["value"])

    def _site(self, msg: dict[str, Any]) -> Site:
        name = msg["name"]
        if msg["type"] == "deterministic":
            value = self._keep(jnp.asarray(msg["value"]))
            return Site(name, "deterministic", jnp.shape(msg["value"]), Phrase("{}", [value]), value)
        law = msg["fn"]
        shape, observed = law.shape(msg["kwargs"].get("sample_shape", ())), msg["value"] is not None
        if not observed:
            msg["value"] = jnp.zeros(shape, int if law.support.is_discrete else float)
            words = phrase(law, self._keep, self._labels(name, shape))
            return Site(name, "latent", shape, words, None, base_support(law.support), type(unwrapped(law)))
        value = self._keep(msg["value"])
        if isinstance(law, SequenceDistribution):
            arguments = {key: phrase(own, self._keep) for key, own in _arguments(law).items()}
            return Site(name, "observed", shape, Phrase(type(law).__name__), value, None, type(law), arguments)
        # `condition` gives a step the whole series.
        whole = jnp.shape(msg["value"])
        if self._open is not None and len(whole) > len(shape) and whole[0] == self._length:
            msg["value"] = jnp.asarray(msg["value"])[0]
        if law.support.is_discrete:
            # Gaps make floats of the codes, and a story may index by what the site returns.
            msg["value"] = jnp.asarray(msg["value"]).astype(int)
        return Site(name, "observed", shape, phrase(law, self._keep), value)

    def _scan(self, step: Callable[..., Any], first: Any, inputs: Any, length: int | None) -> Any:
        paths = [path for path, _ in jax.tree.flatten_with_path(first)[0]]
        opening, series = ([self._keep(leaf) for leaf in jax.tree.leaves(tree)] for tree in (first, inputs))
        loop = Loop(step, f"loop {len(self.loops)}", paths, opening, series)
        self.loops.append(loop)
        length = length or len(jax.tree.leaves(inputs)[0])

        def symbols(tree: Any, kind: str, part: Callable[[Any], Any]) -> Any:
            leaves, structure = jax.tree.flatten(tree)
            named = (marked(part(jnp.asarray(leaf)), f"{loop.label} {kind} {k}") for k, leaf in enumerate(leaves))
            return jax.tree.unflatten(structure, named)

        outer, self._open, self._length = (self._open, self._length), loop, length
        carry, outputs = step(
            symbols(first, "carry", lambda leaf: leaf), symbols(inputs, "input", lambda leaf: leaf[0])
        )
        self._open, self._length = outer
        loop.following = [self._keep(leaf) for leaf in jax.tree.leaves(carry)]
        stacked = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (length, *jnp.shape(leaf))), outputs)
        return (length, None, carry), (PytreeTrace({}), stacked)


def _arguments(law: SequenceDistribution) -> dict[str, Any]:
    """Its arrays and its distributions, by name."""
    own = {name: constant(value) for name, value in vars(law).items() if not name.startswith("_")}
    found = {name: value for name, value in own.items() if name in law.axes or isinstance(value, Distribution)}
    return found | (_state_space_laws(law) if isinstance(law, StateSpace) else {})


def _state_space_laws(law: StateSpace) -> dict[str, Distribution]:
    """What its functions return at a symbolic state, under the words that stand for them in its equations."""
    laws, covariates = law._laws, constant(law.covariates)
    now = jax.tree.map_with_path(lambda path, own: marked(own[0], f"{leaf_name(path, 'covariates')}[t]"), covariates)
    state = jnp.zeros(laws.state.shape, laws.state.dtype)
    return {"initial": laws._law("initial", now)} | {
        f"{name}({symbol})": laws._law(name, now, marked(state, symbol))
        for name, symbol in (("transition", "x[t-1]"), ("emission", "x[t]"))
    }


def leaf_name(path: Any, tree: str) -> str:
    """The key or the field that holds a leaf, or else the name of its tree and its place there."""
    key = next((getattr(path[-1], kind) for kind in ("key", "name", "idx") if path and hasattr(path[-1], kind)), "")
    return key if isinstance(key, str) and key else f"{tree}{key}"
