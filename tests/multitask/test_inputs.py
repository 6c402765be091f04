"""Every word gets a label, read at the right token, however long its text is."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dvcos_jax import DvcosWarning, load
from dvcos_jax.bert import BertTokenizer
from dvcos_jax.cli.main import main
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.word_tags import join_words
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.batches import WordStream
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.dev_sets import split_dev_sets
from dvcos_jax.multitask.inputs import tokenize_words
from dvcos_jax.multitask.task_file import read_task_file

SLOTS = {"cats": "B-cat", "dogs": "B-dog", "a": "O", "b": "O"}
# Each word, and the letters at which it is read.
READ_AT = {"cats": "cats", "xyz": "x", "a,b": "a", '("dogs),': "dogs", "b a": "b", "#": "#"}


@pytest.fixture(scope="module")
def tokenizer(flat_bert):
    return BertTokenizer.from_pretrained(flat_bert, max_length=9)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from(list(READ_AT)), max_size=12), min_size=1, max_size=5))
def test_each_label_is_learnt_once_at_its_words_first_letters(tokenizer, texts):
    letters = [READ_AT[word] for text in texts for word in text]
    tokens = tokenizer.tokenize(letters).pad().input_ids[:, 1]  # They serve as the labels.
    sequences = tokenize_words(tokenizer, list(map(join_words, texts)))
    assert sequences.lengths.max() <= 9
    np.testing.assert_array_equal(sequences.ids[sequences.firsts], tokens)
    shares = []
    stream = WordStream(sequences, tokens, len(sequences), 20, 1, (0,))
    for packed, targets, own, *_ in stream.micro_batches(0):
        np.testing.assert_array_equal(packed.ids.ravel()[own > 0], targets[own > 0])
        shares += own[own > 0].tolist()
    assert shares == pytest.approx([1 / max(len(letters), 1)] * len(letters))


def test_a_short_text_has_the_tokenizers_own_tokens_and_no_prompt(tokenizer):
    texts = ["cats (xyz)", "", "a,b"]
    found = tokenize_words(tokenizer.with_prompt("q "), texts)
    np.testing.assert_array_equal(found.ids, tokenizer.tokenize(texts).ids)


def test_byte_level_tokens_spell_a_marked_word_as_they_do_the_bare_one():
    vocabulary = ["<s>", "<pad>", "</s>", *"Ġto(#),", "to", "Ġto"]
    ends = {"cls": ["<s>", 0], "sep": ["</s>", 2], "trim_offsets": True, "add_prefix_space": False}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "post_processor": {"type": "RobertaProcessing", **ends},
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(vocabulary)},
            "merges": ["t o", "Ġ to"],
        },
    }
    tokenizer = BertTokenizer(json.dumps(definition), 32, 1)
    found = tokenize_words(tokenizer, ["to to (to), #to", "(to"])
    assert [vocabulary[token] for token in found.ids[found.firsts]] == ["to", *["Ġto"] * 4]


@pytest.mark.parametrize("words", [41, 42, 70, 71, 500])
def test_a_word_of_a_long_text_has_context_on_both_sides(tokenizer, words):
    sequences = tokenize_words(tokenizer.cut_at(42), ["a " * words])
    before = sequences.firsts % 42 - 1
    numbers = np.arange(words)
    assert (before >= np.minimum(numbers, 5)).all()
    assert (39 - before >= np.minimum(numbers[::-1], 5)).all()
    assert not sequences.truncated.any()


def test_an_earlier_model_cuts_a_text_and_reads_a_word_at_its_mark(tokenizer):
    sequences = tokenize_words(tokenizer, ["(a) xyz xyz cats", "b"], windowed=False)
    assert sequences.firsts.tolist() == [1, 4, 7, -1, 10]
    assert sequences.truncated.tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "header", "start", "word", "end"),
    [
        ("a.conll", "", "-DOCSTART- O\n\n", "{word} {tag}\n", "\n"),
        ("a.conll", "", "# newdoc id = {doc}\n", "{word}\t{tag}\n", "\n"),
        ("a.csv", "sentence_id,word,tag\n", ",-DOCSTART-,O\n", "{doc}{n},{word},{tag}\n", ""),
        ("a.csv", "doc_id,word,tag\n", "", "{doc},{word},{tag}\n", "\n"),
    ],
)
def test_a_dev_set_is_held_out_in_whole_documents(tmp_path, name, header, start, word, end):
    lines = [header]
    for doc in "abcdefghijkl":
        lines.append(start.format(doc=doc))
        for n in "vwxyz":
            words = {f"name{doc}": "B-PER", "saw": "O", f"thing{n}": "O"}
            words = {"the": "O", "end": "O"} if n == "z" else words  # Every document has this.
            lines += [*(word.format(doc=doc, n=n, word=w, tag=t) for w, t in words.items()), end]
    (tmp_path / name).write_text("".join(lines))
    (tmp_path / "a.toml").write_text(f'[tasks.a]\nkind = "token_classification"\ntrain = "{name}"')
    tasks = check_tasks(read_task_file(tmp_path / "a.toml").tasks, "joint")
    with pytest.warns(DvcosWarning, match="of its 60 examples are held out"):
        (task,), _ = split_dev_sets(tasks, Seen())
    trained, held = ({text.split()[0] for text in rows.texts} for rows in (task.train, task.dev))
    assert held - {"the"}
    assert not trained & held


@pytest.fixture(scope="module")
def folder(tmp_path_factory, flat_bert):
    """Holds a model of texts whose only dogs lie beyond `max_length`. Some words have no label."""
    rng = np.random.default_rng(0)
    texts = [[*rng.choice(["cats", "a", "b"], 9), *rng.choice(list(SLOTS), 9)] for _ in range(40)]
    tags = [[SLOTS[word] if rng.random() < 0.8 else "-100" for word in text] for text in texts]
    task = Task("slots", "token_classification", (texts, tags), (texts[:5], tags[:5]))
    folder = tmp_path_factory.mktemp("words")
    options = {"frozen": True, "steps": 200, "head_learning_rate": 0.1, "max_length": 9}
    with pytest.warns(DvcosWarning, match="'-100' as no label"):
        train([task], encoder=flat_bert, out=folder, **options)
    return folder


@pytest.mark.slow
def test_a_long_text_is_learnt_and_labelled_to_its_end(folder):
    model = load(folder)
    assert model.classes() == ["B-cat", "B-dog", "O"]
    words = np.random.default_rng(1).choice(list(SLOTS), 200).tolist()
    (found,) = model.predict([words])
    assert np.mean([SLOTS[word] == label for word, label in zip(words, found, strict=True)]) > 0.9
    scores = model.evaluate([words[:7]], [[None, *model.predict([words[:7]])[0][1:]]])
    assert scores["word_accuracy"] == 1


@pytest.mark.slow
def test_the_command_and_python_label_each_given_token(folder, tmp_path, capsys):
    tokens = ["cats", " ", "dogs a", "b"]
    (tmp_path / "a.jsonl").write_text(json.dumps({"tokens": tokens, "other": [1, 2, 3, 4]}))
    assert main(["predict", str(folder), str(tmp_path / "a.jsonl")]) == 0
    row = json.loads(capsys.readouterr().out)
    assert (row["tokens"], len(row["prediction"])) == (tokens, 4)
    assert row["prediction"] == load(folder).predict([tokens])[0]
