"""A model together with its data, as one argument of a compiled function."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.primitives import Messenger

from seqppl.data import Sequences
from seqppl.density.padding import only_ends_missing
from seqppl.distributions import SequenceDistribution
from seqppl.runtime.compiling import as_key
from seqppl.runtime.fingerprint import code_within, digest, is_library_code
from seqppl.runtime.isolation import tracing
from seqppl.runtime.placement import Placement, by_work, on_host
from seqppl.zoo import Model
from seqppl.zoo.custom import Custom

Site = dict[str, Any]
Trace = dict[str, Site]


class _Constants:
    """Arguments that are compiled into a program, for a model that treats them with NumPy or Python."""

    def __init__(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> None:
        self.arguments = (y, inputs)
        arrays = {"": y} | inputs
        self._key = tuple((name, a.shape, a.dtype, hashlib.sha256(a.tobytes()).digest()) for name, a in arrays.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constants) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class _Layout(Messenger):
    """Tells a model written for one sequence where each of several begins, and whether any value is missing."""

    def __init__(self, program: "Program", y: Any) -> None:
        super().__init__()
        self.program, self.y, self.starts = program, y, program.starts
        self.noisy_sites = 0

    def process_message(self, msg: Site) -> None:
        law = msg.get("fn")
        if msg["type"] != "sample" or not msg["is_observed"] or not isinstance(law, SequenceDistribution):
            return
        if self.starts is not None and law.length != len(self.starts):
            raise ValueError(
                f"Several sequences reach a model end to end, as one array of {len(self.starts)} steps, but the site "
                f"{msg['name']!r} has length {law.length}. Write the model for one sequence, with length=len(y)."
            )
        starts = self.starts if law.starts is None else law.starts
        is_data = msg["value"] is self.y
        # The data's sequences are not those of a site that brings its own starts.
        unbroken = self.program.unbroken and is_data and law.starts is None
        law = law.laid_out(law.length, starts, complete=self.program.complete and is_data, unbroken=unbroken)
        if law.stochastic:
            self.noisy_sites += 1
            key = jax.random.fold_in(as_key(self.program.noise), self.noisy_sites)
            law = law.keyed(key, self.program.particles, summed=self.program.summed)
        msg["fn"] = law


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program:
    model: Model
    y: Any
    inputs: dict[str, Any]
    starts: Any
    complete: bool = field(metadata={"static": True})
    # Whether values are missing only at the ends of sequences, as padding is.
    unbroken: bool = field(default=False, metadata={"static": True})
    constants: _Constants | None = field(default=None, metadata={"static": True})
    # For a particle filter: its raw key, and a number of particles in place of the model's own.
    noise: Any = field(default_factory=lambda: np.zeros(2, np.uint32))
    particles: int | None = field(default=None, metadata={"static": True})
    # Whether a few integer states are summed over in place of the filter.
    summed: bool = field(default=False, metadata={"static": True})
    # What a model with code of the user's computes, since that may depend on variables outside it.
    fingerprint: str = field(default="", metadata={"static": True})
    placement: Placement | None = None

    @classmethod
    def of(cls, model: Model, data: Sequences) -> "Program":
        starts = data.starts if len(data.lengths) > 1 else None
        y = np.array(model.values(data))
        return cls(model, y, model.inputs(data), starts, data.complete, only_ends_missing(data))

    def with_constant_data(self) -> "Program":
        return replace(self, constants=_Constants(self.y, self.inputs))

    def on(self, data: Sequences) -> "Program":
        """The same model, with its priors and encodings unchanged, on other data."""
        program = replace(Program.of(self.model, data), particles=self.particles, placement=self.placement)
        return (program if self.constants is None else program.with_constant_data()).identified().placed()

    def identified(self) -> "Program":
        """The program, such that a compiled function is reused for it only if it computes the same."""
        if is_library_code(self.model):
            return self
        try:
            return replace(self, fingerprint=_fingerprint(replace(self, fingerprint="", placement=None)))
        except (TypeError, ValueError, LookupError):
            # It matches no other, and fails again where it is used, which says more.
            return replace(self, fingerprint=uuid.uuid4().hex)

    def placed(self) -> "Program":
        """The program on the device that suits its work, unless the user has named one."""
        if self.placement is not None and self.placement.by_user:
            return self
        return replace(self, placement=by_work(len(self.y), lambda: _hidden_markov_states(self)))

    def trace(self, choose: Callable[[Site], Any], key: Any = None) -> Trace:
        """Run the model, with `choose(site)` as the value of each latent site; if that is None, a random one."""
        y, inputs = (self.y, self.inputs) if self.constants is None else self.constants.arguments
        with (
            tracing(),
            handlers.trace() as trace,
            handlers.seed(rng_seed=key) if key is not None else contextlib.nullcontext(),
            handlers.substitute(substitute_fn=lambda site: choose(site) if is_latent(site) else None),
            _Layout(self, y),
        ):
            self.model(y, **inputs)
        return trace

    def replay(self, values: dict[str, Any]) -> Trace:
        return self.trace(lambda site: values[site["name"]])


def value_at(site: Site, z: Any) -> Any:
    """A latent site's value, with each of its unconstrained entries at the one number z."""
    transform = biject_to(site["fn"].support)
    return transform(jnp.full(transform.inverse_shape(site["fn"].shape(site["kwargs"].get("sample_shape", ()))), z))


def _fingerprint(program: Program) -> str:
    """A digest of all that the model computes, the constants that it reads from outside itself included."""
    outside_the_trace = []

    def densities(program: Program, z: Any) -> Any:
        trace = program.trace(partial(value_at, z=z))
        sampled = [site for site in trace.values() if site["type"] == "sample"]
        # Queries call methods of these distributions that the density does not.
        outside_the_trace.extend([list(trace), code_within([site["fn"] for site in sampled if is_observed(site)])])
        return named_values(trace), [(site["fn"].log_prob(site["value"]), site["scale"]) for site in sampled]

    with on_host(), tracing():
        computation, calls_python = digest(densities, program, 0.0)
    owner = id(getattr(program.model, "function", type(program.model))) if calls_python else None
    return hashlib.sha256(repr((computation, outside_the_trace, owner)).encode()).hexdigest()


def _hidden_markov_states(program: Program) -> int | None:
    """How many states the model has, if all that it observes is one hidden Markov chain."""
    laws: list[SequenceDistribution] = []

    def run(program: Program, z: Any) -> None:
        laws.extend(site["fn"] for site in sequence_sites(program.trace(partial(value_at, z=z))))

    with on_host(), contextlib.suppress(TypeError, ValueError, LookupError):
        jax.eval_shape(run, program, 0.0)
    return laws[0].states if len(laws) == 1 and laws[0].provides("emission") else None


def is_user_function(model: Model) -> bool:
    """Whether the model is a plain NumPyro function, of which nothing may be assumed."""
    return isinstance(model, Custom)


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"]


def is_sequence_site(site: Site) -> bool:
    return is_observed(site) and isinstance(site["fn"], SequenceDistribution)


def sequence_sites(trace: Trace) -> list[Site]:
    return [site for site in trace.values() if is_sequence_site(site)]


def log_density(trace: Trace, counted: Callable[[Site], bool]) -> Any:
    terms = (
        (site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])).sum()
        for site in trace.values()
        if counted(site)
    )
    return sum(terms, jnp.zeros(()))


def named_values(trace: Trace) -> dict[str, Any]:
    """The parameters: latent sites, and what is derived from them."""
    return {
        name: jnp.asarray(site["value"])
        for name, site in trace.items()
        if is_latent(site) or site["type"] == "deterministic"
    }
