"""The trained part of every estimator: from texts to counts and vectors, and its stored form.

It needs neither scikit-learn nor JAX, whose imports would slow one prediction.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common import model_folder
from dvcos_jax.common.arrays import Strings
from dvcos_jax.common.errors import DvcosError, DvcosWarning, function_name
from dvcos_jax.data.arguments import as_column
from dvcos_jax.data.columns import is_remembered
from dvcos_jax.docvec.backends import choose_backend, cpu_kernels, runs_on_cpu
from dvcos_jax.docvec.backends.cpu_kernels import CosineTable
from dvcos_jax.docvec.noise import NoiseArrays, expand_bytes, widen
from dvcos_jax.docvec.objective_spec import Similarity, scores_agree
from dvcos_jax.migrations.docvec import upgrade_vector_fields
from dvcos_jax.predictor.features import Settle
from dvcos_jax.settings.estimators import VectorSettings
from dvcos_jax.settings.fields import declared
from dvcos_jax.text.categories import CategoryColumns
from dvcos_jax.text.counts import take_columns
from dvcos_jax.text.tokenizer import Folding, Tokenizer
from dvcos_jax.text.vocabulary import Vocabulary
from dvcos_jax.text.words import is_hidden

Stored = tuple[dict[str, Any], dict[str, Any]]  # the manifest's fields, and the arrays

# An estimate of the non-zeros that a CPU embeds while an accelerator would start and compile.
_WORTH_A_DEVICE = 5_000_000


@dataclass(eq=False)
class VectorModel:
    """The vocabulary, the n-gram vectors if there are any, and the training documents."""

    vocabulary: Vocabulary
    embedding: "Embedding | None"
    documents: "Documents"
    columns: dict[str, Any]  # see `Layout.remembered`
    width: int | None = None  # how many columns a text joins, if that is known
    prints: np.ndarray | None = None  # the hashes of a vectorizer's training texts, if known
    settled: dict[str, Any] | None = None  # the settings of reused vectors, to be saved as such
    category_places: tuple[int, ...] = ()  # of the columns that are not prose

    @property
    def categories(self) -> CategoryColumns:
        return CategoryColumns(self.width, self.category_places)

    @property
    def losses(self) -> list[float]:
        return self.embedding.losses if self.embedding else []

    def embed(self, texts: Sequence[str], backend: str) -> np.ndarray:
        embedding = self._require_embedding()
        return embedding.embed(self.vocabulary.count(self.categories.prose(texts)), backend)

    def ngram_vectors(self) -> tuple[list[str], np.ndarray]:
        embedding = self._require_embedding()
        ngrams = list(map(self.vocabulary.ngram, embedding.columns.tolist()))
        shown = [row for row, words in enumerate(ngrams) if not any(map(is_hidden, words))]
        return [" ".join(ngrams[row]) for row in shown], np.asarray(widen(embedding.table[shown]))

    def _require_embedding(self) -> "Embedding":
        if self.embedding is None:
            raise DvcosError("This model has no vectors. Train it with `features` set to 'both'.")
        return self.embedding

    def to_stored(self) -> Stored:
        """Returns the fields and arrays to save. Their names must not change."""
        vocabulary = self.vocabulary
        fields, arrays = self.documents.to_stored()
        fields |= {
            "order": vocabulary.order,
            "tokenizer": _name(vocabulary.tokenizer),
            "columns": self.columns,
            "vectors": None,
            "tokens": int(vocabulary.folding),
            "text_width": self.width,
            "salt": vocabulary.salt,
        }
        arrays |= {"keys": vocabulary.keys, **Strings.of(vocabulary.words).to_stored("words")}
        if self.category_places:
            fields["category_columns"] = list(self.category_places)
        if self.prints is not None:
            arrays["document_prints"] = self.prints
        if self.embedding:
            fields["vectors"], embedding_arrays = self.embedding.to_stored()
            arrays |= embedding_arrays
        return fields, arrays

    @classmethod
    def from_stored(
        cls,
        fields: Mapping[str, Any],
        arrays: Mapping[str, Any],
        tokenizer: Tokenizer | None,
        objective: Callable[..., Any] | None,
    ) -> "VectorModel":
        fields = upgrade_vector_fields(fields)
        model_folder.require(type(fields["order"]) is int and fields["order"] >= 1, "order")
        model_folder.require(isinstance(fields["tokenizer"], str | None), "tokenizer")
        model_folder.require(is_remembered(fields["columns"]), "columns")
        model_folder.require(bool(fields["vectors"]) == ("ngrams" in arrays), "vectors")
        _check_tokenizer(fields["tokenizer"], _name(tokenizer))
        folding = Folding(fields["tokens"])
        words = Strings.from_stored(arrays, "words").to_list()
        model_folder.require(isinstance(salt := fields["salt"], str | None), "salt")
        return cls(
            Vocabulary(
                words, arrays["keys"], fields["order"], tokenizer, folding=folding, salt=salt
            ),
            fields["vectors"] and Embedding.from_stored(fields["vectors"], arrays, objective),
            Documents.from_stored(fields, arrays),
            fields["columns"],
            fields["text_width"],
            arrays.get("document_prints"),
            category_places=CategoryColumns.from_stored(fields).places,
        )


@dataclass(frozen=True, eq=False)
class Embedding:
    """The n-gram vectors, with all else that it takes to embed a new text.

    Attributes:
      columns: the vocabulary's column for each row of `ngrams`.
      weights: a factor on the counts of each of those n-grams.
      ngrams: `[n-grams, D]`, the bits of bfloat16 numbers, or bytes; see `round_to_bytes`.
      start: `[D]`, where a new text's vector starts from.
      noise: the noise term's arrays: `mean` and `covariance`, or sampled `rows`.
      settings: what `SolverSettings.to_stored` gives.
      losses: the loss at each epoch.
      similarity: the user's own score, if there is one.
    """

    columns: np.ndarray
    weights: np.ndarray
    ngrams: np.ndarray
    start: np.ndarray
    noise: NoiseArrays
    settings: dict[str, Any]
    losses: list[float]
    similarity: Similarity | None

    @cached_property
    def table(self) -> np.ndarray:
        """The bits of `ngrams` as bfloat16 numbers, which every back end reads."""
        return expand_bytes(self.ngrams) if self.ngrams.dtype == np.int8 else self.ngrams

    def embed(self, counts: sparse.csr_array, backend: str) -> np.ndarray:
        """Returns the vectors `[texts, D]` for raw counts over the whole vocabulary."""
        weighted = weigh(take_columns(counts, self.columns), self.weights, self.settings["solver"])
        return self.embed_weighted(weighted, backend)

    def embed_weighted(self, weighted: sparse.csr_array, backend: str) -> np.ndarray:
        """Returns the vectors for counts that `weigh` has prepared, on this process's devices."""
        if backend == "auto" and self.similarity is None and weighted.nnz < _WORTH_A_DEVICE:
            backend = "cpu"
        if table := self._table_for_kernel(backend):
            return cpu_kernels.embed(weighted, table, self.start, self.settings["negatives"])
        from dvcos_jax.docvec.solvers import alternating  # The default model predicts without it.
        from dvcos_jax.docvec.solvers.base import SolverSettings, Trained

        chosen = choose_backend(backend, own_score=self.similarity is not None, alone=True)
        where = chosen.name, *chosen.devices
        if where not in self._placed:
            self._placed[where] = chosen.place(self.table)
        trained = Trained(self._placed[where], self.noise, self.start)
        settings = SolverSettings.from_stored(self.settings, self.similarity)
        return alternating.embed(weighted, trained, settings, chosen)

    def kernel_for_one(self) -> Settle | None:
        """Returns the CPU's kernel for a `Predictor`, which is quicker than its own steps."""
        table, negatives = self._table_for_kernel("cpu"), self.settings["negatives"]
        return table and partial(cpu_kernels.embed_one, table, self.start, negatives)

    def _table_for_kernel(self, backend: str) -> CosineTable | None:
        """Returns what the CPU's cosine kernel reads, or `None` if new texts need JAX."""
        objective = self.settings["objective"]
        if not objective["spherical"] or self.settings["sampled_noise"] or not runs_on_cpu(backend):
            return None
        return CosineTable(self.table, **self.noise, alpha=float(objective["scale"]))

    @cached_property
    def _placed(self) -> dict[Any, Any]:
        """The copies of `ngrams` that devices hold."""
        return {}

    def to_stored(self) -> Stored:
        """Returns the fields and arrays to save. Their names must not change."""
        fields = {"settings": self.settings, "losses": self.losses}
        if self.similarity:
            name, scores = function_name(self.similarity.function), list(self.similarity.scores)
            fields["similarity"] = {"name": name, "scores": scores}
        arrays = {
            "columns": self.columns,
            "weights": self.weights,
            "ngrams": self.ngrams,
            "start": self.start,
            **{f"noise_{name}": array for name, array in self.noise.items()},
        }
        return fields, arrays

    @classmethod
    def from_stored(
        cls,
        fields: Mapping[str, Any],
        arrays: Mapping[str, Any],
        function: Callable[..., Any] | None,
    ) -> "Embedding":
        """Reads what `to_stored` gave. `function` is the user's own score, given again."""
        model_folder.require(_is_sound(fields["settings"], fields["losses"], arrays), "vectors")
        noise = ["rows"] if fields["settings"]["sampled_noise"] else ["mean", "covariance"]
        return cls(
            columns=arrays["columns"],
            weights=arrays["weights"],
            ngrams=arrays["ngrams"],
            start=arrays["start"],
            noise={name: arrays[f"noise_{name}"] for name in noise},
            settings=fields["settings"],
            losses=fields["losses"],
            similarity=_restore_similarity(fields, function),
        )


class Neighbour(NamedTuple):
    """A training document. `label` and `text` are `None` where the model has none for it."""

    id: str | int
    similarity: float
    label: Any
    text: str | None


@dataclass(frozen=True, eq=False)
class Documents:
    """The training documents, in the order given to `fit`.

    Ids are only names. They are kept as strings, and are `numbered` if all were whole numbers.
    """

    ids: Strings
    numbered: bool
    vectors: np.ndarray
    texts: Strings | None

    @classmethod
    def of(
        cls, ids: Sequence[Any], vectors: np.ndarray, texts: Sequence[str] | None
    ) -> "Documents":
        numbered = all(
            issubclass(kind, Integral) and kind is not bool for kind in set(map(type, ids))
        )
        kept = None if texts is None else Strings.of(texts)
        return cls(Strings.of(map(str, ids)), numbered, vectors, kept)

    def nearest(self, similarities: np.ndarray, k: int) -> dict[int, Neighbour]:
        """Returns the `k` most similar by their rows, in order. NaN marks one to pass over."""
        rows = np.flatnonzero(~np.isnan(similarities))
        best = rows[np.argsort(-similarities[rows], kind="stable")[:k]]
        return {
            row: Neighbour(
                int(self.ids[row]) if self.numbered else self.ids[row],
                similarity,
                None,
                self.texts[row] if self.texts else None,
            )
            for row, similarity in zip(best.tolist(), similarities[best].tolist(), strict=True)
        }

    def to_stored(self) -> Stored:
        arrays = {"document_vectors": self.vectors, **self.ids.to_stored("document_ids")}
        if self.texts:
            arrays |= self.texts.to_stored("document_texts")
        return {"numbered_ids": self.numbered}, arrays

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Documents":
        model_folder.require(isinstance(fields["numbered_ids"], bool), "numbered_ids")
        kept = "document_texts" in arrays
        return cls(
            Strings.from_stored(arrays, "document_ids"),
            fields["numbered_ids"],
            arrays["document_vectors"],
            Strings.from_stored(arrays, "document_texts") if kept else None,
        )


def weigh(counts: sparse.csr_array, weights: np.ndarray, solver: str) -> sparse.csr_array:
    """Weights the counts in place. A square root keeps a repeated n-gram from ruling its text."""
    if solver != "sgd":  # which follows the paper
        np.sqrt(counts.data, out=counts.data)
    counts.data *= weights[counts.indices]
    return counts


def cosines(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Returns the vector's cosine with each row, or NaN where either is zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float32))
    with np.errstate(invalid="ignore"):
        return (rows @ vector) / lengths / np.linalg.norm(vector)


def document_ids(ids: Iterable[Any] | None, texts: int) -> list[Any]:
    """Checks the ids that a user gave. By default, a text's id is its place."""
    return list(range(texts)) if ids is None else as_column(ids, "ids", texts)


def _is_sound(settings: Mapping[str, Any], losses: Any, arrays: Mapping[str, Any]) -> bool:
    """Whether saved settings are whole, and agree with the arrays."""
    objective = settings["objective"]
    numbers = [
        *(objective[name] for name in ("spherical", "scale", "l2")),
        *(settings[name] for name in ("negatives", "epochs", "learning_rate", "seed")),
        *(settings.get(name, 0) for name in ("annealing", "batch_size")),
        *losses,
    ]
    return (
        all(isinstance(number, int | float) for number in numbers)
        and declared(VectorSettings)["solver"].rule.accepts(settings["solver"])
        and settings["dimensions"] == arrays["ngrams"].shape[1]
        and settings["sampled_noise"] is ("noise_rows" in arrays)
    )


def _restore_similarity(
    fields: Mapping[str, Any], function: Callable[..., Any] | None
) -> Similarity | None:
    """Checks that the user gave the function of training again, if and only if there was one."""
    stored = fields.get("similarity")
    if stored and function is None:
        raise DvcosError(
            f"This model was trained with the objective {stored['name']}, and holds no code. "
            f"Open it in Python, with load(folder, objective=...)."
        )
    if function is None:
        return None
    if not stored:
        raise DvcosError("This model was trained with a built-in objective. Load it without yours.")
    similarity = Similarity.of(function, fields["settings"]["dimensions"])
    if not scores_agree(similarity.scores, stored["scores"]):
        raise DvcosError(
            f"This `objective` gives other scores than {stored['name']} gave in training. "
            f"Load the model with that function, unchanged."
        )
    return similarity


def _name(function: Any) -> str | None:
    return None if function is None else function_name(function)


def _check_tokenizer(trained: str | None, passed: str | None) -> None:
    if trained and not passed:
        raise DvcosError(
            f"This model was trained with the tokenizer {trained}, and holds no code. "
            f"Open it in Python, with load(folder, tokenizer=...)."
        )
    if passed and not trained:
        raise DvcosError("This model was trained with our tokenizer. Load it without yours.")
    if trained != passed:
        message = f"Training used the tokenizer {trained}, not {passed}."
        warnings.warn(message, DvcosWarning, stacklevel=5)
