import pytest

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.multitask.task_file import read_task_file

TASK = '[tasks.near]\nkind = "scored_pairs"\ntrain = "near.csv"\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "near.csv").write_text("sentence1,sentence2,score\na,b,1\nc,d,4.5\n")
    (tmp_path / "odd.csv").write_text("x;y;z\ne;f;2\n")

    def run(text, encoding="utf-8"):
        (tmp_path / "tasks.toml").write_text(text, encoding)
        return read_task_file(tmp_path / "tasks.toml")

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_start_at_the_file(read, encoding, tmp_path):
    (tmp_path / "bert").mkdir()
    head = 'preset = "best"\r\n[settings]\nencoder = "bert"\nclip = "none"\n'
    (task,), preset, settings, _ = read(f"{head}{TASK}range = [0, 5]\nweight = 2", encoding)
    assert task.train == ([("a", "b"), ("c", "d")], [1, 4.5])
    assert (task.name, task.range, task.weight, preset) == ("near", [0, 5], 2, "best")
    assert settings == {"encoder": str(tmp_path / "bert"), "clip": None}


def test_columns_are_named_by_keys(read):
    (task,), _, _, _ = read(TASK.replace("near.csv", "odd.csv") + 'text = ["y", "x"]\nlabel = "z"')
    assert task.train == ([("f", "e")], [2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no task"),
        ("[[tasks]]\nkind = 1", r"such as \[tasks.mood\]"),
        ("[tasks]\nnear = 3", "Make it a table"),
        ("[tasks.a]\nkind = classification", "is not TOML.*line 2"),
        (TASK.replace("tasks.", "task."), "'task' is unknown here. Did you mean 'tasks'"),
        (TASK + "wieght = 2", r"tasks.toml, \[tasks.near\]: the key 'wieght'.*mean 'weight'"),
        (TASK + "[settings]\nlr = 2", r"\[settings\]: the key 'lr'"),
        (TASK + '[settings]\nepochs = "3"', "`epochs` must be a whole number"),
        (TASK + "dev = 3", "`dev` must be text in quotes"),
        (TASK + 'dev = "gone.csv"', "no file .*gone.csv"),
        (TASK + "range = [0, 4]", "near.csv, line 3: the score 4.5 is outside.*0 to 4"),
        (TASK + 'text = "sentence1"', "A pair has two texts"),
        (TASK + 'dev = "odd.csv"', "odd.csv.*two columns.*Name each with `text`"),
        (TASK.replace("scored_pairs", "sts"), "`kind` must be one of"),
        ('[tasks.a]\nkind = "classification"', "no examples"),
        ('[tasks.a]\nbenchmark = "imdb"', "`benchmark` must be one of"),
        (TASK.replace("near.csv", "gone.csv") + "[tasks.b]\noops = 1", "the key 'oops'"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(DvcosError, match=message):
        read(text)


@pytest.mark.parametrize("column", ["score", "Rating"])
def test_a_number_is_found_under_its_usual_names(read, tmp_path, column):
    (tmp_path / "price.csv").write_text(f"text,{column}\na,$2.50\nb,$4\n")
    (task,), _, _, _ = read('[tasks.price]\nkind = "regression"\ntrain = "price.csv"')
    assert task.train == (["a", "b"], [2.5, 4])


def test_a_dot_that_may_mark_thousands_stops_the_run_until_it_is_named(read, tmp_path):
    (tmp_path / "near.csv").write_text("text1;text2;score\na;b;990\nc;d;1.020\n")
    with pytest.raises(DvcosError, match=r"line 3: '1.020' may be 1.02 or 1020"):
        read(TASK)
    assert read(TASK + 'decimal = ","').tasks[0].train.labels == [990, 1020]


def test_groups_follow_the_rows_that_have_a_label(read, tmp_path):
    (tmp_path / "by.csv").write_text("text1,text2,score,who\na,b,,x\nc,d,1,y\ne,f,2,\n")
    with pytest.warns(DvcosWarning, match="1 of 3 rows have no label"):
        (task,), _, _, _ = read(
            TASK.replace("near.csv", "by.csv") + 'group = "who"\ndev = "near.csv"'
        )
    assert task.groups == ["y", None]
