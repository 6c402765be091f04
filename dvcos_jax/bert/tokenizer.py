"""`BertTokenizer`, which takes texts and pairs to token ids."""

import json
import math
import re
import warnings
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np
import tokenizers

from dvcos_jax.bert.checkpoint import Checkpoint, Name, json_bytes, write_files
from dvcos_jax.bert.inputs import Sequences, Tokens
from dvcos_jax.bert.tokenizer_files import export_config, read_definition, stated_length
from dvcos_jax.bert.windows import Frame, in_windows
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import as_path
from dvcos_jax.data.arguments import Texts, as_texts
from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.settings.fields import whole

_CHUNK = 1024  # texts whose encodings exist at one time, as they are far larger than their ids
_SAMPLE, _SAMPLED_LENGTH = 1000, 1000  # texts, and characters of each, that show a script
_WORD = re.compile(r"[^\s!-@\[-`{-~]+")  # between spaces, ASCII's marks and digits
_SHORTEST = 5  # [CLS] a [SEP] b [SEP]


@dataclass(frozen=True)
class BertTokenizer:
    """Turns texts, or pairs of them, into the token ids of a checkpoint.

    Make one with `from_pretrained`. `max_length` counts the special tokens. A multitask model's
    tokenizer has its encoder's `prompt`, which goes before each text, or before a pair's first.

    >>> tokenizer = BertTokenizer.from_pretrained(checkpoint)
    >>> tokenizer(["cats"], pairs=["dogs"]).token_type_ids.tolist()
    [[0, 0, 0, 1, 1, 0, 0, 0]]
    """

    definition: str = field(repr=False)  # a tokenizer.json with no padding or truncation
    max_length: int
    pad_id: int = 0
    prompt: str = ""
    windowed: bool = False  # whether `tokenize` gives a long text in windows, and does not cut it

    @classmethod
    def from_pretrained(
        cls, name: Name, *, revision: str | None = None, max_length: int | None = None
    ) -> Self:
        """Reads `tokenizer.json`, or else `vocab.txt`. The length is by default the model's."""
        return cls.from_checkpoint(Checkpoint.find(name, revision), max_length)

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, max_length: int | None, lowercase: bool = False
    ) -> Self:
        definition, pad_id = read_definition(checkpoint, lowercase)
        usual, most = stated_length(checkpoint)
        tokenizer = cls(json.dumps(definition), usual, pad_id)
        tokenizer = tokenizer.cut_at(usual if max_length is None else max_length, most)
        try:
            _engine(tokenizer.definition, None)
        except Exception as error:  # tokenizers raises the base class
            raise DvcosError(
                f"Cannot read the tokenizer of {checkpoint.name}: {error}. Download or copy it "
                f"again, or upgrade tokenizers."
            ) from error
        return tokenizer

    def cut_at(self, max_length: int, most: float = math.inf) -> Self:
        """Returns a tokenizer with another limit, which may not be above `most`."""
        whole(_SHORTEST, most).check("max_length", max_length)
        return replace(self, max_length=int(max_length))

    def with_prompt(self, prompt: str) -> Self:
        return replace(self, prompt=prompt)

    def save_pretrained(self, folder: Name) -> None:
        """Writes `tokenizer.json` and `tokenizer_config.json`, which transformers loads."""
        definition = json.loads(self.definition)
        config = export_config(definition, self.max_length, self.pad_id)
        files = {"tokenizer.json": definition, "tokenizer_config.json": config}
        write_files(as_path(folder), {name: json_bytes(file) for name, file in files.items()})

    def __call__(self, texts: Texts, pairs: Texts | None = None) -> Tokens:
        """Returns one padded batch, for `bert(*tokens)`. It is `encode(texts, pairs).pad()`."""
        return self.encode(texts, pairs).pad()

    def encode(self, texts: Texts, pairs: Texts | None = None) -> Sequences:
        """Returns unpadded sequences: `[CLS] text [SEP]`, or `[CLS] text [SEP] second [SEP]`.

        Other architectures have special tokens of their own. `pairs` holds each text's second. A
        sequence that is too long loses its end, or the end of its longer part, and a warning counts
        those.
        """
        seconds = None if pairs is None else as_texts(pairs, "pairs")
        sequences = replace(self, windowed=False).tokenize(as_texts(texts, "texts"), seconds)
        self.warn_of_cuts(int(sequences.truncated.sum()), len(sequences))
        return sequences

    def tokenize(self, texts: list[str], seconds: list[str] | None = None) -> Sequences:
        """Does `encode` for lists of strings, and leaves the warning of cuts to the caller."""
        inputs: list[Any] = [_clean(self.prompt + text) for text in texts]
        if seconds is not None:
            if len(seconds) != len(texts):
                raise DvcosError(
                    f"There are {len(texts):,} texts and {len(seconds):,} pairs. Give each text "
                    f"its second."
                )
            inputs = list(zip(inputs, map(_clean, seconds), strict=True))

        ids = [np.zeros(0, np.int32)]
        types = [np.zeros(0, np.int8)]
        lengths = [0]
        truncated = np.zeros(len(inputs), bool)
        for start in range(0, len(inputs), _CHUNK):
            found = _engine(self.definition, None).encode_batch(inputs[start : start + _CHUNK])
            too_long = [i for i, encoding in enumerate(found) if len(encoding) > self.max_length]
            if too_long and not self.windowed:
                cutter = _engine(self.definition, self.max_length)
                cut = cutter.encode_batch([inputs[start + i] for i in too_long])
                for i, encoding in zip(too_long, cut, strict=True):
                    found[i] = encoding
                    truncated[start + i] = True
            lengths += map(len, found)
            ids.append(np.fromiter(chain.from_iterable(e.ids for e in found), np.int32))
            types.append(np.fromiter(chain.from_iterable(e.type_ids for e in found), np.int8))
        sequences = Sequences(
            ids=np.concatenate(ids),
            type_ids=np.concatenate(types),
            offsets=np.cumsum(lengths),
            truncated=truncated,
            max_length=self.max_length,
            pad_id=self.pad_id,
        )
        long = np.flatnonzero(sequences.lengths > self.max_length)
        if not len(long):
            return sequences
        firsts = None if seconds is None else [inputs[row][0] for row in long]
        return in_windows(sequences, long, self._frame(), firsts and self._lengths(firsts))

    def _frame(self) -> Frame:
        alone, prompted, pair = self._lengths(["", _clean(self.prompt).rstrip(), ("", "")])
        return Frame(before=prompted - alone // 2, between=pair - alone, after=alone // 2)

    def _lengths(self, inputs: list[Any]) -> list[int]:
        engine = _engine(self.definition, None)
        return [len(engine.encode_batch([x])[0]) for x in inputs]

    def special_ids(self) -> dict[str, int]:
        """Returns the id of each token that stands for no text, such as `[MASK]`."""
        added = json.loads(self.definition)["added_tokens"]
        return {token["content"]: token["id"] for token in added if token["special"]}

    def unknown_share(self, texts: list[str]) -> float:
        """Returns the share of a text's letters that become the unknown token, on average.

        Letters are counted, as one such token may stand for a whole sentence that has no spaces.
        """
        unknown = _unknown_id(self.definition)
        sample = sorted({text[:_SAMPLED_LENGTH] for text in texts})
        rows = list(filter(None, map(_WORD.findall, sample[:: len(sample) // _SAMPLE + 1])))
        if unknown is None or not rows:
            return 0.0
        words = list(set(chain.from_iterable(rows)))
        found = _engine(self.definition, None).encode_batch(["", *map(_clean, words)])
        lost = {
            word: len(word) * list(pieces.ids).count(unknown) / max(len(pieces) - len(found[0]), 1)
            for word, pieces in zip(words, found[1:], strict=True)
        }
        return float(np.mean([sum(lost[w] for w in row) / sum(map(len, row)) for row in rows]))

    def warn_of_cuts(self, count: int, total: int, what: str = "texts") -> None:
        if count:
            message = f"{count:,} of {total:,} {what} were cut to {self.max_length} tokens."
            warnings.warn(f"{message} `max_length` sets the limit.", DvcosWarning, stacklevel=3)


def _clean(text: str) -> str:
    """Replaces what the tokenizer would mishandle in a text.

    A column break becomes a space, since BERT would delete it and join the words beside it. Half a
    surrogate pair is no character, and becomes the replacement mark.
    """
    text = text.replace(COLUMN_BREAK, " ")
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@lru_cache(maxsize=8)
def _unknown_id(definition: str) -> int | None:
    model = json.loads(definition)["model"]
    if model.get("unk_token"):
        return model["vocab"].get(model["unk_token"])
    return model.get("unk_id")  # as a Unigram states it


@lru_cache(maxsize=8)
def _engine(definition: str, max_length: int | None) -> Any:
    """Builds the `tokenizers` library's tokenizer, which cuts at `max_length` if one is given.

    The cut is set through the JSON, which stayed the same when tokenizers 1.0 renamed the ways to
    set truncation and added `compile`.
    """
    if max_length is not None:
        rule = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
        truncation = {"truncation": rule | {"max_length": max_length}}
        definition = json.dumps(json.loads(definition) | truncation)
    engine = tokenizers.Tokenizer.from_str(definition)
    return engine.compile() if hasattr(engine, "compile") else engine
