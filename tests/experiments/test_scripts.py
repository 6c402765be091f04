"""Every script runs with `--quick` on toy corpora, and writes results that `report` can read.

`make test-slow` installs the peers. `make parity` runs the tests with `torch` in their names.
"""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from dvcos_jax import DocClassifier
from experiments import report
from experiments.shared import bert_steps

slow = pytest.mark.slow
needs_peers = pytest.mark.skipif(not find_spec("gensim"), reason="Run `make peers`.")
needs_torch = pytest.mark.skipif(not find_spec("torchjd"), reason="`make parity` runs it.")
TASKS = ("sst", "quora", "sts")


def test_no_script_is_left_out():
    scripts = {path.stem for path in Path(report.__file__).parent.glob("[a-z]*.py")}
    tested = re.findall(r'(?:quick|run_script)\(\s*"(\w+)"', Path(__file__).read_text("utf-8"))
    assert set(tested) == scripts


@pytest.fixture
def quick(run_script, tmp_path):
    """Gives the runs in the script's results files, by their keys with no identity."""

    def run(script, *flags, **options):
        run_script(script, "--quick", *flags, **options)
        for table in report.TABLES.values():
            assert list(table(tmp_path / "results"))
        files = sorted((tmp_path / "results").glob("*.json"))
        runs = [run for file in files for run in json.loads(file.read_text()).items()]
        return {re.sub(r"/+[0-9a-f]{10}$", "", key): run for key, run in runs}

    return run


def least(run, *keys):
    return min(run[key] for key in keys)


def assert_trained(run, tasks, steps):
    assert run["steps"] == steps
    assert run["mean"] == pytest.approx(np.mean([run[task] for task in tasks]))
    assert 0 < run["mean"] <= 1


# The classifier


@slow
def test_benchmark_measures_a_command(quick):
    # A command's peak memory starts from its parent's.
    result = quick("benchmark", "--seed=1", new_process=True)["demo/1"]
    assert (result["protocol"], result["seed"]) == ("inductive", 1)
    assert result["accuracy"] > 0.82
    assert 0.05 < result["peak_gib"] < 4
    stages = result["stage_seconds"]
    assert list(stages) == ["start", "reading", "counting", "vectors", "regressions", "scoring"]
    assert sum(stages.values()) == pytest.approx(result["seconds"], abs=1)


@slow
def test_validate_gives_a_settings_flag_to_the_model_and_to_the_runs_identity(quick, tmp_path):
    flags = "--features=bag", "--nolabel_weights", "--max_vocabulary=none"
    result = quick("validate", *flags)["demo {}"]
    expected = {"features": "bag", "label_weights": False, "max_vocabulary": None}
    assert expected.items() <= result["settings"].items()
    assert result["flags"] == expected | {"quick": True}
    assert '"demo {}//' in (tmp_path / "results" / "validate.json").read_text()
    assert result["accuracy"] > 0.7


@slow
def test_small_corpora_scores_ours_and_a_baseline(quick):
    runs = quick("small_corpora", "--method=ours", "--method=nbsvm")
    assert list(runs) == ["athr/ours/0", "athr/nbsvm/0"]
    assert all(run["accuracy"] > 0.9 and run["documents"] == 120 for run in runs.values())


@slow
def test_few_shot_scores_an_encoder_and_typos(quick):
    runs = quick("few_shot", "--part=tuned", "--part=letters", "--part=plain")
    assert least(runs["plain all-MiniLM-L6-v2 hwu64 train_10/0"], "valid", "accuracy") > 0.6
    assert runs["frozen all-MiniLM-L6-v2 hwu64 train_10/0"]["accuracy"] > 0.9
    assert least(runs["letters hwu64 train/0"], "clean", "typos", "peer_clean") > 0.9


@slow
def test_labelling_gains_from_a_round(quick):
    runs = quick("labelling", "--dimensions=8")
    for picks in ("select", "random"):
        names, labelled = runs[f"rounds hwu64 skewed {picks}/0"]["curve"]
        assert (names["labels"], labelled["labels"] > 0) == (0, True)
        assert labelled["accuracy"] > 0.9
    assert labelled["plain"] > 0.6


@slow
def test_shipping_teaches_a_student_and_loses_no_request(quick):
    runs = quick("shipping")
    assert runs["teach hwu64/0"]["student"]["accuracy"] > 0.9
    assert [runs["serve hwu64"][key] for key in ("requests", "lost", "differing")] == [200, 0, 0]


@slow
def test_abstaining_meets_its_target(quick):
    run = quick("abstaining")["hwu64/0"]
    assert run["covered_accuracy"] >= 0.95
    assert 0.5 < run["coverage"] <= run["best_coverage"]


@slow
@needs_peers
def test_auditing_finds_the_flipped_labels(quick):
    run = quick("auditing")["newsgroups/0"]
    assert run["flipped"] == 10
    assert least(run, "found", "cleanlab") > 0.5


@slow
def test_regression_beats_the_mean(quick):
    run = quick("regression")["yelp/0"]
    assert max(run["rmse"], run["ridge"], run["classes"]) < 0.7 * run["mean"]


@slow
def test_refitting_scores_a_classifier_on_earlier_vectors(quick):
    run = quick("refitting")["imdb/0"]
    assert least(run, "accuracy", "tfidf") > 0.9
    assert least(run, "first_seconds", "validated_seconds", "refit_seconds") > 0


@slow
def test_autotune_gives_the_search_its_time(quick):
    run = quick("autotune", "--seconds=1")["sst5/0"]
    assert least(run, "start", "accuracy") > 0.9
    assert run["budget"] == 1


@slow
@needs_peers
def test_shrinking_fits_both_models_in_the_size(quick):
    runs = quick("shrinking", "--megabytes=0.1")
    for key in ("megabytes", "fasttext_megabytes"):
        assert runs["0.1"][key] <= 0.1 < runs["whole"][key]
    assert runs["0.1"]["accuracy"] > 0.9


@slow
@needs_peers
def test_epoch_speed_times_both_orders_and_gensim(quick):
    runs = quick("epoch_speed")
    assert 0 < runs["order 1"]["nonzeros"] < runs["order 3"]["nonzeros"]
    assert least(runs["order 3"], "epoch_seconds", "kernel_seconds", "epoch_floor_seconds") > 0
    assert runs["gensim"]["epoch_seconds"] > 0


@slow
@needs_peers
def test_serving_finds_that_vectors_repeat(quick, tmp_path, topics):
    train = topics(240, 0, ("neg", "pos"))  # the toy IMDB's training texts
    DocClassifier(dimensions=16, epochs=4).fit(train.texts, train.labels).save(tmp_path / "model")
    runs = quick("serving", "--model=model")
    assert max(runs["repeatability"]["largest_difference"].values()) < 1e-5
    assert runs["repeatability"]["nearest_is_own"] == 1
    assert least(runs["one prediction"], "command_seconds", "script_seconds") > 0
    assert min(runs["embedding"]["a_second"], runs["gensim"]["a_second"]) > 0


@slow
@needs_peers
def test_latency_times_a_fit_and_single_predictions(quick):
    runs = quick("latency")
    assert runs["small fit"]["ours_seconds"] > 0
    assert runs["imdb"]["words"] == 40
    assert all(least(runs[name], "ours_ms", "peer_ms") > 0 for name in ("hwu64", "imdb"))


@slow
def test_tune_peers_records_every_point_of_a_grid(quick, tmp_path):
    quick("tune_peers")
    runs = json.loads((tmp_path / "results" / "tune_peers.json").read_text()).values()
    assert len({json.dumps(run["settings"]) for run in runs}) == 6
    assert max(run["accuracy"] for run in runs) > 0.9


@slow
@pytest.mark.parametrize("peer", ["nbsvm", pytest.param("doc2vec", marks=needs_peers)])
def test_run_peer_saves_a_model_and_prints_its_score(run_script, tmp_path, peer):
    result = json.loads(run_script("run_peer", "--quick", f"--peer={peer}", "--out=.").printed)
    assert (result["documents"], result["accuracy"] > 0.8) == (200, True)
    assert any(tmp_path.glob(f"{peer}.*"))


@slow
def test_run_peer_reads_the_files_that_it_is_given(run_script, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + '"good, fine",pos\nbad film,neg\n' * 5)
    (tmp_path / "b.jsonl").write_text('{"text": "good", "label": "pos"}\n' * 3)
    files = f"--train={tmp_path}/a.csv", f"--test={tmp_path}/b.jsonl"
    result = json.loads(run_script("run_peer", "--peer=nbsvm", "--out=.", *files).printed)
    assert (result["documents"], result["accuracy"]) == (3, 1)


# The paper


@slow
def test_tune_objectives_tries_the_neighbours_of_its_start(quick):
    runs = quick("tune_objectives", "--dimensions=16")
    assert runs["cosine alpha=4 negatives=2/0"]["accuracy"] > 0.7
    assert "cosine alpha=6 negatives=2/0" in runs
    assert len(runs) >= 5


@slow
def test_table1_scores_the_vectors(quick):
    run = quick("table1")["cosine 1/0"]
    assert (run["protocol"], run["accuracy"] > 0.9) == ("transductive", True)


@slow
def test_dot_rate_lowers_the_rate_and_takes_whole_documents(quick):
    runs = quick("dot_rate", "--run=lower-rate", "--run=whole-documents")
    lower, whole = runs["lower-rate 1/0"], runs["whole-documents 1/0"]
    assert lower["settings"]["learning_rate"] == 0.025
    assert lower["curve"]["3"]["loss"] < lower["curve"]["1"]["loss"]
    assert list(whole["curve"]) == ["1", "2", "3"]


@slow
def test_table2_makes_the_control_and_the_grid(quick):
    runs = quick("table2")
    grid = [f"cosine epochs=2 learning_rate=0.001 alpha=6 annealing={x}/0" for x in (1, 0)]
    assert list(runs) == ["dot/0", "cosine 1/0", "cosine 6/0", *grid]
    assert all(0 < runs[name]["trained_accuracy"] <= 1 for name in grid)


@slow
def test_table3_measures_the_geometry(quick, tmp_path):
    run = quick("table3", "--dimensions=16")["cosine 3/0"]
    assert run["norm"] > 0
    assert np.shape(run["points"]) == (100, 2)
    assert list(run["curve"]) == ["1", "2", "3"]
    assert not any(tmp_path.glob(".checkpoints/*"))


@slow
def test_table4_joins_the_vectors_with_the_bag(quick):
    run = quick("table4")["cosine/0"]
    assert least(run, "bag", "vectors", "joined", "leak_shuffled_within_class") > 0.9
    assert run["shuffled_across_classes"] <= run["joined"]


@slow
def test_future_work_scores_classes_and_pairs(quick):
    runs = quick("future_work", "--corpus=athr")
    assert runs["alternating cosine/0"]["accuracy"] > 0.9
    runs = quick("future_work", "--corpus=sts", "--dimensions=16", "--max_ngram=1")
    assert min(runs[name]["pearson"] for name in ("tfidf/0", "alternating cosine/0")) > 0.3


@slow
def test_few_labels_draws_each_size(quick):
    run = quick("few_labels", "--labels=4", "--labels=200")["cosine/0"]
    few, every = run["vectors"]
    assert (len(few), len(every)) == (2, 1)
    assert min(every[0], run["tfidf"][1][0]) > 0.9


@slow
@needs_peers
def test_sgd_speed_gives_gensim_the_same_pairs(quick):
    runs = quick("sgd_speed", "--peers", "--dimensions=16")
    assert runs["cosine/0"]["pairs"] == runs["gensim/0"]["pairs"] > 0
    assert all(run["pairs_a_second"] > 0 for run in runs.values())


# Multitask BERT


@slow
def test_multitask_measures_the_command(quick):
    run = quick("multitask")["cpu/0"]
    assert run["steps"] == 3
    assert least(run["tasks"]["sst"], "accuracy", "first_loss", "last_loss") > 0
    assert run["seconds"] > run["training_seconds"]


@slow
def test_tune_multitask_scores_a_candidate(quick):
    # With the step of `surgery`, this compiles little.
    assert_trained(quick("tune_multitask", "--surgery=pcgrad")["cpu/0"], TASKS, steps=3)


@slow
def test_frozen_head_trains_a_head_and_a_regression(quick, tmp_path):
    runs = quick("frozen_head")
    assert_trained(runs["20 0/0"], ["sst"], steps=20)
    assert runs["regression/0"]["sst"] > 0.6  # of two classes, from a random encoder
    assert any((tmp_path / ".embeddings").glob("*.npy"))


@slow
def test_ablations_trains_one_system(quick):
    assert_trained(quick("ablations")["sst/0"], ["sst"], steps=3)


@slow
def test_surgery_records_the_cosines_between_the_tasks(quick):
    run = quick("surgery")["pcgrad/0"]
    assert_trained(run, TASKS, steps=2)
    assert len(run["cosines"]) == 3


@slow
def test_conflict_chooses_a_trial_for_each_method(quick):
    runs = quick("conflict", "--seeds=1")
    assert list(runs) == ["sum 0.2/0", "pcgrad 0.2/0"]
    for run in runs.values():
        assert least(run, "valid", "test") > 0.6  # of two classes, from a random encoder
        assert 0 < run["share"] < 1


@slow
def test_surgery_cost_times_the_gradients_and_each_method(quick):
    run = quick("surgery_cost", "--method=famo", "--batch_size=32")["three tasks"]
    assert min(run["gradient_seconds"], least(run["seconds"], "pcgrad", "famo")) > 0


@slow
def test_untrained_scores_an_encoder_on_each_task(quick):
    run = quick("untrained")["all-MiniLM-L6-v2/0"]
    assert run["sst"] > 0.6  # of two classes, from a random encoder
    assert 0 < run["quora"] == run["quora_sample"] <= 1  # The sample is all of so few pairs.
    assert abs(run["sts"]) <= 1


@slow
def test_windows_scores_both_ways_of_reading(quick):
    runs = quick("windows", "--corpus=athr")
    assert list(runs) == [f"{a} {b}/0" for a in ("frozen", "tuned") for b in ("cut", "windows")]
    assert [runs[f"tuned {b}/0"]["settings"]["truncate"] for b in ("cut", "windows")] == [
        True,
        False,
    ]


@slow
def test_a_constant_changes_the_run_and_its_identity(quick, tmp_path):
    usual = quick("validate")["demo {}"]
    other = quick("validate", "--constant=classifier.features.dense._MOST_TRUST=0.001")["demo {}"]
    assert usual["calibration_error"] != other["calibration_error"]
    assert len(json.loads((tmp_path / "results" / "validate.json").read_text())) == 2


@slow
def test_snips_learns_intents_and_slots(quick):
    run = quick("snips", "--steps=40", "--learning_rate=0.01")["test/0"]
    assert least(run, "intent_accuracy", "entity_f1", "all_right") > 0.9


@slow
def test_sweep_resumes_and_ends_in_a_table(quick, run_script, topics, write_csv):
    data = "--data", write_csv("a.csv", topics(40)), "--test", write_csv("b.csv", topics(20, 1))
    assert len(quick("sweep", *data, "--dimensions=16", "--alpha=3")) == 2
    again = run_script("sweep", "--quick", *data, "--dimensions=16", "--alpha=3,4")
    assert again.told.count("finished before") == 2
    assert len(quick("sweep", *data, "--dimensions=16", "--alpha=3,4")) == 4
    header, first, second = again.printed.splitlines()[-3:]
    assert "95% interval" in header
    assert (first.count(" to "), second.count(" to ")) == (1, 2)
    refused = run_script("sweep", "--alpha=x", status=1)
    assert "`alpha` must be a positive number, not 'x'" in refused.told


@slow
@needs_torch
def test_training_step_times_ours_beside_torch(quick):
    runs = quick("training_step", "--surgery=pcgrad")
    rates = runs["sentence-transformers/all-MiniLM-L6-v2 pcgrad"]["tokens_a_second"]
    assert least(rates, "ours", "torch", "torch_by_hand") > 0


@slow
@needs_torch
def test_encoding_agrees_with_torch(quick, flat_bert, tmp_path):
    shutil.copytree(flat_bert, tmp_path / "tiny")
    runs = quick("encoding", "--encoder=tiny")
    assert runs["tiny"]["largest_difference"] < 1e-4
    assert least(runs["tiny"]["seconds"], "auto", "peer") > 0
    assert runs["pcgrad"]["gradients_mib"] > 0


# Scale


@slow
def test_large_corpus_trains_on_the_texts_that_it_wrote(quick):
    (run,) = quick("large_corpus", "--dimensions=16").values()
    assert "--unlabeled unlabeled.jsonl" in run["command"]
    assert run["accuracy"] > 0.9


@slow
def test_accelerator_checks_any_device(quick, monkeypatch):
    monkeypatch.setattr(bert_steps, "_DEEP", bert_steps.SHAPES["tiny"])  # Twelve layers take long.
    scatter, host, bert, result, sgd = quick("accelerator").values()
    assert least(scatter, "distinct", "repeated") > 0
    assert set(host) > {"one task", "two tasks, with PCGrad"}
    assert min(sgd["pairs_a_second"], bert["tokens_a_second"]["pcgrad"]) > 0
    assert result["xla"]["compiling_seconds"] > 0
    assert result["mean_cosine"] > 0.99
    assert abs(result["cpu"]["accuracy"] - result["xla"]["accuracy"]) < 0.01


@slow
def test_accelerator_ends_a_part_at_its_limit(quick):
    (run,) = quick("accelerator", "--part=scatter", "--limit=200", new_process=True).values()
    assert run["flags"]["bert"] == "tiny"
    with pytest.raises(AssertionError, match=r"The part sgd was ended after 0\.1 s"):
        quick("accelerator", "--part=sgd", "--limit=0.1")


@slow
def test_bert_speed_times_each_side(quick, flat_bert):
    checkout = Path(report.__file__).parents[1]
    flags = f"--encoder={flat_bert}", f"--baseline={checkout}", "--part=first_vector"
    (run,) = quick("bert_speed", *flags).values()
    assert min(run[side]["seconds"] for side in ("auto", "float32", "baseline")) > 0


@slow
@needs_torch
def test_accelerator_times_torch_too(quick):
    (run,) = quick("accelerator", "--part=bert").values()
    assert least(run["tokens_a_second"], "sum", "torch") > 0


@slow
def test_devices_finds_that_two_processes_of_two_devices_agree_with_one_device(quick):
    one, four = quick("devices", "--layout=one device", "--layout=two processes").values()
    assert max(four["half_epoch_error"], four["bert_error"]) < 1e-4
    assert four["mean_cosine"] > 0.99
    assert four["accuracy"] == pytest.approx(one["accuracy"], abs=0.01)
    assert one["largest_share_of_rows"] == 1
    assert four["largest_share_of_rows"] == pytest.approx(0.25, abs=0.001)


# The docs


@slow
def test_publishing_replaces_the_runs_of_the_same_name(tmp_path, environment):
    ignored = shutil.ignore_patterns("notebooks", "__pycache__")
    copy = shutil.copytree(Path(report.__file__).parent, tmp_path / "experiments", ignore=ignored)
    before = json.loads((path := copy / "results" / "abstaining.json").read_text())
    flags = "--publish", "--corpus=hwu64", "--features=bag"
    command = [sys.executable, "-m", "experiments.abstaining", *flags]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    after = json.loads(path.read_text())
    (gone,), (new,) = before.keys() - after.keys(), after.keys() - before.keys()
    assert gone.startswith("hwu64/0/")
    assert new.startswith("hwu64/0/")


@slow
def test_report_fills_the_tables_of_any_page_and_draws_the_figures(run_script, tmp_path):
    (tmp_path / "docs").mkdir()
    (page := tmp_path / "docs" / "new.md").write_text("<!-- imdb -->\n<!-- end -->\n")
    run_script("report", "--docs=docs")
    assert "| `imdb` | **The default** |" in page.read_text()
    assert {path.stem for path in tmp_path.glob("docs/figures/*.png")} == set(report.FIGURES)
