"""From a model to its description. Priors come from a trace, and equations from a docstring or from the story."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from seqppl.arguments import require_known
from seqppl.data import Sequences
from seqppl.data.labels import listing
from seqppl.runtime.placement import on_host
from seqppl.zoo.description.equations import apart_from, as_lines, documented, mentions
from seqppl.zoo.description.expressions import numbers
from seqppl.zoo.description.graph import graph_of
from seqppl.zoo.description.layout import Description, Line
from seqppl.zoo.description.operations import unique
from seqppl.zoo.description.reading import Reading, Site
from seqppl.zoo.description.stories import loop_lines
from seqppl.zoo.formulas.effects import scores_site
from seqppl.zoo.priors.supports import SparseSimplex

if TYPE_CHECKING:
    from seqppl.zoo.base import Dims, Model

_MAX_TERMS = 8


def _axes(site: Site, dims: "Dims") -> str:
    names = dims.get(site.name, ())
    if len(names) != len(site.shape):
        return f"shape {' by '.join(map(str, site.shape))}" if site.shape else ""
    return " by ".join(f"{name} ({size:,})" for name, size in zip(names, site.shape, strict=True))


def _parameter_sections(
    reading: Reading, dims: "Dims", priors: Mapping[str, Any], held: Mapping[str, Any]
) -> dict[str, list[Line]]:
    sections: dict[str, list[Line]] = {"Priors": [], "Fixed": [], "Derived": []}
    for site in reading.sites:
        axes = _axes(site, dims)
        if site.name in held:
            values = np.broadcast_to(held[site.name], site.shape)
            sections["Fixed"].append(Line(site.name, "=", numbers(values, free=True), axes))
        if site.kind == "latent":
            remarks = [axes, "your prior" * (site.name in priors), "given the fixed entries" * (site.name in held)]
            sections["Priors"].append(Line(site.name, "~", reading.text(site.right), "; ".join(filter(None, remarks))))
        elif site.kind == "deterministic" and site.name not in held:
            sections["Derived"].append(Line(site.name, "=", reading.text(site.right), axes))
    return sections


def _with_arguments(reading: Reading, site: Site, lines: list[Line], *, every: bool) -> list[Line]:
    """The lines, then what the program passed for each argument of the distribution that they mention.

    With `every`, the arguments that depend on parameters are shown too.
    """
    own = {other.name for other in reading.sites}
    bound = [Line(name, "=", reading.text(words)) for name, words in site.arguments.items() if every or name not in own]
    for call in (line for line in bound if "(" in line.left):
        lines = [line._replace(right=line.right.replace(call.left, call.right)) for line in lines]
    return lines + [
        line
        for line in bound
        if line.left != line.right and "(" not in line.left
        if mentions(lines, line.left) or (every and any(mentions([line._replace(left="")], name) for name in own))
    ]


def _program_equations(reading: Reading) -> tuple[list[Line], list[str]]:
    """The equations of a program that has no docstring to give them, and the names of what it observes."""
    lines = [line for loop in reading.loops for line in loop_lines(reading, loop)]
    observed = [site.name for loop in reading.loops for site in loop.sites if site.kind == "observed"]
    for site in reading.sites:
        if site.kind == "observed" and site.family is not None:
            own = as_lines(documented(site.family)) or [Line("y[t]", "~", f"{site.family.__name__}(y[:t])")]
            own[0] = own[0]._replace(note=f"from {site.family.__name__}")
            # A StateSpace's laws are written in terms of x, and take their covariates as an argument.
            own = own if "transition(x[t-1])" in site.arguments else apart_from(own, reading.writer.series)
            lines += _with_arguments(reading, site, own, every=True)
            observed.append("y")
        elif site.kind == "observed":
            stepped = site.value is not None and reading.writer.in_data(reading.operations[site.value].bare)
            lines.append(Line(site.name + "[t]" * bool(stepped), "~", reading.text(site.right), "observed"))
            observed.append(site.name)
    return lines, observed


def _link(reading: Reading, name: str) -> str:
    """The link function of a parameter's formula, which its support decides."""
    sites = {site.name: site for site in reading.sites}
    if name not in sites:
        return ""
    site = sites[name]
    if site.value is not None:
        sources = [sites[source].support for source in reading.operations[site.value].symbols]
        return "" if sources and all(support is constraints.real for support in sources) else "link"
    if site.support is constraints.real:
        return ""
    if isinstance(site.support, SparseSimplex) or site.support is constraints.unit_interval:
        return "logit"
    return "log" if site.support is constraints.positive else "link"


def _formula_lines(model: "Model", reading: Reading) -> list[Line]:
    lines, sites = [], {site.name for site in reading.sites}
    for name, design in model.designs.items():
        link = _link(reading, name)
        wrap = (lambda text, link=link: f"{link}({text})") if link else str
        terms = [wrap(name)] * (name in sites)
        variables = unique(variable for factor in design.formula.factors.values() for variable in factor.variables)
        notes = []
        for kind, own in (("terms", design.terms), ("shared_terms", design.shared_terms)):
            if own:
                read = ", ".join(f"{variable}[t]" for variable in variables if any(variable in term for term in own))
                terms.append(f"{name}_{kind.removesuffix('terms')}effect @ {kind}({read})")
                notes.append(f"{kind}: {listing(own, _MAX_TERMS)}")
        terms += [f"offset({offset.name})" for offset in design.formula.offsets]
        terms += [f"{name}_by_{group}[{group}]" for group in design.groups]
        lines.append(Line(wrap(f"{name}[t]"), "=", " + ".join(terms), "; ".join(notes)))
    return lines


def _as_random_intercepts(model: "Model", sections: dict[str, list[Line]]) -> None:
    """Show the intercepts' own law, in place of the scores from which the sampler builds them."""
    for name, design in model.designs.items():
        for group in design.groups:
            shown, scores = f"{name}_by_{group}", scores_site(name, group)
            law = f"Normal(0, {name}_{group}_sd)"
            sections["Priors"] = [
                Line(shown, "~", law, line.note) if line.left == scores else line for line in sections["Priors"]
            ]
            sections["Derived"] = [line for line in sections["Derived"] if line.left != shown]


def _read(model: "Model", data: Sequences) -> Reading:
    values, inputs = model.values(data), model.inputs(data)
    series = {name: own for name, own in inputs.items() if name in model.covariates} | {"y": values}
    if data.table.shape[1] > 1:
        series |= dict(zip(data.columns, data.table.T, strict=True))
    with on_host():
        y = jnp.asarray(values)
        arrays = {name: jnp.asarray(own) if name in model.covariates else own for name, own in inputs.items()}
    dims, coords = model.dims(), model.coords(data)

    def labels(name: str, shape: tuple[int, ...]) -> list[Any]:
        return [list(coords.get(dim, range(size))) for dim, size in zip(dims.get(name, ()), shape, strict=False)]

    try:
        return Reading(lambda: model(y, **arrays), series, labels)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        # The function treats its data with NumPy or Python.
        return Reading(lambda: model(values, **inputs), series, labels)


def _assembled(
    title: str,
    sections: dict[str, list[Line]],
    reading: Reading,
    observed: Sequence[str],
    notes: Sequence[str] = (),
    order: int | None = None,
) -> Description:
    lines, formulas = sections["Equations"], sections.get("Formulas", [])
    parameters = [site.name for site in reading.sites if site.kind != "observed"]
    names = [line.left.removesuffix(")").split("(")[-1].removesuffix("[t]") for line in formulas]
    # A formula that no equation mentions is a regression for the data.
    apart = [name for name in names if not mentions(lines, name)]
    added = [Line("y[t]", "~", f"{name}[t]") for name in apart]
    added += [line._replace(left=f"{name}[t]") for name, line in zip(names, formulas, strict=True)]
    graph = graph_of([*lines, *added], observed, parameters, order)
    shown = [line for own in sections.values() for line in own]
    legend = {f"{name}[t] is a further term in the equation for y[t].": name not in parameters for name in apart} | {
        "Terms other than indicators are centred on their means.": any(line.note for line in formulas),
        "A name that starts with _ serves only to build other parameters.": any(line.left[:1] == "_" for line in shown),
        "f(...) is a function that is too long to show.": any(re.search(r"(?<!\w)f\(", line.right) for line in shown),
    }
    notes = [*(note for note, applies in legend.items() if applies), *_glossary(reading, shown), *notes]
    return Description(title, {heading: own for heading, own in sections.items() if own}, notes, graph)


def _glossary(reading: Reading, shown: list[Line]) -> list[str]:
    """What each prior is that seqppl defines, since no textbook has it under that name."""
    families = dict.fromkeys(site.family for site in reading.sites if site.kind == "latent")
    return [
        f"{family.__name__}: {' '.join((family.__doc__ or '').split())}"
        for family in families
        if family is not None and family.__module__.startswith("seqppl.") and mentions(shown, family.__name__)
    ]


def describe_model(model: "Model", data: Sequences) -> Description:
    """For a model whose priors are frozen, and the data as it reads it."""
    reading = _read(model, data)
    require_known("fixed", model.held, [site.name for site in reading.sites])
    if lines := apart_from(as_lines(model.equations() or documented(type(model))), model.covariates):
        plain = copy.copy(model)
        plain.formulas = {}
        # With formulas an argument is a long expression, which their own lines say better.
        simple = _read(plain, data) if model.formulas else reading
        for site in simple.sites:
            lines = _with_arguments(simple, site, lines, every=False)
        observed = ["y"]
    else:
        lines, observed = _program_equations(reading)
    sections = {"Equations": lines, "Formulas": _formula_lines(model, reading)}
    sections |= _parameter_sections(reading, model.dims(), model.priors, model.held)
    _as_random_intercepts(model, sections)
    order = model.settings().get("order")
    return _assembled(repr(model), sections, reading, observed, order=order if isinstance(order, int) else None)


def describe_program(
    model: Any,
    run: Callable[[], Any],
    dims: "Dims",
    observed: Sequence[str],
    notes: Sequence[str] = (),
    equations: Sequence[str] = (),
) -> Description:
    """For a model that is no `Model`, such as a tagger. `run()` is its NumPyro program."""
    reading = Reading(run, {})
    sections = {"Equations": as_lines(equations or documented(type(model)))}
    sections |= _parameter_sections(reading, dims, getattr(model, "priors", {}), {})
    return _assembled(repr(model), sections, reading, observed, notes)
