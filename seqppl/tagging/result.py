"""The result of fitting a tagger."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from seqppl.arguments import require_whole
from seqppl.data.text.tagged import as_sentences
from seqppl.infer.estimate import Estimate
from seqppl.results.base import BaseFit
from seqppl.results.parameters import Naming
from seqppl.results.tables import over_time
from seqppl.tagging.corpus import Corpus
from seqppl.tagging.posterior import MAX_DENSE
from seqppl.tagging.queries import Query
from seqppl.zoo.tagger import LogLinear, Tagger


class TaggerFit(BaseFit):
    """A fitted tagger. With a posterior, every answer averages over the parameters' draws.

    Methods that take `data` answer for those sentences, and for the training data without it. They predict from the
    tokens alone, unless `given_tags` holds each known tag fixed. `draws` thins the posterior evenly, for speed.

    Attributes:
        model: the model, with its tags, features and priors frozen to the training data.
        method: how it was fitted.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
        >>> fit.predict([["the", "dog"]])
        [['DET', 'NOUN']]
    """

    model: Tagger
    _storage = "seqppl.tagging.storage"
    _if_approximation_fails = (
        "Its intervals for the weights are likely too narrow. Check its tags on held-out sentences, or for a small "
        "model use method='nuts'."
    )

    def __init__(
        self, model: Tagger, corpus: Corpus, method: str, estimate: Estimate, columns: dict[str, Any] | None
    ) -> None:
        labels = {
            dim: np.array(own, object if isinstance(own[0], str) else None) for dim, own in model.coords().items()
        }
        super().__init__(model, method, estimate, Naming(list(model.dims), model.dims, labels))
        self.corpus, self.columns, self.tags = corpus, columns, pd.Index(model.labels, name="tag")
        self._chains, self._length = next(iter(estimate.draws.values())).shape[:2]

    # The parameters.

    def top_features(self, count: int = 5) -> pd.DataFrame:
        """For each tag, the features that favour it most over the other tags; for an HMM, its likeliest words.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.top_features(3).loc["DET"].shape
            (3,)
        """
        require_whole("count", count, minimum=1)
        if isinstance(self.model, LogLinear):
            effects = self.params["weights"] * self.model.scales["size"][:, None]
            effects -= effects.mean(1, keepdims=True)
        else:
            effects = self.params["emission"].T * (self.corpus.matrix.sum(0) > 0)[:, None]
        names = np.array(self.model.features, object)[np.argsort(-effects, axis=0, kind="stable")[:count]]
        return pd.DataFrame(names.T, self.tags, pd.RangeIndex(1, len(names) + 1, name="rank"))

    def _notes(self) -> list[str]:
        notes = []
        if missing := int(np.isnan(self.corpus.tags).sum()):
            notes.append(f"{missing:,} tags were missing, and were summed out.")
        if self.method == "map" and isinstance(self.model, LogLinear) and not self.estimate.errors:
            notes.append(f"No standard errors: they need normal priors, and at most {MAX_DENSE} parameters.")
        if self.estimate.numbers.get("draws_asked_for", 0) > self._length:
            notes.append(f"The model is large, so only {self._length} draws were kept.")
        return notes

    @property
    def log_likelihood(self) -> float:
        """log p(the known tags | the tokens), at the point estimate.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> bool(abs(fit.log_likelihood - fit.log_score().sum()) < 1e-6)
            True
        """
        if "log_likelihood" not in self.estimate.numbers:
            raise AttributeError(f"This is for point estimates, and the method was {self.method!r}. Use log_score.")
        return self.estimate.numbers["log_likelihood"]

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        if log_likelihood is False:
            return {}
        tagged = np.logical_or.reduceat(~np.isnan(self.corpus.tags), np.flatnonzero(self.corpus.starts))
        terms = self._query(None, None, True).sentence_log_likelihoods()[:, tagged]
        coords = {"chain": np.arange(self._chains), "draw": np.arange(self._length), "sentence": np.flatnonzero(tagged)}
        variable = tuple(coords), terms.reshape(self._chains, self._length, -1)
        return {"log_likelihood": xr.Dataset({"tags": variable}, coords)}

    # The tags.

    def read(self, data: Any) -> Corpus:
        """New sentences, encoded as the training data was. Features that it never had are ignored.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.read([["the", "dog"], ["we"]]).lengths.tolist()
            [2, 1]
        """
        if data is None or isinstance(data, Corpus):
            return data or self.corpus
        return Corpus.of(self.model, as_sentences(data, self.columns))

    def _query(self, data: Any, draws: int | None, given_tags: bool, *, repeat: bool = False) -> Query:
        available = self._chains * self._length
        if draws is not None:
            require_whole("draws", draws, minimum=1)
        count = draws if draws and repeat else min(draws or available, available)
        places = (divmod(k * available // count, self._length) for k in range(count))
        values = [{name: stack[place] for name, stack in self.estimate.draws.items()} for place in places]
        return Query(self.model, self.read(data), values, given_tags)

    def smooth(self, data: Any = None, *, given_tags: bool = False, draws: int | None = None) -> pd.DataFrame:
        """The probability of each tag at each token, given its whole sentence, by the forward-backward algorithm.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.smooth([["the", "dog"]]).idxmax(axis=1).tolist()
            ['DET', 'NOUN']
        """
        query = self._query(data, draws, given_tags)
        return pd.DataFrame(query.marginals(), query.corpus.index, self.tags)

    def viterbi(self, data: Any = None, *, given_tags: bool = False, draws: int | None = None) -> pd.Series:
        """The most probable tags of each sentence.

        With a posterior, it is the best path of the Markov chain that has the posterior's pairwise marginals.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.viterbi([["the", "dog"]]).tolist()
            ['DET', 'NOUN']
        """
        query = self._query(data, draws, given_tags)
        return pd.Series(self.tags[query.best_path()], query.corpus.index, name="tag")

    def predict(self, data: Any = None, *, given_tags: bool = False, draws: int | None = None) -> list[list[Any]]:
        """`viterbi`, as a list of tags for each sentence.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.predict([[("the", None), ("dog", "VERB")]], given_tags=True)[0][1]
            'VERB'
        """
        corpus = self.read(data)
        tags = self.viterbi(corpus, given_tags=given_tags, draws=draws).to_numpy()
        return [part.tolist() for part in np.split(tags, corpus.lengths.cumsum()[:-1])]

    def sample_states(
        self, draws: int = 100, data: Any = None, *, given_tags: bool = False, seed: int = 0
    ) -> xr.DataArray:
        """Whole paths of tags, each under its own draw of the parameters.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.sample_states(5, [["the", "dog"]]).shape
            (5, 2)
        """
        query = self._query(data, draws, given_tags, repeat=True)
        return over_time(self.tags.to_numpy()[query.paths(seed)], query.corpus.index, "tag")

    # Checks.

    def _tagged(self, data: Any) -> Corpus:
        corpus = self.read(data)
        if np.isnan(corpus.tags).all():
            raise ValueError("This needs the true tags. Pass a pair (sentences, tags), or (token, tag) pairs.")
        return corpus

    def confusion(self, data: Any = None, *, draws: int | None = None) -> pd.DataFrame:
        """How often each true tag, in the rows, is given each tag by `viterbi`.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> int(fit.confusion([[("the", "DET"), ("dog", "NOUN")]]).loc["DET", "DET"])
            1
        """
        corpus, counts = self._tagged(data), np.zeros((len(self.tags),) * 2, int)
        known = ~np.isnan(corpus.tags)
        np.add.at(counts, (corpus.tags[known].astype(int), self._query(corpus, draws, False).best_path()[known]), 1)
        return pd.DataFrame(counts, self.tags.rename("true"), self.tags.rename("predicted"))

    def accuracy(self, data: Any = None, *, draws: int | None = None) -> float:
        """The share of the known tags that `viterbi` finds.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.accuracy(seqppl.tagging.simulate_sentences(20, seed=1)) > 0.7
            True
        """
        counts = self.confusion(data, draws=draws).to_numpy()
        return float(np.trace(counts) / counts.sum())

    def log_score(self, data: Any = None, *, draws: int | None = None) -> pd.Series:
        """log p(the known tags | the tokens) for each sentence.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.log_score(seqppl.tagging.simulate_sentences(3, seed=1)).shape
            (3,)
        """
        corpus = self._tagged(data)
        terms = self._query(corpus, draws, True).sentence_log_likelihoods()
        sentences = corpus.index.get_level_values(0)[corpus.starts]
        return pd.Series(logsumexp(terms, axis=0) - np.log(len(terms)), sentences, name="log_score")

    # Output.

    def plot(self, data: Any = None) -> Any:
        """A one-page overview, as a matplotlib figure. Pass held-out sentences to see the errors on new data.

        Example:
            >>> import seqppl
            >>> train = seqppl.tagging.simulate_sentences(20)
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
            >>> fit.plot(seqppl.tagging.simulate_sentences(5, seed=1)).savefig("tagger.png")
        """
        from seqppl.plots.tagging import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self, data)

    def _data_size(self) -> str:
        return f"{len(self.corpus.tags):,} tokens in {len(self.corpus.lengths):,} sentences, with {len(self.tags)} tags"
