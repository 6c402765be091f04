"""The trained `Model` of `DocClassifier` and `DocRegressor`: from texts to scores and labels.

Like `VectorModel`, it needs no scikit-learn, and JAX only for an encoder, so it starts quickly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.classification import classes_from_stored
from dvcos_jax.classifier.familiarity import Familiarity, SearchIndex
from dvcos_jax.classifier.features.base import Inputs, Rows
from dvcos_jax.classifier.features.categories import CategoryFeatures
from dvcos_jax.classifier.features.dense import VectorFeatures
from dvcos_jax.classifier.features.ngrams import BagFeatures, CharacterFeatures, WordFeatures
from dvcos_jax.classifier.pretrained import encode
from dvcos_jax.classifier.regression import NumericLabels
from dvcos_jax.classifier.sequence.model import NgramSequences, SequenceModel
from dvcos_jax.classifier.stack import LinearModel, is_blank
from dvcos_jax.classifier.targets import Labels, OutOfFold
from dvcos_jax.classifier.typos import Speller, TokenizedTexts
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Scored, Seen
from dvcos_jax.docvec.model import Stored, VectorModel, cosines
from dvcos_jax.predictor.decoders import WAS_SHRUNK, TextScores, mix_scores, why_no_familiarity
from dvcos_jax.predictor.decoders import Prediction as Prediction  # Pickles look for it here.
from dvcos_jax.predictor.model import FEW_WHEN_WARM, Predictor, are_few

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder

# A user's subclass of one may have its name, and make other rows.
_NGRAM_FEATURES = (BagFeatures, WordFeatures, CharacterFeatures, VectorFeatures, CategoryFeatures)


class Explanation(NamedTuple):
    """The parts of one score: `score = bias + vectors + sequence + sum(ngrams.values())`.

    `ngrams` runs from most for to most against. What a guess at a typo adds is among them, under a
    name such as "mnoey (as money?)". `sequence` is zero with no such network.
    Of two classes, the score is the label's log odds; of more, its logit beside the others'. A
    tag is likelier than not where its score is above zero. `vectors` includes the encoder's part.
    A regressor's score is its prediction, and its `label` and `probability` are `None`.
    """

    label: Any
    probability: Any
    score: float
    bias: float
    vectors: float
    sequence: float
    ngrams: dict[str, float]


class ForwardPass(NamedTuple):
    """What every part of a model makes of some texts."""

    tokens: TokenizedTexts
    inputs: Inputs
    rows: list[Rows]  # for each kind of features
    is_blank: np.ndarray  # whether no features see anything in each text
    from_sequence: np.ndarray  # the sequence network's part of the scores
    scores: np.ndarray  # `[texts, scored classes]`


class Inference(NamedTuple):
    """A pass over the texts as `typed`, one over those at `places` as `corrected`, and the mix."""

    typed: ForwardPass
    corrected: ForwardPass | None
    places: np.ndarray
    scores: np.ndarray

    def known_shares(self) -> np.ndarray:
        return self.typed.tokens.known_shares * ~self.typed.is_blank

    def count_unknown(self) -> tuple[int, int]:
        """Counts the texts that get the prior, and those that are scored by their letters alone."""
        blank, has_ngram = self.typed.is_blank.copy(), np.diff(self.typed.inputs.counts.indptr) > 0
        if self.corrected is not None:
            blank[self.places] &= self.corrected.is_blank
            has_ngram[self.places] = True
        by_letters = ~has_ngram & ~blank & (self.typed.inputs.encoded is None)
        return int(blank.sum()), int(by_letters.sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Counts and embeds a text, scores it by `linear`, and lets `labels` give the scores meaning.

    Attributes:
      sequence, encoder: the sequence network and the pretrained encoder.
      speller: corrects typos, for a second pass over the texts that have them.
      index: of the training documents, for `similar`.
      seen: the texts that trained the model, or anything that it was built on.
      inherited: the part of `seen` that the encoder and reused vectors brought.
      out_of_fold: the scores of a cross-validated fit. They are never saved.
    """

    vector_model: VectorModel
    linear: LinearModel
    labels: Labels
    sequence: SequenceModel | None
    encoder: "TextEncoder | None"
    speller: Speller | None
    index: SearchIndex | None
    familiarity: Familiarity | None
    seen: Seen
    inherited: Seen | None
    is_shrunk: bool = False
    out_of_fold: OutOfFold | None = None

    def encode(self, texts: Sequence[str], verbose: bool, cache: bool = False) -> np.ndarray | None:
        """Returns the encoder's vectors, if the model has one."""
        prose = self.vector_model.categories.prose(texts)
        return None if self.encoder is None else encode(self.encoder, prose, verbose, cache)

    def infer(
        self,
        texts: Sequence[str],
        backend: str,
        verbose: bool = False,
        encoded: np.ndarray | None = None,
    ) -> Inference:
        """Runs every part of the model on the texts, and again on those with typos."""
        encoded = self.encode(texts, verbose) if encoded is None else encoded
        columns = self.vector_model.categories
        texts, categories = columns.prose(texts), columns.values(texts)
        tokens = TokenizedTexts.of(texts, self.vector_model.vocabulary)
        from_sequence = self._sequence_scores(texts, backend)
        inputs = replace(self._inputs(tokens, backend), encoded=encoded, categories=categories)
        typed = self._forward(tokens, inputs, from_sequence)
        as_typed = Inference(typed, None, np.empty(0, int), typed.scores)
        if self.speller is None:
            return as_typed
        places, tokens = tokens.correct(self.speller)
        if not len(places):
            return as_typed
        inputs = self._inputs(tokens, backend).beside(inputs, places)
        corrected = self._forward(tokens, inputs, from_sequence[places])
        scores = typed.scores.copy()
        weight, softmax = self.speller.weight, self.labels.softmax
        scores[places] = mix_scores(scores[places], corrected.scores, weight, softmax)
        return Inference(typed, corrected, places, scores)

    def score(
        self, texts: Sequence[str], backend: str, verbose: bool, in_detail: bool = False
    ) -> TextScores:
        """Scores the texts in the way that is quicker for so many."""
        if predictor := self._predictor_for(texts, backend):
            return predictor.score(texts, in_detail)
        return self.score_batch(texts, backend, verbose, in_detail)

    def score_batch(
        self, texts: Sequence[str], backend: str, verbose: bool, in_detail: bool = False
    ) -> TextScores:
        inference = self.infer(texts, backend, verbose)
        known = inference.known_shares().tolist() if in_detail else []
        familiarity = self._familiarities(inference) if in_detail else []
        return TextScores(inference.scores, known, familiarity, *inference.count_unknown())

    def scores(self, texts: Sequence[str], backend: str, verbose: bool = False) -> np.ndarray:
        """Returns `[texts, scored classes]`, and warns of texts that have no known n-gram."""
        return self.labels.checked_scores(self.score(texts, backend, verbose))

    def familiarities(self, texts: Sequence[str], backend: str, verbose: bool) -> np.ndarray:
        if self.familiarity is None:
            raise DvcosError(why_no_familiarity(self.is_shrunk, self.labels.outcomes is not None))
        return np.array(self.score(texts, backend, verbose, in_detail=True).familiarity)

    def explain(self, text: str, label: Any, backend: str) -> Explanation:
        """Splits the text's number, or its score for `label` or the likeliest, into parts."""
        inference = self.infer([text], backend)
        self.labels.warn_of_unknown(*inference.count_unknown(), 1)
        typed, corrected, _, scores = inference
        if predictor := self._predictor_for([text], backend):
            scores = predictor.score([text]).scores  # They round as `predict_proba`'s do.
        start = self.linear.prior if typed.is_blank[0] else self.linear.bias
        label, probability, score, bias, select = self.labels.to_explain(scores, start, label)

        vocabulary = self.vector_model.vocabulary
        from_vectors, by_hidden_name = self.linear.explain(typed.inputs, select, vocabulary)
        ngrams: dict[str, float] = {}
        for hidden, part in by_hidden_name.items():
            name = typed.tokens.unhide(hidden)
            ngrams[name] = ngrams.get(name, 0) + part
        if corrected is not None:
            gain = select(inference.scores - typed.scores)
            ngrams[corrected.tokens.describe_typos()] = float(gain[0])
        ngrams = dict(sorted(ngrams.items(), key=lambda item: -item[1]))
        from_sequence = float(select(typed.from_sequence)[0]) + 0.0  # never -0.0
        return Explanation(label, probability, score, bias, from_vectors, from_sequence, ngrams)

    def similarities(self, text: str, backend: str) -> np.ndarray:
        """Returns the text's likeness to each training document, in a model that has an index."""
        assert self.index is not None
        model = self.vector_model
        inference = self.infer([text], backend)
        inputs = (inference.corrected or inference.typed).inputs
        if model.embedding is None:
            return self.index.similarities(inputs, None)
        return self.index.similarities(inputs, cosines(model.documents.vectors, inputs.vectors[0]))

    def scored(self, texts: Sequence[str]) -> Scored:
        """Says which of some labelled texts may be scored."""
        return self.seen.scored(texts, self.inherited)

    def like_new(self, texts: Sequence[str]) -> np.ndarray:
        """Marks the texts that can back a promise. A student recalls its teacher's answers."""
        return ~self.seen.without_label(texts) if self.is_shrunk else np.ones(len(texts), bool)

    def require_whole(self, needed: str) -> None:
        if self.is_shrunk:
            raise DvcosError(WAS_SHRUNK.format(needed))

    def stripped(self) -> "Model":
        """Drops all that only describes the training texts, as a shrunk model does."""
        labels = self.labels.stripped()
        return replace(
            self, labels=labels, index=None, familiarity=None, inherited=None, is_shrunk=True
        )

    def to_stored(self) -> Stored:
        """Returns the fields and the arrays of all the parts."""
        fields: dict[str, Any] = {}
        arrays = self.seen.to_stored()
        for described in (self.vector_model, self.labels, self.linear, self.speller, self.encoder):
            if described is not None:
                own_fields, own_arrays = described.to_stored()
                fields |= own_fields
                arrays |= own_arrays
        for part in (self.sequence, self.index, self.familiarity):
            if part is not None:
                arrays |= part.to_stored()
        if self.inherited is not None:
            arrays |= self.inherited.to_stored("inherited/")
        return fields, arrays

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, Any], vector_model: VectorModel
    ) -> "Model":
        labels: Labels = classes_from_stored(fields, arrays)
        scores = 1 if labels.is_binary else len(labels.classes)
        if fields["kind"] == "regressor":
            labels = NumericLabels.from_stored(labels, arrays)
            scores = len(labels.scale.softmax) - 1
        linear = LinearModel.from_stored(fields, arrays)
        model_folder.require(len(linear.bias) == scores, "labels")
        encoder = None
        if linear.reads("encoded"):
            from dvcos_jax.bert.encoder import TextEncoder  # This imports JAX.

            encoder = TextEncoder.from_stored(fields, arrays)
        if (seen := Seen.from_stored(arrays)) is None:
            raise KeyError("seen_keys")
        return cls(
            vector_model=vector_model,
            linear=linear,
            labels=labels,
            sequence=SequenceModel.from_stored(arrays),
            encoder=encoder,
            speller=Speller.from_stored(fields, arrays),
            index=SearchIndex.from_stored(arrays),
            familiarity=Familiarity.from_stored(arrays),
            seen=seen,
            inherited=Seen.from_stored(arrays, "inherited/"),
            is_shrunk="packed" in fields,
        )

    def _predictor_for(self, texts: Sequence[str], backend: str) -> Predictor | None:
        return self._predictor if backend != "xla" and are_few(texts, FEW_WHEN_WARM) else None

    @cached_property
    def _predictor(self) -> Predictor | None:
        built_in = all(type(kind) in _NGRAM_FEATURES for kind in self.linear.features)
        if not built_in or self.sequence is not None:
            return None
        fields, arrays = self.vector_model.to_stored()
        for described in (self.linear, self.speller):
            if described is not None:
                own_fields, own_arrays = described.to_stored()
                fields |= own_fields
                arrays |= own_arrays
        if not Predictor.can_read(fields, arrays):
            return None
        if self.familiarity is not None:
            arrays |= self.familiarity.to_stored()
        vocabulary, embedding = self.vector_model.vocabulary, self.vector_model.embedding
        settle = None if embedding is None else embedding.kernel_for_one()
        return Predictor(fields, arrays, self.labels, vocabulary, vocabulary.tokenizer, settle)

    def _familiarities(self, inference: Inference) -> list[float]:
        if (familiarity := self.familiarity) is None:
            return []

        def measure(one: ForwardPass) -> np.ndarray:
            return familiarity.measure(
                self.linear.features, one.rows, one.scores, one.inputs.encoded
            )

        typed, corrected, places, _ = inference
        found = measure(typed)
        if corrected is not None and self.speller is not None:
            found[places] = self.speller.blend(found[places], measure(corrected))
        return found.tolist()

    def _inputs(self, tokens: TokenizedTexts, backend: str) -> Inputs:
        return tokens.inputs(self.vector_model.embedding, self.linear.reads("characters"), backend)

    def _forward(
        self, tokens: TokenizedTexts, inputs: Inputs, from_sequence: np.ndarray
    ) -> ForwardPass:
        rows = self.linear.transform(inputs)
        blank, scores = is_blank(rows), self.linear.scores(rows, from_sequence)
        return ForwardPass(tokens, inputs, rows, blank, from_sequence * ~blank[:, None], scores)

    def _sequence_scores(self, texts: Sequence[str], backend: str) -> np.ndarray:
        """Returns the sequence network's part of the scores, which is zero without one."""
        model = self.vector_model
        if self.sequence is None or model.embedding is None:
            return np.zeros((len(texts), len(self.linear.bias)), np.float32)
        sequences = NgramSequences(model.vocabulary.positions(texts), model.embedding)
        return self.sequence.scores(sequences, np.arange(len(texts)), backend)
