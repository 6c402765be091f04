"""The trained part of `DocClassifier` and `DocRegressor`: from texts to labels or numbers.

Like `VectorModel`, it needs no scikit-learn, and JAX only for an encoder, so it starts quickly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.familiarity import TOO_FEW_TO_MEASURE, Familiarity, SearchIndex
from dvcos_jax.classifier.features.base import Inputs, OneText, Rows
from dvcos_jax.classifier.pretrained import encode
from dvcos_jax.classifier.regression import Scale
from dvcos_jax.classifier.sequence.batches import NgramSequences
from dvcos_jax.classifier.sequence.model import Reader
from dvcos_jax.classifier.stack import LinearModel, OneTextScores, is_blank
from dvcos_jax.classifier.targets import Labels
from dvcos_jax.classifier.thresholds import written
from dvcos_jax.classifier.typos import Speller, TokenizedTexts
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Scored, Seen
from dvcos_jax.docvec.model import OneTextEmbedder, Stored, VectorModel, cosines, warn_of_unknown
from dvcos_jax.migrations.features import upgrade_fields
from dvcos_jax.text.tokenizer import words_by_column
from dvcos_jax.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder


# FROM supervised.one_text: Scores a single text, as a service asks for, without the fixed costs of
# a batch.
#
# `Predictor.read` builds a dozen sparse matrices, which takes milliseconds however few the texts.
# This gives the same scores from plain arrays, and a test holds the two together.

_NO_VECTOR = np.empty(0, np.float32)


class Reading(NamedTuple):
    """One way of reading the texts."""

    words: TokenizedTexts
    inputs: Inputs
    rows: list[Rows]  # for each kind of features
    blank: np.ndarray  # whether the features see nothing in each text
    from_sequence: np.ndarray  # the sequence network's part of the scores
    scores: np.ndarray  # `[texts, scored classes]`


class Readings(NamedTuple):
    """All the texts as `typed`, those at some `places` as `mended`, and the final `scores`."""

    typed: Reading
    mended: Reading | None
    places: np.ndarray
    scores: np.ndarray

    def known_shares(self) -> np.ndarray:
        return self.typed.words.known_shares * ~self.typed.blank

    def strangers(self) -> np.ndarray:
        """Counts the texts that get the prior, and those that are judged by letters alone."""
        is_blank, has_ngram = self.typed.blank.copy(), np.diff(self.typed.inputs.counts.indptr) > 0
        if self.mended is not None:
            is_blank[self.places] &= self.mended.blank
            has_ngram[self.places] = True
        by_letters = ~has_ngram & ~is_blank & (self.typed.inputs.encoded is None)
        return np.array([is_blank.sum(), by_letters.sum()])


class OneTextScorer(NamedTuple):
    vocabulary: Vocabulary
    speller: Speller | None
    embed: OneTextEmbedder | None
    linear: LinearModel

    @classmethod
    def of(
        cls, model: VectorModel, speller: Speller | None, linear: LinearModel, backend: str
    ) -> "OneTextScorer | None":
        """Builds the tables that one text needs, or returns `None` if some part needs a batch."""
        embed = None
        if model.embedding is not None:
            if (against := model.embedding.for_kernel(backend)) is None:
                return None
            embed = model.embedding.one_text_embedder(against)
        return cls(model.vocabulary, speller, embed, linear)

    def readings(self, text: str) -> list[OneTextScores] | None:
        """Reads the text as typed, and then with its typos mended if it has any.

        A text with no known n-gram gets `None`, since it needs a warning and perhaps the prior.
        """
        vocabulary, speller = self.vocabulary, self.speller
        ways = [words_by_column(text, vocabulary.tokenizer, vocabulary.folding)]
        if speller is not None and (corrected := speller.correct_one_text(ways[0], vocabulary)):
            ways.append(corrected)
        readings = list(filter(None, (self._read(text, way) for way in ways)))
        return readings if len(readings) == len(ways) else None

    def _read(self, text: str, by_column: list[list[str]]) -> OneTextScores | None:
        columns, counts = self.vocabulary.count_one(by_column)
        if not len(columns):
            return None
        vector = self.embed(columns, counts) if self.embed else _NO_VECTOR
        read = OneText(text, list(chain(*by_column)), columns, counts, vector, self.vocabulary.salt)
        return self.linear.score_one(read)


# FROM supervised.predictor:

_NEEDS_A_NEW_FIT = "This model is from before familiarity, which needs a new fit. Train it again."
_WAS_SHRUNK = "This model was shrunk, and has no {}. Use the whole model for that."


class Prediction(NamedTuple):
    """What `predict_top` gives for one text.

    Attributes:
      labels: the likeliest first.
      probabilities: one for each of those labels.
      known: the share of the text's n-grams that the model knows.
      familiarity: as the method of that name gives it, or `None` if the model has none.
    """

    labels: list[Any]
    probabilities: list[float]
    known: float
    familiarity: float | None = None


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


@dataclass(frozen=True, eq=False)
class Predictor:
    vector_model: VectorModel
    labels: Labels
    linear: LinearModel
    reader: Reader | None  # the sequence network
    members: sparse.csr_array  # the labels of the first training documents
    confusion: sparse.csr_array  # of the held-out ones
    seen: Seen

    # A pickle of format 1 has none of the following, and gets these defaults.
    speller: Speller | None = None
    pretrained: "TextEncoder | None" = None
    index: SearchIndex | None = None
    familiarity: Familiarity | None = None
    scale: Scale | None = None  # a regressor's, whose labels are the bands of its numbers
    numbers: np.ndarray | None = None  # of a regressor's first training documents
    # `[2, held-out texts]`: each one's confidence and rightness, or its predicted and true numbers.
    held_out: np.ndarray | None = None
    is_shrunk: bool = False
    inherited: Seen | None = None  # the part of `seen` that the encoder and reused vectors brought

    def read(self, texts: Sequence[str], backend: str, verbose: bool = False) -> Readings:
        """Runs every part of the model on the texts, and again on those with typos."""
        words = TokenizedTexts.of(texts, self.vector_model.vocabulary)
        encoded = None if self.pretrained is None else encode(self.pretrained, texts, verbose)
        from_sequence = self._sequence_scores(texts, backend)
        typed = self._reading(words, encoded, from_sequence, backend)
        as_typed = Readings(typed, None, np.empty(0, int), typed.scores)
        if self.speller is None:
            return as_typed
        places, words = words.correct(self.speller)
        if not len(places):
            return as_typed
        encoded = None if encoded is None else encoded[places]
        mended = self._reading(words, encoded, from_sequence[places], backend)
        scores = typed.scores.copy()
        scores[places] = self._mixed([scores[places], mended.scores])
        return Readings(typed, mended, places, scores)

    def scores(self, texts: Sequence[str], backend: str, verbose: bool = False) -> np.ndarray:
        """Returns `[texts, scored classes]`, and warns of texts that have no known n-gram."""
        if (scores := self._quick_scores(texts, backend)) is not None:
            return scores
        readings = self.read(texts, backend, verbose)
        self.warn_of_strangers(readings.strangers(), len(texts))
        return readings.scores

    def predictions(
        self, texts: Sequence[str], k: int | None, least: float, backend: str, verbose: bool
    ) -> list[Prediction]:
        """Returns what `top` makes of the texts."""
        familiar = None
        if quick := self._quick_readings(texts, backend):
            scores = self._mixed([reading.scores for reading in quick])
            vocabulary = self.vector_model.vocabulary
            typed = words_by_column(texts[0], vocabulary.tokenizer, vocabulary.folding)
            known = np.array([vocabulary.known_share(typed)])
            if self.familiarity is not None:
                features, measure = self.linear.features, self.familiarity.measure
                each = [measure(features, one.rows(), one.scores) for one in quick]
                familiar = self._blended(each[0], each[-1])
        else:
            readings = self.read(texts, backend, verbose)
            scores, known = readings.scores, readings.known_shares()
            if self.familiarity is not None:
                familiar = self.familiarities(readings)
        return self.top(scores, known, familiar, k, least)

    def scored(self, texts: Sequence[str]) -> Scored:
        """Says which of some labelled texts may be scored."""
        return self.seen.scored(texts, self.inherited)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.linear.probabilities(scores, self.labels.exclusive)

    def numbers_for(self, scores: np.ndarray) -> np.ndarray:
        """Returns a regressor's numbers. A blank text has the prior's scores, and gets the mean."""
        assert self.scale is not None
        is_blank = (scores == self.linear.prior).all(axis=1)
        return np.where(is_blank, self.scale.mean, self.scale.numbers(scores))

    def warn_of_strangers(self, strangers: np.ndarray, texts: int) -> None:
        """Warns of the texts that `Reading.strangers` has counted."""
        is_blank, by_letters = strangers.tolist()
        warn_of_unknown(is_blank, texts, "the class prior" if self.scale is None else "the mean")
        warn_of_unknown(by_letters, texts, "a guess from their letters")

    def require_whole(self, needed: str) -> None:
        if self.is_shrunk:
            raise DvcosError(_WAS_SHRUNK.format(needed))

    def why_no_familiarity(self) -> str:
        if self.is_shrunk:
            return _WAS_SHRUNK.format("familiarity")
        return _NEEDS_A_NEW_FIT if self.held_out is None else TOO_FEW_TO_MEASURE

    def familiarities(self, readings: Readings) -> np.ndarray:
        if (familiarity := self.familiarity) is None:
            raise DvcosError(self.why_no_familiarity())

        def of(reading: Reading) -> np.ndarray:
            return familiarity.measure(
                self.linear.features, reading.rows, reading.scores, reading.inputs.encoded
            )

        found = of(readings.typed)
        if readings.mended is not None:
            found[readings.places] = self._blended(found[readings.places], of(readings.mended))
        return found

    def top(
        self,
        scores: np.ndarray,
        known: np.ndarray,
        familiar: np.ndarray | None,
        k: int | None,
        least: float,
    ) -> list[Prediction]:
        """Returns each text's `k` likeliest labels, less those with a probability under `least`."""
        found = self.probabilities(scores)
        counts = written(self.labels, found, least).sum(axis=1) if k is None else [k] * len(found)
        familiarities = [None] * len(found) if familiar is None else familiar.tolist()
        predictions = []
        rows = zip(found, counts, known.tolist(), familiarities, strict=True)
        for chances, count, share, familiarity in rows:
            best = np.argsort(-chances, kind="stable")[:count]
            best = best[chances[best].astype(float) >= least]
            labels = self.labels.classes[best].tolist()
            predictions.append(Prediction(labels, chances[best].tolist(), share, familiarity))
        return predictions

    def explain(self, text: str, label: Any, backend: str) -> Explanation:
        """Splits the text's score for `label`, or else for the likeliest label, into its parts.

        A regressor splits its number.
        """
        readings = self.read([text], backend)
        self.warn_of_strangers(readings.strangers(), 1)
        scores = self._quick_scores([text], backend)  # They round as `predict_proba`'s do.
        scores = readings.scores if scores is None else scores
        bias = self.linear.prior if readings.typed.blank[0] else self.linear.bias
        if self.scale is not None:
            slopes = self.scale.slopes(bias, scores[0])
            number, start = self.numbers_for(np.stack([scores[0], bias])).tolist()
            parts = self._parts(readings, lambda x: x @ slopes)
            return Explanation(None, None, number, start, *parts)

        (chances,) = self.probabilities(scores)
        place = int(chances.argmax()) if label is None else self.labels.place(label, "`label`")
        column, sign = place, 1
        if scores.shape[1] < len(chances):
            # The one score is the second class's, and tells against the first.
            column, sign = 0, 1 if place else -1
        return Explanation(
            self.labels.classes.tolist()[place],
            float(chances[place]),
            float(sign * scores[0, column]),
            float(sign * bias[column]),
            *self._parts(readings, lambda x: sign * x[:, column]),
        )

    def similarities(self, text: str, backend: str) -> np.ndarray:
        """Returns the text's likeness to each training document, in a model that has an index."""
        assert self.index is not None
        readings = self.read([text], backend)
        inputs = (readings.mended or readings.typed).inputs
        model = self.vector_model
        by_vectors = (
            cosines(model.documents.vectors, inputs.vectors[0]) if model.embedding else None
        )
        return self.index.similarities(inputs, by_vectors)

    def label_of(self, document: int) -> Any:
        """Returns a training document's label or tags, or `None` if it had none."""
        if document >= self.members.shape[0]:
            return None
        if self.numbers is not None:
            return None if np.isnan(number := self.numbers[document]) else float(number)
        tags = self.labels.classes[self.members[[document]].indices].tolist()
        if not tags:
            return None
        return tags[0] if self.labels.exclusive else tags

    def to_stored(self) -> Stored:
        """Returns what is saved beside the vector model's parts. These names must not change."""
        fields, linear_arrays = self.linear.to_stored()
        fields = self.labels.to_stored() | fields
        arrays = {
            **self.seen.to_stored(),
            "members_data": self.members.data,
            "members_indices": self.members.indices,
            "members_indptr": self.members.indptr,
            "confusion_data": self.confusion.data,
            "confusion_indices": self.confusion.indices,
            "confusion_indptr": self.confusion.indptr,
            **linear_arrays,
        }
        if self.inherited is not None:
            arrays |= self.inherited.to_stored("inherited/")
        optional = {"document_numbers": self.numbers, "held_out": self.held_out}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        for part in (self.reader, self.index, self.familiarity, self.scale):
            if part is not None:
                arrays |= part.to_stored()
        for described in (self.speller, self.pretrained):
            if described is not None:
                own_fields, own_arrays = described.to_stored()
                fields |= own_fields
                arrays |= own_arrays
        return fields, arrays

    @classmethod
    def from_stored(
        cls, fields: Mapping[str, Any], arrays: Mapping[str, Any], vector_model: VectorModel
    ) -> "Predictor":
        labels = Labels.from_stored(fields)
        classes = len(labels.classes)

        def matrix(data: str, indices: str, indptr: str) -> sparse.csr_array:
            parts = arrays[data], arrays[indices], arrays[indptr]
            return sparse.csr_array(parts, shape=(len(arrays[indptr]) - 1, classes))

        members = matrix("members_data", "members_indices", "members_indptr")
        confusion = matrix("confusion_data", "confusion_indices", "confusion_indptr")
        fields = upgrade_fields(fields)
        linear = LinearModel.from_stored(fields, arrays)
        scored = 1 if labels.exclusive and classes == 2 else classes
        if (scale := Scale.from_stored(arrays)) is not None:
            scored = len(scale.softmax) - 1
        model_folder.require(len(linear.bias) == scored and confusion.shape[0] == classes, "labels")
        most_labels = np.diff(members.indptr).max(initial=1)
        model_folder.require(not labels.exclusive or most_labels == 1, "label_form")
        pretrained = None
        if linear.reads("encoded"):
            from dvcos_jax.bert.encoder import TextEncoder  # This imports JAX.

            pretrained = TextEncoder.from_stored(fields, arrays)
        return cls(
            vector_model=vector_model,
            labels=labels,
            linear=linear,
            reader=Reader.from_stored(arrays),
            members=members,
            confusion=confusion,
            seen=Seen.from_stored(arrays) or _seen_before_format_3({**fields, **arrays}),
            speller=Speller.from_stored(fields, arrays),
            pretrained=pretrained,
            index=SearchIndex.from_stored(arrays),
            familiarity=Familiarity.from_stored(arrays),
            scale=scale,
            numbers=arrays.get("document_numbers"),
            held_out=arrays.get("held_out"),
            is_shrunk="packed" in fields,
            inherited=Seen.from_stored(arrays, "inherited/"),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens a pickle of format 2, or of format 1, which called the vector model `encoder`."""
        if "vector_model" not in state:
            state["vector_model"] = state.pop("encoder")
        state["linear"] = state.pop("scorer")
        if "seen" not in state:
            state["seen"] = _seen_before_format_3(state)
        vars(self).update(state)

    @cached_property
    def _one_text_scorers(self) -> dict[str, OneTextScorer | None]:
        """One for each back end that has been asked for a single text."""
        return {}

    def _reading(
        self,
        words: TokenizedTexts,
        encoded: np.ndarray | None,
        from_sequence: np.ndarray,
        backend: str,
    ) -> Reading:
        inputs = words.inputs(self.vector_model.embedding, self.linear.reads("characters"), backend)
        inputs = replace(inputs, encoded=encoded)
        rows = self.linear.transform(inputs)
        blank = is_blank(rows)
        scores = self.linear.scores(rows, from_sequence)
        return Reading(words, inputs, rows, blank, from_sequence * ~blank[:, None], scores)

    def _mixed(self, scores: list[np.ndarray]) -> np.ndarray:
        """Takes the scores as typed, and then those as mended if there are any."""
        if self.speller is None or len(scores) == 1:
            return scores[0]
        softmax = self.labels.exclusive and self.scale is None and len(self.linear.bias) > 1
        return self.speller.mix(scores[0], scores[1], softmax)

    def _blended(self, typed: np.ndarray, mended: np.ndarray) -> np.ndarray:
        return typed if self.speller is None else self.speller.blend(typed, mended)

    def _parts(
        self, readings: Readings, explained: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[float, float, dict[str, float]]:
        """Returns one text's parts from its vectors, its sequence and its n-grams.

        `explained` takes a matrix with a column for each score to the one column to explain.
        """
        reading = readings.typed
        vocabulary = self.vector_model.vocabulary
        from_vectors, parts = self.linear.explain(reading.inputs, explained, vocabulary)
        ngrams: dict[str, float] = {}
        for hidden, part in parts.items():
            name = reading.words.unhide(hidden)
            ngrams[name] = ngrams.get(name, 0) + part
        if readings.mended is not None:
            name = readings.mended.words.describe_typos()
            ngrams[name] = float(explained(readings.scores - reading.scores)[0])
        from_sequence = float(explained(reading.from_sequence)[0]) + 0.0  # never -0.0
        return from_vectors, from_sequence, dict(sorted(ngrams.items(), key=lambda item: -item[1]))

    def _quick_scores(self, texts: Sequence[str], backend: str) -> np.ndarray | None:
        quick = self._quick_readings(texts, backend)
        return None if quick is None else self._mixed([reading.scores for reading in quick])

    def _quick_readings(self, texts: Sequence[str], backend: str) -> list[OneTextScores] | None:
        """Reads a single text the quick way, or returns `None` if the texts need `read`."""
        if len(texts) != 1 or self.reader is not None or self.pretrained is not None:
            return None
        if backend not in self._one_text_scorers:
            parts = self.vector_model, self.speller, self.linear
            self._one_text_scorers[backend] = OneTextScorer.of(*parts, backend)
        quick = self._one_text_scorers[backend]
        return None if quick is None else quick.readings(texts[0])

    def _sequence_scores(self, texts: Sequence[str], backend: str) -> np.ndarray:
        """Returns the sequence network's part of the scores, which is zero without one."""
        model = self.vector_model
        if self.reader is None or model.embedding is None:
            return np.zeros((len(texts), len(self.linear.bias)), np.float32)
        sequences = NgramSequences(model.vocabulary.positions(texts), model.embedding)
        return self.reader.scores(sequences, np.arange(len(texts)), backend)


def _seen_before_format_3(parts: Mapping[str, Any]) -> Seen:
    seen = Seen.of_fingerprints(parts["seen_labelled"], parts["seen_unlabelled"])
    if parts.get("knows_its_texts", True):
        return seen
    # A shrunk model had no record, and reused vectors of format 1 had none of their texts.
    return replace(seen, has_all_labelled=bool(len(seen.labelled)), has_all_unlabelled=False)
