"""Turns a task's examples into token sequences and targets, and the sequences into vectors.

In a task that labels words, a word is read at one token: its first, after any marks that lead it. A
text that is longer than `max_length` is read in overlapping windows, and each word in the window
that it is most central to.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer, Sequences
from dvcos_jax.bert.inference import sentence_vectors, token_states
from dvcos_jax.data.copies import fingerprints
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.labels import all_labels, label_matrix
from dvcos_jax.data.soft_labels import SoftLabel
from dvcos_jax.data.word_tags import labelled_words, words_of
from dvcos_jax.multitask.masking import MaskedSequences, Masker
from dvcos_jax.multitask.tasks import TaskSpec

_LEADING_MARKS = re.compile(r"( ?(?:[^\w\s]|_)+)([^\W_].*)", re.DOTALL)
_STRIDE = 0.75  # the most by which a window moves on, as a share of its width


@dataclass(frozen=True, eq=False)
class WordSequences(Sequences):
    """`Sequences`, one for each window of each text, that know where their words are read."""

    firsts: np.ndarray  # for each labelled word, its place in `ids`; or -1 if it was cut off


def tokenize(tokenizer: BertTokenizer, spec: TaskSpec, texts: list[Any]) -> Sequences:
    """Turns a task's texts, or pairs of texts, into token sequences.

    Each example gives `spec.parts` consecutive texts: two for a pair that the encoder reads apart,
    and otherwise one. Where tokens have the targets, each window counts as a text.
    """
    if spec.by_word:
        return tokenize_words(tokenizer, texts, spec.windowed)
    if spec.is_masked:
        return replace(tokenizer.with_prompt("").tokenize(texts), first_windows=None)
    if spec.parts == 2:
        return tokenizer.tokenize(_texts_of_pairs(texts))
    if texts and isinstance(texts[0], tuple):
        return tokenizer.tokenize([first for first, _ in texts], [second for _, second in texts])
    return tokenizer.tokenize(texts)


def tokenize_to_score(
    tokenizer: BertTokenizer, spec: TaskSpec, texts: list[Any], vocabulary: int
) -> Sequences:
    """Does `tokenize`, and hides the tokens that a masked language model is scored on."""
    sequences = tokenize(tokenizer, spec, texts)
    return Masker.of(tokenizer, vocabulary).for_scoring(sequences) if spec.is_masked else sequences


def _texts_of_pairs(pairs: list[Any]) -> list[str]:
    """Lays pairs end to end. A lone text, as in SimCSE, is a pair with itself."""
    return [text for x in pairs for text in ((x, x) if isinstance(x, str) else x)]


def encode_targets(spec: TaskSpec, examples: Examples) -> np.ndarray:
    """Returns what the loss compares with. See `losses.Batch`.

    A row is one example, or one word. A far-out score is moved to the end of the task's range.
    """
    if spec.is_masked:  # They change with each batch.
        return np.zeros(0, np.int32)
    if spec.by_cosine:
        numbers = np.unique(fingerprints(_texts_of_pairs(examples.texts)), return_inverse=True)[1]
        return numbers.reshape(-1, 2).astype(np.int32)
    if not spec.classes:
        return np.clip(examples.labels, *spec.range or ()).astype(np.float32)
    truth = label_probabilities(spec, examples)
    is_a_row = spec.has_tags or isinstance(examples.labels[0], SoftLabel)
    return truth if is_a_row else truth.argmax(axis=1).astype(np.int32)


def label_probabilities(spec: TaskSpec, examples: Examples) -> np.ndarray:
    """Returns float32 `[rows, classes]`, which for labels that are not soft is zeros and ones."""
    if not isinstance(examples.labels[0], SoftLabel):
        return one_hot_labels(spec, examples)[0][:, : spec.outputs].astype(np.float32)
    match, columns = spec.label_matcher(), {name: n for n, name in enumerate(spec.classes)}
    truth = np.zeros(
        (len(examples.labels), spec.outputs + 1), np.float32
    )  # The last is for others.
    for row, label in zip(truth, examples.labels, strict=True):
        np.add.at(row, [columns.get(match(x), -1) for x in label.classes], label.probabilities)
    return truth[:, :-1]


def class_counts(spec: TaskSpec, targets: np.ndarray) -> np.ndarray:
    return targets.sum(axis=0) if targets.ndim > 1 else np.bincount(targets, minlength=spec.outputs)


def one_hot_labels(spec: TaskSpec, examples: Examples) -> tuple[np.ndarray, list[Any]]:
    """Returns a boolean `[rows, labels]`, and the labels: the classes, then any unseen ones."""
    rows = spec.match_labels(examples.labels)
    labels = list(dict.fromkeys(chain(spec.classes, all_labels(rows))))
    if not spec.has_tags:
        rows = [(label,) for label in all_labels(rows)]
    return label_matrix(rows, labels).astype(bool).toarray(), labels


def embed_examples(
    bert: Bert, pooling: str, sequences: Sequences, parts: int, verbose: bool = False
) -> np.ndarray:
    """Embeds the examples with no dropout, and returns `[examples, parts, width]`.

    `sequences` comes from `tokenize`, so each example is `parts` consecutive texts. Each word or
    masked token is an example too, and a word that was cut off gets NaN.
    """
    if isinstance(sequences, MaskedSequences):
        return token_states(bert, sequences, verbose)[sequences.places, None]
    if isinstance(sequences, WordSequences):
        vectors = token_states(bert, sequences, verbose)[sequences.firsts]
        vectors[sequences.firsts < 0] = np.nan
        return vectors[:, None]
    vectors = embed_sequences(bert, pooling, replace(sequences, first_windows=None), verbose)
    return sequences.mean_of_windows(vectors).reshape(-1, parts, bert.config.hidden_size)


def embed_sequences(bert: Bert, pooling: str, sequences: Sequences, verbose: bool) -> np.ndarray:
    """Runs the encoder over the sequences in batches, and returns `[sequences, width]`.

    The experiments put their cache in its place.
    """
    return sentence_vectors(bert, sequences, (pooling,), verbose=verbose)


def tokenize_words(
    tokenizer: BertTokenizer, texts: Sequence[str], windowed: bool = True
) -> WordSequences:
    """Tokenizes each word on its own, and puts each window between the two special tokens.

    Models from before format 3 are not `windowed`. They cut a long text, and read a word at its
    very first token.
    """
    # Some tokenizers spell a word differently after a space.
    spaced = [[" " * bool(n) + word for n, word in enumerate(words_of(text))] for text in texts]
    parts = {word: _split_marks(word) if windowed else ("", word) for word in set(chain(*spaced))}
    (opening, closing), pieces = _tokenize_alone(tokenizer, set(chain(*parts.values())))

    width = tokenizer.max_length - 2
    ids: list[int] = []
    offsets, firsts, truncated = [0], [], []
    for text, words in zip(texts, spaced, strict=True):
        tokens: list[int] = []
        places = []
        for word in words:
            marks, rest = parts[word]
            tokens += pieces[marks]
            places.append(len(tokens))
            # A blank word, or one of characters that the tokenizer drops, still needs a token.
            tokens += pieces[rest] or [closing]
        starts = _window_starts(len(tokens), width) if windowed else np.zeros(1, int)
        read = np.array([places[number] for number in labelled_words(text)], int)
        window = np.searchsorted((starts[:-1] + starts[1:] + width) // 2, read, "right")
        within = read - starts[window]
        firsts.append(np.where(within < width, len(ids) + window * (width + 2) + 1 + within, -1))
        for start in starts:
            ids += [opening, *tokens[start : start + width], closing]
            offsets.append(len(ids))
            truncated.append(starts[-1] + width < len(tokens))
    return WordSequences(
        ids=np.array(ids, np.int32),
        type_ids=np.zeros(len(ids), np.int8),
        offsets=np.array(offsets),
        truncated=np.array(truncated, bool),
        max_length=tokenizer.max_length,
        pad_id=tokenizer.pad_id,
        firsts=np.concatenate([np.zeros(0, int), *firsts]),
    )


def _split_marks(word: str) -> tuple[str, str]:
    """Returns a word's leading marks, and the rest as if a space stood between the two.

    So `(Oslo` is read at the token of `Oslo`, though a tokenizer may spell it otherwise there.
    """
    match = _LEADING_MARKS.match(word)
    return (match[1], f" {match[2]}") if match else ("", word)


def _tokenize_alone(
    tokenizer: BertTokenizer, words: Iterable[str]
) -> tuple[list[int], dict[str, list[int]]]:
    """Returns the two special tokens, and the tokens of each word."""
    words = ["", *words]
    alone = replace(tokenizer, prompt="", windowed=False).tokenize(words)
    return alone.ids[:2].tolist(), {
        word: ids[1:-1].tolist()
        for word, ids in zip(words, np.split(alone.ids, alone.offsets[1:-1]), strict=True)
    }


def _window_starts(tokens: int, width: int) -> np.ndarray:
    """Spreads as few windows over the tokens as overlap enough, from the first to the last."""
    beyond = max(tokens - width, 0)
    moves = math.ceil(beyond / int(_STRIDE * width))
    return np.arange(moves + 1) * beyond // max(moves, 1)


def split_by_text(rows: Any, texts: Sequence[str]) -> list[Any]:
    """Cuts a list or an array with an item for each labelled word into one for each text."""
    ends = np.cumsum([0, *(len(labelled_words(text)) for text in texts)]).tolist()
    return [rows[ends[number] : ends[number + 1]] for number in range(len(texts))]
