import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dvcos_jax import DocClassifier, DocVectorizer, load
from dvcos_jax.cli import flags, options
from dvcos_jax.cli.main import main
from dvcos_jax.data.tables import Labelled

SMALL = "--dimensions 16 --epochs 12 --out model"


@pytest.mark.parametrize(
    ("flag", "protocol"), [("", "inductive"), ("--transductive", "transductive")]
)
def test_train_and_evaluate_give_one_score(dvcos, flag, protocol):
    out, err = dvcos(f"train train.csv --test test.csv --json {flag} {SMALL}")
    trained = json.loads(out)
    assert (trained["protocol"], trained["documents"], trained["accuracy"]) == (protocol, 40, 1)
    assert f"epoch 12/12, loss {load('model').loss_curve_[-1]:.4f}, 00:00 left" in err
    evaluated = json.loads(dvcos("evaluate model test.csv --json").out)
    assert evaluated.pop("coverage_curve")[0]["covered_accuracy"] == trained["accuracy"]
    del evaluated["confused"]
    assert evaluated.items() <= trained.items()
    assert f"protocol   {protocol}" in dvcos("evaluate model test.csv").out
    assert "protocol   training set" in dvcos("evaluate model train.csv").out


def test_scores_on_a_worked_case(dvcos, classifier, topics, write_csv):
    classifier.save("model")
    texts = [
        *topics(4, 1).texts,
        topics(1).texts[0].upper(),
        "no label",
    ]  # cats, dogs, cats, dogs, cats
    write_csv("odd.csv", Labelled(texts, ["cats", "dogs", "dogs", "birds", "cats", ""]))
    out, err = dvcos("evaluate model odd.csv --json")
    scores = json.loads(out)
    assert (scores["accuracy"], scores["documents"], scores["seen_with_label"]) == (0.5, 4, 1)
    assert scores["macro_f1"] == pytest.approx((2 / 3 + 0.5 + 0) / 3)
    assert "1 of 6 rows have no label" in err
    assert "count as errors: 'birds'" in err
    assert "left out   1 more" in dvcos("evaluate model odd.csv").out


def test_a_benchmark_with_folds_is_cross_validated(dvcos):
    scores = json.loads(dvcos(f"train polarity --transductive --json {SMALL}").out)
    assert (scores["folds"], scores["documents"], scores["protocol"]) == (3, 90, "transductive")
    assert scores["accuracy"] > 0.9


def test_without_a_test_set_train_validates_and_then_fits_everything(dvcos, topics, write_csv):
    write_csv("large.csv", topics(600))
    scores = json.loads(dvcos(f"train large.csv --json {SMALL}").out)
    assert (scores["validation"], scores["documents"], scores["seen_with_label"]) == (True, 120, 0)
    assert [row["documents"] for row in scores["per_class"].values()] == [60, 60]
    assert "protocol   training set" in dvcos("evaluate model large.csv").out


def test_tags_are_scored_each_on_its_own(dvcos, topics, write_csv):
    pets, food = topics(120), topics(120, 1, ("rice", "rice", "soup"))
    texts = [f"{a} {b}" for a, b in zip(pets.texts, food.texts, strict=True)]
    tags = [f"{a};{b}" for a, b in zip(pets.labels, food.labels, strict=True)]
    write_csv("tags.csv", Labelled(texts[:90], tags[:90]))
    write_csv("more.csv", Labelled(texts[90:], tags[90:]))
    dvcos(f"train tags.csv --tag-separator ';' --no-validation {SMALL}")
    scores = json.loads(dvcos("evaluate model more.csv --json").out)
    assert (scores["precision_at_1"], len(scores["per_class"])) == (1, 4)
    assert scores["micro_f1"] > 0.95
    rows = json.loads(dvcos("predict model more.csv --json").out)["predictions"]
    assert sorted(rows[0]["prediction"]) == ["cats", "rice"]


@pytest.mark.parametrize("name", options.COMMANDS)
def test_each_commands_example_parses(name):
    example = shlex.split(options.COMMANDS[name].example.splitlines()[0])
    assert options.parser().parse_args([name, *example]).command == name


def test_a_model_remembers_its_columns(dvcos, topics, write_csv):
    write_csv("named.csv", topics(60), header=("ticket", "queue"))
    assert (
        "No score"
        in dvcos(f"train named.csv --text ticket --label queue --no-validation {SMALL}").out
    )
    assert "accuracy   100.00%" in dvcos("evaluate model named.csv").out
    assert "accuracy" in dvcos("evaluate model test.csv").out


def test_a_columns_number_is_remembered_and_never_taken_for_its_name(dvcos, topics, tmp_path):
    rows = topics(60, classes=("2", "5"))
    (tmp_path / "a.csv").write_text("".join(map("{},{}\n".format, rows.labels, rows.texts)))
    dvcos(f"train a.csv --no-header --text 2 --label 1 --no-validation {SMALL}")
    assert "pass --no-header" in dvcos("predict model a.csv", status=1).err
    assert "documents  60" in dvcos("evaluate model a.csv --no-header").out


@pytest.mark.parametrize(("ours", "theirs"), [("5 1", "5.0 1.0"), ("True False", "true FALSE")])
def test_one_value_written_by_two_programs_is_one_label(dvcos, topics, write_csv, ours, theirs):
    for name, labels in (("a.csv", ours), ("b.csv", theirs)):
        write_csv(name, Labelled(topics(60).texts, labels.split() * 30))
    assert "accuracy   100.00%" in dvcos(f"train a.csv --test b.csv {SMALL}").out


def test_a_remembered_column_settles_two_usual_names(dvcos, tmp_path):
    dvcos(f"train train.csv {SMALL}")
    (tmp_path / "more.csv").write_text("topic,text,label\nother,catsx1 catsx2,cats\n")
    assert "accuracy   100.00%" in dvcos("evaluate model more.csv").out


def test_unlabelled_rows_and_files_join_the_vectors(dvcos, topics, write_csv):
    write_csv("some.csv", Labelled(topics(60).texts, topics(50).labels + [""] * 10))
    out, err = dvcos(f"train some.csv --unlabeled test.csv --json {SMALL}")
    assert (json.loads(out)["training_documents"], json.loads(out)["unlabeled_documents"]) == (
        50,
        50,
    )
    assert "10 of 60 rows have no label" in err
    assert "100 distinct texts" in err


def test_labels_that_differ_only_in_spelling_are_one_class(dvcos, topics, write_csv):
    write_csv("typed.csv", topics(60, classes=("pos", "Pos.", "neg")))
    assert "read 'Pos.' as 'pos'" in dvcos(f"train typed.csv {SMALL}").err


@pytest.mark.slow
def test_flags_reach_the_model(dvcos):
    dvcos(
        f"train train.csv --objective l2r --seed 7 --no-label-weights --C 2 --backend xla {SMALL}"
    )
    given = {
        "objective": "l2r",
        "random_state": 7,
        "label_weights": False,
        "C": 2,
        "backend": "xla",
    }
    assert given.items() <= load("model").get_params().items()


def test_every_setting_has_a_flag():
    flagged = {name for name, setting in flags.CLASSIFIER.items() if setting.flag}
    of_files = {"missing_label", "exact_labels"}  # which tests/cli/test_label_flags.py passes
    assert flagged | of_files | {"tokenizer", "verbose"} == set(DocClassifier().get_params())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train empty.csv --out model", "empty.csv is empty"),
        ("train one.csv --out model", "one.csv: every row has the label 'a'"),
        ("train train.csv --min-documents 999 --out model", "Lower --min-documents"),
        (f"train train.csv --learning-rate 1e3 {SMALL}", "Lower --learning-rate"),
        ("train train.csv --seed -1 --out model", "--seed must be a whole number"),
        ("train train.csv --transductive --out model", "Add --test"),
        ("train imbd --out model", "no file imbd. Give a file, a folder, or one of imdb"),
        (f"train {'x' * 300} --out model", "no file xxx"),
        ("train . --out model", "is a table, and each file in a folder"),
        ("train train.csv --test none.csv --out model", "no file none.csv"),
        ("train train.csv --test polarity --out model", "has folds and no test set"),
        ("train train.csv --out .", "is not a whole model"),
        ("train train.csv --out train.csv/model", "Cannot save a model in"),
        ("train - --unlabeled - --out model", "can be read only once"),
        ("evaluate model test.csv", "there is no such folder"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(dvcos, tmp_path, write_csv, command, message):
    write_csv("empty.csv", Labelled([], []))
    write_csv("one.csv", Labelled(["x", "x y"], ["a", "a"]))
    out, err = dvcos(command, status=1)
    assert err.splitlines()[-1].startswith("dvcos: error: ")
    assert message in err.splitlines()[-1]
    assert (out, (tmp_path / "model").exists()) == ("", False)


def test_vectors_alone_cannot_be_evaluated(dvcos, topics):
    DocVectorizer(dimensions=16, epochs=12).fit(topics(60).texts).save("model")
    assert "holds vectors and no classifier" in dvcos("evaluate model test.csv", status=1).err


def test_a_second_column_is_refused(dvcos, capsys):
    with pytest.raises(SystemExit):
        dvcos("train train.csv --group a --group b --out model")
    assert "--group takes one column" in capsys.readouterr().err


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, dvcos_jax.cli.main as m; m.parser().format_help();"
        "print({'absl', 'jax', 'numba', 'numpy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_flags_change_the_fast_preset(dvcos):
    dvcos("train train.csv --test test.csv --preset fast --dimensions 16 --out model")
    assert (load("model").dimensions, load("model").epochs) == (16, 6)


@pytest.mark.slow
def test_flags_change_the_papers_preset(dvcos):
    dvcos(f"train train.csv --test test.csv --preset paper --objective l2r --annealing {SMALL}")
    model = load("model")
    assert (model.solver, model.learning_rate, model.negatives) == ("sgd", 0.025, 5)
    assert (model.dimensions, model.annealing) == (16, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes 2", "go together"),
        ("--coordinator here --processes 2 --process-id 0", "--coordinator must be as in"),
        ("--coordinator 127.0.0.1:9 --processes 2 --process-id 2", "--process-id must be from 0"),
        ("--checkpoint-minutes 0", "--checkpoint-minutes must be a positive number"),
    ],
)
def test_bad_flags_for_a_long_run_are_refused_at_once(dvcos, flags, message):
    assert message in dvcos(f"train train.csv --out model {flags}", status=1).err


@pytest.mark.parametrize("command", ["train", "multitask", "audit"])
def test_help_fits_a_screen_and_help_all_has_the_rest(command, capsys, monkeypatch):
    def listed(flag):
        with pytest.raises(SystemExit) as stop:
            main([command, flag])
        assert stop.value.code == 0
        return capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "100")
    short = listed("--help")
    assert len(short.splitlines()) <= 45
    everyday = options.COMMANDS[command].everyday.split()
    assert {*re.findall(r"(?m)^  (--[\w-]+)", short)} == {*everyday, "--help-all"}
    lines = (Path(__file__).parents[1] / "public.txt").read_text().splitlines()
    words = (line.split() for line in lines if line.startswith(f"dvcos {command} --"))
    assert {flag for _, _, flag, *_ in words} <= {*re.findall(r"--[\w-]+", listed("--help-all"))}


@pytest.mark.parametrize(
    ("message", "for_train", "for_a_task"),
    [
        ("Use `quote='none'`.", "Use --quote none.", 'Use quote = "none".'),
        ("Use `header=False`.", "Use --no-header.", "Use header = false."),
        ("`text=['a', 'b c']`", "--text a --text 'b c'", 'text = ["a", "b c"]'),
        (
            "set `missing_label='-1'`",
            "pass --missing-label=-1",
            'write missing_label = "-1" in the task',
        ),
        ("Name the `sheet`.", "Name the --sheet.", "Name the `sheet`."),
        ("`other='x'`", "`other='x'`", "`other='x'`"),
    ],
)
def test_a_message_names_the_flag_or_the_tasks_key(message, for_train, for_a_task):
    assert flags.with_flags(message, "train") == for_train
    assert flags.with_flags(message, "multitask") == for_a_task
