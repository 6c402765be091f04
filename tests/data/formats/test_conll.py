"""Files of labelled words, in the layouts that people have, all give the same sentences."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.data.columns import WordLayout
from dvcos_jax.data.examples import read_examples
from dvcos_jax.data.streams import TextStream
from dvcos_jax.data.word_tags import labelled_words, scheme_of, tags_of_words, words_of

TEXTS = ['Text " Ida Moss " today', "# 1 in Bad Ems , #Ems", "Go", '" Gent is near Lier']
TAGS = [
    ("O", "O", "B-PER", "I-PER", "O", "O"),
    ("O", "O", "O", "B-LOC", "I-LOC", "O", "B-LOC"),
    ("O",),
    ("O", "B-LOC", "O", "O", "B-LOC"),
]
SENTENCES = [
    list(zip(text.split(), tags, strict=True)) for text, tags in zip(TEXTS, TAGS, strict=True)
]


def blocks(line, before=""):
    return "\n".join(
        before + "".join(line.format(*word, n=n) + "\n" for n, word in enumerate(sentence, 1))
        for sentence in SENTENCES
    )


def table(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def records(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def spans_of(sentence):
    words, tags = zip(*sentence, strict=True)
    for kind, start, end in scheme_of(["B"]).entities(tags):
        yield [len(" ".join([*words[:start], ""])), len(" ".join(words[:end])), kind]


NUMBERED = [(number, *word) for number, sentence in enumerate(SENTENCES) for word in sentence]
GAPPED = [("Word", "Tag"), *(row for sentence in SENTENCES for row in (*sentence, ("", "")))]
FIRST_ONLY = [
    ("" if place else f"Sentence: {number}", word, "NN", tag)
    for number, sentence in enumerate(SENTENCES)
    for place, (word, tag) in enumerate(sentence)
]
SPANS = [(text, list(spans_of(words))) for text, words in zip(TEXTS, SENTENCES, strict=True)]
OBJECTS = [
    (text, [dict(zip(("start_offset", "end_offset", "label"), s, strict=True)) for s in spans])
    for text, spans in SPANS
]
LISTS = [(text.split(), list(tags)) for text, tags in zip(TEXTS, TAGS, strict=True)]
FILES = {
    "tabs.conll": blocks("{}\t{}"),
    "windows.conll": "\ufeff\n" + blocks("{}\t{}\t").replace("\n", "\r\n") + "\r\n\r\n",
    "2003.conll": "-DOCSTART- -X- -X- O\n\n" + blocks("{} NN B-NP {}"),
    "eng.train": "-DOCSTART- O\n" + blocks("{}   {}"),
    "comments.txt": blocks("{} {}", "# newdoc\n# text = a b\n"),
    "counted.tsv": blocks("{n}\t{}\t{}", "#\tsource\n"),
    "header.tsv": "text\tlabel\n" + blocks("{}\t{}"),
    "german.tsv": "Wort\tMarke\n" + blocks("{}\t{}"),
    "treebank.conllu": blocks("{n}\t{}\t_\t{}" + "\t_" * 6, "# id = 1\n1-2\tdu" + "\t_" * 8 + "\n"),
    "gaps.csv": table(GAPPED),
    "gaps-and-semicolons.csv": table(GAPPED, delimiter=";"),
    "commas.txt": table(GAPPED),
    "quoted.tsv": table(GAPPED, delimiter="\t", quoting=csv.QUOTE_ALL),
    "stray-gap.csv": table([("sent_id", "word", "tag"), NUMBERED[0], (), *NUMBERED[1:]]),
    "numbered.csv": table([("sentence_id", "words", "labels"), *NUMBERED]),
    "pandas.tsv": table([("sentence", "token", "ner"), *NUMBERED], delimiter="\t"),
    "first-only.csv": table([("Sentence #", "Word", "POS", "Tag"), *FIRST_ONLY]),
    "numbered.jsonl": records({"id": n, "word": word, "tag": tag} for n, word, tag in NUMBERED),
    "lists.jsonl": records(
        {"tokens": w, "pos_tags": [0] * len(w), "ner_tags": t} for w, t in LISTS
    ),
    "columns.json": json.dumps({"tokens": [w for w, _ in LISTS], "tags": [t for _, t in LISTS]}),
    "lists.csv": table([("tokens", "tags"), *LISTS]),
    "spaces.tsv": table(
        [("text", "tags"), *((" ".join(w), " ".join(t)) for w, t in LISTS)], delimiter="\t"
    ),
    "doccano.jsonl": records({"text": text, "label": spans} for text, spans in SPANS),
    "objects.jsonl": records({"text": text, "entities": spans} for text, spans in OBJECTS),
    "with-text.jsonl": records(
        {"text": " ".join(words), "tokens": words, "ner_tags": tags} for words, tags in LISTS
    ),
    "objects.csv": table(
        [
            ("text", "label"),
            *(
                (
                    text,
                    json.dumps([{"start": a, "end": b, "labels": [kind]} for a, b, kind in spans]),
                )
                for text, spans in SPANS
            ),
        ]
    ),
    "spans.csv": table([("text", "label"), *SPANS]),
}


@pytest.fixture
def write(tmp_path):
    def run(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return run


def to_predict(path, **options):
    stream = TextStream(path, WordLayout(**options))
    return [list(words_of(text)) for _, _, texts in stream for text in texts]


@pytest.mark.parametrize("name", FILES)
def test_each_layout_gives_the_same_sentences(write, name):
    path = write(name, FILES[name])
    examples, columns, _ = read_examples(path, WordLayout())
    assert examples == (TEXTS, TAGS)
    assert to_predict(path) == [text.split() for text in TEXTS]
    for other in ("2003.conll", "tabs.conll", "lists.jsonl", "doccano.jsonl"):
        found, *_ = read_examples(write(other, FILES[other]), WordLayout(remembered=columns))
        assert found == (TEXTS, TAGS)


@pytest.mark.parametrize("options", [{"format": "conll"}, {"header": False, "text": ["1"]}])
def test_a_pipe_of_words_gives_sentences(write, monkeypatch, options):
    with Path(write("a", "to\tO\nGent\tB-LOC\n\nGo\tO\n")).open() as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert to_predict("-", **options) == [["to", "Gent"], ["Go"]]


def test_a_title_is_no_word(write):
    path = write("a.tsv", "Export\tMay\nword\ttag\nto\tO\nGent\tB-LOC\n\nGo\tO\n")
    with pytest.warns(DvcosWarning, match="line 2 is the header"):
        assert read_examples(path, WordLayout())[0].texts == ["to Gent", "Go"]


def test_short_texts_with_several_labels_are_not_joined_at_a_gap(write):
    path = write("a.csv", "text,tags\n" + "Go,O\n" * 20 + ",\nBad Ems,B-LOC I-LOC\n")
    assert read_examples(path, WordLayout())[0].texts == ["Go"] * 20 + ["Bad Ems"]


def test_a_workbook_with_empty_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in GAPPED:
        book.active.append([int(cell) if cell == "1" else cell or None for cell in row])
    book.save(tmp_path / "a.xlsx")
    assert read_examples(str(tmp_path / "a.xlsx"), WordLayout())[0] == (TEXTS, TAGS)


@pytest.mark.parametrize("header", [True, False])
def test_conlls_columns_are_named_by_number_and_remembered(write, header):
    path = write("a.conll", blocks("{} {} X"))
    examples, columns, _ = read_examples(path, WordLayout(text=["1"], label="2", header=header))
    assert examples == read_examples(path, WordLayout(remembered=columns))[0] == (TEXTS, TAGS)


def test_words_with_no_labels_are_sentences_and_prose_is_not(write):
    assert to_predict(write("a.txt", blocks("{}"))) == [text.split() for text in TEXTS]
    assert to_predict(write("b.txt", "Plan B\nPlan B\nso I\n")) == [["Plan", "B"]] * 2 + [
        ["so", "I"]
    ]
    assert to_predict(write("c.txt", "a b c\n\nd e f\n")) == [[*"abc"], [], [*"def"]]


def test_one_record_of_words_is_one_row_and_every_token_is_a_word(write):
    tokens = ["to", " ", "Bad Ems", ""]
    path = write("a.jsonl", records([{"tokens": tokens, "ner_tags": ["O", "O", "B-LOC", "O"]}]))
    assert to_predict(path) == [["to", "", "Bad Ems", ""]]
    assert read_examples(path, WordLayout())[0].labels == [("O", "O", "B-LOC", "O")]


def test_a_sentence_has_the_group_of_its_words(write):
    rows = [("sentence_id", "word", "tag", "author"), *((*row, row[0] // 2) for row in NUMBERED)]
    found = read_examples(write("a.csv", table(rows)), WordLayout(group="author"))
    assert found.groups == ["0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", table([("word", "tag"), *(r[1:] for r in NUMBERED)]), "every text is one word"),
        ("a.conll", "a O\nb O\nBad Ems B-LOC\n", "line 3: the line has 3 fields, and most have 2"),
        ("a.conll", "# nothing\n", "has no words"),
        ("a.csv", "text,tags\na,O\na b,O\n", "line 3: the text has 2 words, and 1 labels"),
        ("a.csv", "word,tag\nto,\nsee,\nGent,B-LOC\n,\nGo,\n", "line 2: most words have an empty"),
        ("a.jsonl", '{"text": "a", "label": [[0, 4, "X"]]}', r"line 1: \[0, 4, 'X'\] is no span"),
        ("a.jsonl", '{"text": "我住在北京", "label": [[3, 5, "X"]]}', "1 of 1 spans cut a word"),
        ("a.jsonl", '{"text": "a", "label": {"a": 1}}', "Give a list with a label for each word"),
    ],
)
def test_a_fault_is_named(write, name, text, message):
    with pytest.raises(DvcosError, match=message):
        read_examples(write(name, text), WordLayout())


def test_a_span_takes_its_whole_words_and_a_rare_misfit_labels_none(write):
    rows = [{"text": " to  (Bad Ems), Ida's", "label": [[16, 19, "PER"], [6, 13, "LOC"]]}] * 30
    rows.append({"text": "Gent/Lier or", "label": [[0, 4, "LOC"], [5, 9, "LOC"]]})
    with pytest.warns(DvcosWarning, match="2 of 62 spans cut a word or share one.*line 31"):
        (texts, tags), *_ = read_examples(write("a.jsonl", records(rows)), WordLayout())
    assert (texts[0], tags[0]) == ("to (Bad Ems), Ida's", ("O", "B-LOC", "I-LOC", "B-PER"))
    assert (list(labelled_words(texts[-1])), tags[-1]) == ([1], ("O",))


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.text("aé😀(", min_size=1), st.sampled_from(["O", "B-x", "I-x"]))))
def test_spans_come_back_as_the_entities_that_they_were_made_from(sentence):
    sentence = [*sentence, ("a", "B-y")]
    words, tags = zip(*sentence, strict=True)
    (found,) = tags_of_words("a", [" ".join(words)], [list(spans_of(sentence))], ["a"])
    entities = scheme_of(tags).entities
    assert list(entities(found)) == list(entities(tags))


def test_tags_have_one_spelling_and_a_placeholder_labels_no_word(write):
    path = write("a.csv", "text,tags\na b c d,O O o B-x\na b c,0 -100 B-x\na b,n/a\n")
    with pytest.warns(DvcosWarning, match="'o' as 'O'|1 of 3 rows have no label"):
        (texts, tags), *_ = read_examples(path, WordLayout())
    assert tags == [("O", "O", "O", "B-x"), ("O", "B-x")]
    assert list(labelled_words(texts[1])) == [0, 2]
