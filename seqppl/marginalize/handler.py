"""Running a model with each story's `scan` replaced by one observed site."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import validation_enabled
from numpyro.distributions import Distribution
from numpyro.distributions.distribution import Unit
from numpyro.ops.pytree import PytreeTrace
from numpyro.primitives import Messenger, apply_stack

from seqppl.marginalize.algorithms import Found
from seqppl.marginalize.graph import Run
from seqppl.marginalize.law import Story
from seqppl.marginalize.recording import Message, Recording, is_scan

Handed = Mapping[str | int, Sequence[Any]]


class Told(NamedTuple):
    """What stands in for a scan."""

    messages: Callable[[], list[Message]]
    results: list[Array]


def observed(name: str, law: Distribution, value: Any) -> Message:
    return {
        "type": "sample",
        "name": name,
        "fn": law,
        "args": (),
        "kwargs": {"rng_key": None, "sample_shape": ()},
        "value": value,
        "scale": None,
        "is_observed": True,
        "intermediates": [],
        "cond_indep_stack": [],
        "infer": {},
        "_control_flow_done": True,
        "_story": law,
    }


def factor(name: str, log_factor: Array) -> Message:
    return observed(name, Unit(log_factor), jnp.empty(0)) | {"infer": {"is_auxiliary": True}}


def deterministic(values: Mapping[str, Array]) -> list[Message]:
    common = {"type": "deterministic", "_control_flow_done": True}
    return [common | {"name": name, "value": value, "cond_indep_stack": []} for name, value in values.items()]


def site_name(found: Found) -> str:
    return "+".join(found.structure.names(observed=True))


def value_of(law: Story, values: Sequence[Array]) -> Array:
    """The distribution's value. Data that is observed just as it is stays the same array."""
    return values[0] if len(values) == 1 and not law.step.members else law.as_values(law.side_by_side(values, 1))


def run_of(recording: Recording, handed: Handed) -> Run:
    run = Run(recording.graph)
    for key in recording.handed.keys() & handed.keys():
        for var, value in zip(recording.handed[key], handed[key], strict=True):
            if jax.dtypes.issubdtype(recording.graph.types[var].dtype, jax.dtypes.prng_key):
                run.values[var] = value
            else:
                run[var] = value
    return run


class Retelling(Messenger):
    """Hides the sites that belong to a path, and lets `tell(found, handed)` stand in for each story's scan.

    `handed` is what the model has been given so far, by which the recording is evaluated.
    """

    def __init__(self, stories: Sequence[Found], tell: Callable[[Found, Handed], Told]) -> None:
        super().__init__()
        self.stories, self.tell = {found.reading.loop.number: found for found in stories}, tell
        self.opening = {site.name for found in stories for site in found.step.opening.sites}
        self.closing = {name for found in stories for name in found.reading.loop.closing}
        self.dropped = {name for found in stories for name in _on_the_path(found)}
        self.handed: dict[str | int, Sequence[Any]] = {}
        self.names: dict[int, str] = {}
        self.flows = self.keys = 0

    def run(self, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A site after the loop builds its law from outputs that have no values.
        with self, validation_enabled(False) if self.closing else nullcontext():
            result = model(*args, **kwargs)
        # It may also read parameters that come after the loop, so its story is told last.
        for found in (found for found in self.stories.values() if found.reading.loop.closing):
            for message in self.tell(found, self.handed).messages():
                apply_stack(message)
        return result

    def process_message(self, msg: Message) -> None:
        name = msg.get("name")
        if "_story" in msg:
            # The masks and scales around the scan are already in its distribution.
            msg.update(fn=msg.pop("_story"), scale=None)
        elif msg["type"] == "sample" and name in self.opening:
            law = msg["fn"]
            if msg["value"] is None:
                zeros = jnp.zeros(law.shape(msg["kwargs"]["sample_shape"]), int if law.support.is_discrete else float)
                msg["value"] = law.support.feasible_like(zeros).astype(zeros.dtype)
            msg["stop"] = True
        elif msg["type"] == "sample" and name in self.closing:
            msg.update(stop=True, value=0 if msg["value"] is None else msg["value"])
        elif msg["type"] == "deterministic" and name in self.dropped:
            msg["stop"] = True
        elif is_scan(msg) and self.flows in self.stories:
            loop = self.stories[self.flows].reading.loop
            tell, results = self.tell(self.stories[self.flows], self.handed)
            messages = [] if loop.closing else tell()
            carry, outputs = loop.structure.unflatten(results)
            msg["value"] = (loop.length, None, carry), (PytreeTrace({own["name"]: own for own in messages}), outputs)
            msg["stop"] = True
        elif name is not None:
            # A handler further out may rename the site.
            self.names[id(msg)] = name

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] == "control_flow" and "_probe" not in msg:
            (carry, rest), self.flows = msg["value"], self.flows + 1
            self.handed[self.flows - 1] = jax.tree.leaves((carry[2], rest[1]) if is_scan(msg) else carry)
        elif msg["type"] == "prng_key":
            self.keys += 1
            self.handed |= {} if msg["value"] is None else {-self.keys: [msg["value"]]}
        elif (name := self.names.pop(id(msg), None)) is not None:
            self.handed[name] = jax.tree.leaves(msg["value"])


def _on_the_path(found: Found) -> list[str]:
    """The deterministic sites outside the step that have no value once the path is gone."""
    reading = found.reading
    sources = [*reading.results_within(reading.latent), *(site.value for site in found.step.opening.latent)]
    reached = reading.graph.descendants(sources)
    return [name for name, var in reading.recording.derived.items() if var in reached]


def masked_choices(found: Found, masks: Sequence[Array]) -> Array | None:
    """A masked discrete site has density 1 at each of its values, and so NumPyro's sum over them counts them all."""
    step = found.step
    sites = [site for site in step.body.latent if site.mask in step.masks]
    terms = [
        (~mask[step.leads :]).sum() * math.log(len(site.choices))
        for site, mask in zip(sites, masks, strict=True)
        if site.choices
    ]
    return sum(terms[1:], terms[0]) if terms else None
