"""NumPyro distributions as text. Their arguments are traced, so the text is finished only after the trace."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import AffineTransform

from seqppl.zoo.formulas.effects import WithoutOffset
from seqppl.zoo.identification.basis import CovariancePrior, noise_prior
from seqppl.zoo.priors.fixing import PartlyFixed
from seqppl.zoo.priors.spreads import FadingNearZero
from seqppl.zoo.priors.supports import SparseDirichlet, ZeroElsewhere

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)
_COVARIANCES = ("covariance_matrix", "precision_matrix", "scale_tril")
# Another convention puts something else in their place, so they are shown by name.
_KEYWORDS = ("rate", "logits", "resolution", *_COVARIANCES)
_MAX_PLACES = 7


class Phrase(NamedTuple):
    """`pattern`, with each {} filled by a part: another phrase, plain text, or the number of a traced array."""

    pattern: str
    parts: Sequence[Any] = ()

    def text(self, write: Callable[[int], str]) -> str:
        return self.pattern.format(
            *(
                part.text(write) if isinstance(part, Phrase) else write(part) if isinstance(part, int) else part
                for part in self.parts
            )
        )


def _listed(pattern: str, parts: Sequence[Any]) -> Phrase:
    return Phrase(pattern.replace("...", ", ".join(["{}"] * len(parts))), parts)


def _arguments(law: Distribution) -> dict[str, Any]:
    """Those of the constructor that the law holds, and that define it. It may hold a covariance in several forms."""
    found = {}
    for name, parameter in list(inspect.signature(type(law).__init__).parameters.items())[1:]:
        required = parameter.default is parameter.empty
        value = getattr(law, name, None) if required else vars(law).get(name)
        repeated = name in _COVARIANCES and any(form in found for form in _COVARIANCES)
        if value is not None and (required or name in law.arg_constraints) and not repeated:
            found[name] = value
    return found


def _where(mask: np.ndarray, labels: Sequence[Sequence[Any]]) -> str:
    places = np.argwhere(mask)
    if len(places) > _MAX_PLACES:
        return f"at {len(places):,} entries"
    axes = labels if tuple(map(len, labels)) == mask.shape else list(map(range, mask.shape))
    named = (", ".join(str(own[int(k)]) for own, k in zip(axes, place, strict=True)) for place in places)
    return f"at {', '.join(f'[{place}]' for place in named)}"


def _holds_laws(value: Any) -> bool:
    return isinstance(value, Distribution) or (isinstance(value, list | tuple) and any(map(_holds_laws, value)))


def _is_exactly(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def _unmasked(law: Distribution, keep: Callable[[Any], int]) -> Phrase:
    if isinstance(law, SparseDirichlet):
        return Phrase("Dirichlet({})", [keep(law.concentration)])
    return phrase(law.base if isinstance(law, ZeroElsewhere) else law, keep)


def phrase(law: Any, keep: Callable[[Any], int], labels: Sequence[Sequence[Any]] = ()) -> Phrase:
    """A distribution, a list of them or an array.

    `keep(array)` gives the number under which an array is traced, and `labels` are those along each axis of the value.
    """

    def inner(part: Any) -> Phrase:
        return phrase(part, keep, labels)

    if isinstance(law, list | tuple) and _holds_laws(law):
        return _listed("[...]", [inner(part) for part in law])
    if not isinstance(law, Distribution):
        numeric = isinstance(law, int | float | list | tuple) or hasattr(law, "dtype")
        return Phrase("{}", [keep(law) if numeric else getattr(law, "__name__", type(law).__name__)])
    name, wrapped = type(law).__name__, vars(law).get("base_dist", vars(law).get("prior"))
    if isinstance(law, _WRAPPERS) or (name.startswith("_") and wrapped is not None):
        return inner(wrapped)
    if isinstance(law, PartlyFixed):
        return _unmasked(law.prior, keep)
    if isinstance(law, ZeroElsewhere | SparseDirichlet):
        base, mask = _unmasked(law, keep), law.support.mask
        return base if mask.all() else Phrase("{} {}, and 0 elsewhere", [base, _where(mask, labels)])
    if isinstance(law, FadingNearZero):
        return Phrase("{}, fading to 0 below {}", [inner(law.base_dist), keep(law.knee)])
    if isinstance(law, CovariancePrior):
        return Phrase("standard deviations {}, with LKJ(2) correlations", [inner(noise_prior(law.step))])
    if type(law) in (dist.TransformedDistribution, WithoutOffset):
        result = inner(law.base_dist)
        for step in law.transforms:
            if not isinstance(step, AffineTransform):
                result = Phrase("{}({})", [type(step).__name__.removesuffix("Transform").lower(), result])
                continue
            if not _is_exactly(step.scale, 1):
                result = Phrase("{} * {}", [keep(step.scale), result])
            if not _is_exactly(step.loc, 0):
                result = Phrase("({} + {})" if step is not law.transforms[-1] else "{} + {}", [keep(step.loc), result])
        return result
    parts = [
        Phrase(f"{key}={{}}" if key in _KEYWORDS and not isinstance(law, dist.Poisson) else "{}", [inner(value)])
        for key, value in _arguments(law).items()
    ]
    return Phrase("{}{}", [name.removesuffix("Probs").removesuffix("Logits"), _listed("(...)", parts)])
