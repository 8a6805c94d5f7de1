"""What taggers share. Each scores a token's tags by its features, and is a `LinearChain` given its parameters."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints
from scipy import sparse

from seqppl.arguments import require_known, require_positive
from seqppl.data.labels import listing
from seqppl.data.text.features import as_dicts, feature_matrix
from seqppl.data.text.tagged import Sentences, as_sentences
from seqppl.distributions.linear_chain import LinearChain
from seqppl.distributions.validation import base_support
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.description import Description
from seqppl.zoo.priors.sites import broadcast_prior

MAX_TAGS = 200
MAX_WEIGHTS = 20_000_000


def settings_text(model: Any) -> str:
    """A dataclass as it would be typed, without its defaults."""
    shown = [
        f"priors={{{', '.join(f'{name!r}: ...' for name in value)}}}"
        if item.name == "priors"
        else f"{item.name}={value!r}"
        for item in fields(model)
        if (value := getattr(model, item.name)) not in (item.default, {})
    ]
    return f"{type(model).__name__}({', '.join(shown)})"


@dataclass(eq=False, repr=False, kw_only=True)
class Tagger:
    """A NumPyro model of tagged sentences, `model(data)`.

    Args:
        tags: every tag, in the order to report them; by default those in the training data, sorted.
    """

    tags: Sequence[Any] | None = None

    dims: ClassVar[Dims]

    def __post_init__(self) -> None:
        if self.tags is not None:
            listed = [] if isinstance(self.tags, str) else np.array(list(self.tags), object).tolist()
            listed = [tag.item() if isinstance(tag, np.generic) else tag for tag in listed]
            if not listed or not all(isinstance(tag, str | int) for tag in listed) or len(set(listed)) < len(listed):
                raise ValueError(f"tags must be a list of distinct names or whole numbers; got {self.tags!r}.")
            self.tags = listed
        # What `prepared` freezes.
        self.labels: list[Any] = []
        self.features: list[str] = []
        self.scales: Values = {}
        self.reads_words = True

    def encode(self, data: Sentences, known: Sequence[str] | None) -> tuple[sparse.csr_array, list[str]]:
        """A row for each token, and the names of the columns: `known`, or those that training data calls for."""
        raise NotImplementedError

    def measure(self, data: Sentences, matrix: sparse.csr_array) -> Values:
        """The arrays that scale the priors."""
        raise NotImplementedError

    def weights(self, values: Values) -> tuple[Any, Values]:
        """The (feature, tag) matrix that turns a token's row into scores, and the other parameters of `chain`."""
        raise NotImplementedError

    @staticmethod
    def chain(unary: Any, others: Values, starts: Any) -> LinearChain:
        """p(tags | tokens), from each token's scores for the tags. Every method and query goes through this."""
        raise NotImplementedError

    def prepared(self, data: Any) -> Self:
        """A copy whose tags, features and default priors are frozen to `data`."""
        return self.prepared_with_matrix(as_sentences(data))[0]

    def prepared_with_matrix(self, data: Sentences) -> tuple[Self, sparse.csr_array]:
        model, seen = copy.copy(self), set(data.tags) - {None}
        if not seen:
            raise ValueError(
                "No token has a tag, so there is nothing to learn from. Pass a pair (sentences, tags), as a tuple, or "
                "sentences of (token, tag) pairs. For untagged sequences, use zoo.HMM."
            )
        model.labels = list(self.tags or sorted(seen, key=lambda tag: (isinstance(tag, str), tag)))
        if len({isinstance(tag, str) for tag in model.labels}) > 1:
            raise ValueError(f"Some tags are text and some are numbers: {listing(model.labels)}. Use one kind.")
        if not 2 <= len(model.labels) <= MAX_TAGS:
            raise ValueError(
                f"A tagger needs from 2 to {MAX_TAGS} tags, but there are {len(model.labels):,}: "
                f"{listing(model.labels, 5)}. Check that the tokens come first and the tags second."
            )
        data.coded(model.labels)
        model.reads_words = isinstance(data.tokens[0], str)
        matrix, model.features = model.encode(data, None)
        if not model.features:
            raise ValueError("No token has any feature. Give each at least a constant one, as in {'bias': 1}.")
        if (count := len(model.features) * len(model.labels)) > MAX_WEIGHTS:
            raise ValueError(
                f"{self} would have {count:,} weights on this data; the limit is {MAX_WEIGHTS:,}. Drop rare features."
            )
        model.scales = model.measure(data, matrix)
        return model, matrix

    def matrix(self, data: Sentences) -> sparse.csr_array:
        """New data in the columns of the training data."""
        if isinstance(data.tokens[0], str) != self.reads_words:
            kind = "plain words" if self.reads_words else "dicts of features"
            raise TypeError(f"The model was fitted to {kind}, so the tokens of new data must be {kind} too.")
        return self.encode(data, self.features)[0]

    def coords(self) -> dict[str, list[Any]]:
        return {"tag": self.labels, "next_tag": self.labels, "feature": self.features, "word": self.features}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(len(self.coords()[dim]) for dim in dims) for name, dims in self.dims.items()}

    def settings(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def generate(self, matrix: sparse.csr_array, tags: np.ndarray, starts: np.ndarray) -> None:
        """The NumPyro program."""
        raise NotImplementedError

    def describe(self, data: Any = None) -> Description:
        """The equations, and the priors as this data would scale them. A fit's own model needs no data.

        Example:
            >>> import seqppl
            >>> description = seqppl.zoo.CRF().describe(seqppl.tagging.simulate_sentences(20))
            >>> [line.right for line in description.sections["Priors"]]
            ['Normal(0, 2)', 'Normal(0, 2)']
        """
        from seqppl.zoo.description.models import describe_program  # Few programs need it.

        model = self if self.features else self.prepared(data)
        token = sparse.csr_array(np.eye(1, len(model.features))), np.zeros(1), np.ones(1, bool)
        return describe_program(model, lambda: model.generate(*token), model.dims, ["y", "word"])

    def __call__(self, data: Any) -> None:
        sentences = as_sentences(data)
        model = self if self.features else self.prepared(sentences)
        model.generate(model.matrix(sentences), sentences.coded(model.labels), sentences.starts)

    __repr__ = settings_text


def log_linear(
    chain: Callable[..., LinearChain], priors: Mapping[str, Distribution], features: Any, tags: Any, starts: Any
) -> None:
    """The NumPyro program of a CRF or a MEMM. `features` is a sparse matrix as (values, (tokens, columns))."""
    weights = numpyro.sample("weights", priors["weights"].to_event())
    pairwise = numpyro.sample("pairwise", priors["pairwise"].to_event())
    values, (tokens, columns) = features
    terms = values[:, None] * jnp.asarray(weights)[columns]
    unary = jax.ops.segment_sum(terms, tokens, len(tags), indices_are_sorted=True)  # features @ weights
    numpyro.sample("tags", chain(unary, {"pairwise": pairwise}, starts), obs=tags)


def coordinate_form(matrix: sparse.csr_array) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    listed = matrix.tocoo()
    return listed.data, (listed.row, listed.col)


@dataclass(eq=False, repr=False, kw_only=True)
class LogLinear(Tagger):
    """A tagger with a weight for each feature and tag, and a score for each pair of adjacent tags.

    Args:
        prior_sd: of the normal prior on each of those. For a feature that is a number, it is the sd of the effect
            of a typical value. A penalty c2 on the sum of squares is prior_sd = (2 * c2) ** -0.5.
        priors: distributions that replace those for "weights" or "pairwise", each broadcast to its shape.
    """

    prior_sd: float = 2.0
    priors: Mapping[str, Distribution] = field(default_factory=dict)

    dims: ClassVar[Dims] = {"weights": ("feature", "tag"), "pairwise": ("tag", "next_tag")}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("prior_sd", self.prior_sd)
        require_known("priors", self.priors, self.dims)
        self.priors = dict(self.priors)
        for name, prior in self.priors.items():
            support = base_support(getattr(prior, "support", None))
            if not isinstance(prior, Distribution) or not isinstance(support, type(constraints.real)):
                raise TypeError(
                    f"The prior for {name!r} must be a NumPyro distribution on the whole real line, such as Normal, "
                    f"Laplace or StudentT; got {type(prior).__name__}."
                )

    def encode(self, data: Sentences, known: Sequence[str] | None) -> tuple[sparse.csr_array, list[str]]:
        return feature_matrix(as_dicts(data), data.index, known)

    def measure(self, data: Sentences, matrix: sparse.csr_array) -> Values:
        """The root mean square of each feature where it is not zero: 1 for a feature that is present or absent."""
        largest = abs(matrix).max(0).toarray().ravel()
        largest[largest == 0] = 1
        squares = np.bincount(matrix.indices, (matrix.data / largest[matrix.indices]) ** 2)
        return {"size": largest * np.sqrt(np.maximum(squares, 1) / np.bincount(matrix.indices))}

    def all_priors(self) -> dict[str, Distribution]:
        """The user's priors, or else the defaults, each in the shape of its parameter."""
        sd: Any = {"weights": self.prior_sd / self.scales["size"][:, None], "pairwise": np.float64(self.prior_sd)}
        priors = {name: self.priors.get(name, dist.Normal(0.0, sd[name], validate_args=False)) for name in sd}
        return {name: broadcast_prior(name, priors[name], shape) for name, shape in self.shapes().items()}

    def weights(self, values: Values) -> tuple[Any, Values]:
        return values["weights"], {"pairwise": values["pairwise"]}

    def generate(self, matrix: sparse.csr_array, tags: np.ndarray, starts: np.ndarray) -> None:
        log_linear(self.chain, self.all_priors(), coordinate_form(matrix), tags, starts)
