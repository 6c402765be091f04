"""Runs `dvcos evaluate` and `dvcos shrink`, which score a saved model beside another."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.thresholds import check_abstaining
from dvcos_jax.cli import output, reports
from dvcos_jax.cli.flags import parse_layout
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, prefix_errors
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.data import cells, streams
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_test, read_test_with_rows, read_unlabeled
from dvcos_jax.data.labels import LabelRules, all_labels, warn_of_unseen
from dvcos_jax.data.seen import Scored, Seen, SeenError
from dvcos_jax.data.tables import Labelled, Row, Table
from dvcos_jax.estimators import open_estimator
from dvcos_jax.estimators.base import DocEstimator, stored_form, vector_model_of
from dvcos_jax.estimators.classifier import DocClassifier, keep_policy, least_familiarity
from dvcos_jax.estimators.supervised import model_of
from dvcos_jax.evaluation import protocols
from dvcos_jax.evaluation.any_model import AnyModel
from dvcos_jax.evaluation.paired import compare_rows
from dvcos_jax.evaluation.protocols import Outcomes
from dvcos_jax.loading import load
from dvcos_jax.settings.fields import POSITIVE
from dvcos_jax.teaching import teach


class _Opened(NamedTuple):
    whole: Any  # an estimator or a multitask model
    model: AnyModel
    contents: model_folder.Contents | None  # of an estimator


def evaluate(options: Namespace) -> None:
    check_abstaining(options.min_confidence, options.target_accuracy)
    whole, model, contents = _open(options.model, options)
    floor = _check_policy_flags(options, whole)
    if options.wrong:
        require_apart(options.wrong, options.source, "the file being read")
        streams.check_destination(as_path(options.wrong))
    layout = layout_for(model, options)
    rules, old = LabelRules.of(layout), _open_other(options, model)
    if options.rename and model.decoder is None:
        raise DvcosError(f"{options.model} predicts numbers. Leave out --rename.")
    own_names = [*model.names, *(old.names if old else ())]
    model = model.renamed(rules)
    old = old and old.renamed(rules, model.names)
    classes = list(dict.fromkeys([*model.names, *(old.names if old else ())]))
    if options.wrong or old or options.rename:
        test, table, rows, typed = read_test_with_rows(options.source, layout, classes)
        rules.require_renamed([*own_names, *typed])
    else:
        test = read_test(options.source, layout, classes)
    warn_of_unseen(all_labels(test.labels) if classes else (), model.names)

    scored = model.seen.scored(test.texts, model.inherited)
    if old is not None:
        theirs = replace(test, texts=_texts_for(old, table, rows, options) or test.texts)
        scored = _new_to_both(scored, old.seen.scored(theirs.texts), len(test.labels))
    outcomes = protocols.outcomes_of(model, test, scored)
    scores = protocols.report(outcomes, model.decoder)
    if isinstance(whole, DocClassifier):
        admitted = whole.familiarity(outcomes.texts) >= floor if floor else None
        wanted = options.min_confidence, options.target_accuracy
        like_new = model_of(whole).like_new(outcomes.texts)
        scores |= protocols.abstaining(model, outcomes, *wanted, admitted, like_new)
        scores |= {"min_familiarity": floor} if floor else {}
    if model.decoder is not None:
        scores["confused"] = protocols.confused_pairs(outcomes)
    before = old and protocols.outcomes_of(old, theirs, scored)
    if old and before:
        scores |= compare_rows(outcomes, before, model.names, old.names)
    if options.save:
        _save_policy(whole, contents, scores)
    if options.wrong:
        rows = [rows[at] for at in scored.rows]
        scores["wrong"] = _write_wrong_rows(
            options, table, rows, outcomes, before, not layout.tagged
        )
    if options.json:
        print(json.dumps(scores))
        return
    paragraphs = [
        *reports.format_abstaining(scores),
        *reports.format_comparison(scores, options.against),
    ]
    if options.wrong:
        paragraphs.append(
            f"Wrote {scores['wrong']:,} wrong rows to {options.wrong}, the worst first."
        )
    if options.save:
        paragraphs.append(f"Saved in {options.model}: predict, serve and a wheel now apply that.")
    print("\n\n".join([reports.format_scores(scores), *paragraphs]))


def layout_for(model: AnyModel, options: Namespace) -> Layout:
    """Reads labelled texts with the columns, and the kind of labels, of the model's training."""
    layout = parse_layout(options, model.columns)
    if model.decoder is None:
        return replace(layout, numeric=True)
    return replace(layout, tagged=not model.decoder.exclusive)


def _open(name: str, options: Namespace) -> _Opened:
    contents = None if model_folder.is_multitask(name) else model_folder.load(name)
    whole = load(name) if contents is None else open_estimator(contents)
    if isinstance(whole, DocEstimator):
        whole.set_params(backend=options.backend)
    with prefix_errors(name):
        return _Opened(whole, AnyModel.of(whole, options.task), contents)


def _open_other(options: Namespace, model: AnyModel) -> AnyModel | None:
    if options.against is None:
        return None
    if (old := _open(options.against, options).model).gives != model.gives:
        raise DvcosError(
            f"{options.model} gives {model.gives}, and {options.against} gives {old.gives}. "
            f"Compare two models of one kind."
        )
    return old


def _check_policy_flags(options: Namespace, whole: Any) -> float:
    """Returns the least familiarity that a text must have to be answered."""
    has_threshold = (options.min_confidence, options.target_accuracy) != (None, None)
    if not (has_threshold or options.save or options.min_familiarity is not None):
        return 0
    if not isinstance(whole, DocClassifier):
        is_numbers = isinstance(whole, DocEstimator)
        why = "predicts numbers, which have no confidence" if is_numbers else "is a multitask model"
        raise DvcosError(f"{options.model} {why}. Leave out the thresholds and --save.")
    if not has_threshold:
        raise DvcosError(
            "--save and --min-familiarity go with --target-accuracy or --min-confidence."
        )
    if options.save and options.rename:
        raise DvcosError(
            "The model would go on giving the old names, for which this threshold does not hold. "
            "Train with --rename, or leave out --save."
        )
    return least_familiarity(whole, options.min_familiarity, options.save)


def _save_policy(whole: DocClassifier, contents: Any, scores: dict[str, Any]) -> None:
    keep_policy(whole, scores["min_confidence"], scores.get("min_familiarity", 0))
    whole.set_params(backend=contents.fields["settings"].get("backend", "auto"))
    model_folder.save(contents.folder, *stored_form(whole), amends=contents)
    scores["saved"] = True


def _texts_for(old: AnyModel, table: Table, rows: list[Row], options: Namespace) -> list[str]:
    """Reads the rows by the other model's own text columns, unless they are a benchmark's."""
    if options.source in BENCHMARKS:
        return []
    return list(map(cells.text_reader(table, parse_layout(options, old.columns)), rows))


def _new_to_both(new: Scored, old: Scored, size: int) -> Scored:
    rows, protocols_ = (
        np.intersect1d(new.rows, old.rows),
        [x.fields["protocol"] for x in (new, old)],
    )
    if "training set" in protocols_ or not len(rows):
        raise SeenError(
            f"One model or the other has learnt the labels of all {size:,} texts, so they cannot "
            f"be compared on them. Score other texts."
        )
    fields = {
        "protocol": protocols.least_strict(protocols_),
        "seen_with_label": size - len(rows),
        "seen_without_label": max(x.fields["seen_without_label"] for x in (new, old)),
    }
    return Scored(rows, fields, new.is_new)


def _write_wrong_rows(
    options: Namespace,
    table: Table,
    rows: list[Row],
    new: Outcomes,
    old: Outcomes | None,
    is_single: bool,
) -> int:
    """Writes the surest mistakes first, or for numbers, every row by the size of its error."""
    if new.probabilities:
        worth, name = [float(row.max()) for row in new.probabilities], "probability"
        wrong = np.flatnonzero(~new.exact()).tolist()
    else:
        worth, name = np.abs(np.subtract(new.chosen, new.truth)).tolist(), "error"
        wrong = list(range(len(rows)))
    wrong.sort(key=lambda at: -worth[at])
    added = [[_cell(new.chosen[at], is_single), round(worth[at], 6)] for at in wrong]
    for at, row in zip(wrong, added, strict=True):
        row += [_cell(old.chosen[at], is_single)] if old else []
        row.append(rows[at].where.removeprefix(f"{options.source}, "))
    names = ["prediction", name, *["old_prediction"] * bool(old), "place"]
    batch = output.append_columns(table.header, [rows[at].cells for at in wrong], names, added)
    streams.write_file(as_path(options.wrong), [batch])
    return len(wrong)


def _cell(chosen: Any, is_single: bool) -> Any:
    if isinstance(chosen, tuple):
        return chosen[0] if is_single else list(chosen)
    return chosen


def shrink(options: Namespace) -> None:
    """Saves a small copy of a model or its student, and prints the size and the scores of both."""
    POSITIVE.check("megabytes", options.megabytes)
    if options.calibrate and not options.unlabeled:
        raise DvcosError("--calibrate is for a model that is taught. Add --unlabeled.")
    whole, model, _ = _open(options.model, options)
    source, out = as_path(options.model), as_path(options.out)
    require_apart(out, source, "the model being shrunk")
    model_folder.check_destination(out)
    layout = layout_for(model, options)
    test = options.test and read_test(options.test, layout, model.names)
    if options.unlabeled:
        small = _teach(whole, model, layout, test or None, options)
    else:
        small = whole.shrink(options.megabytes)
    scores = [{}, {}] if not test else _score_both([model, AnyModel.of(small)], test)
    small.save(out)
    before, after = _sizes(whole, source) | scores[0], _sizes(small, out) | scores[1]
    if options.json:
        print(json.dumps({"model": options.out, **after, "before": before}))
    else:
        print(
            "\n".join(
                [
                    reports.format_costs(before, after),
                    "",
                    *_changes(whole, small, before, after, options),
                ]
            )
        )


def _teach(
    whole: Any, model: AnyModel, layout: Layout, test: Labelled | None, options: Namespace
) -> Any:
    pool = read_unlabeled([options.unlabeled], layout)
    known = options.calibrate and read_test(options.calibrate, layout, model.names)
    if known and test and Seen.of(known.texts).with_label(test.texts).all():
        raise SeenError("The texts of --calibrate give no score. Give --test other texts.")
    calibrate = (known.texts, known.labels) if known else None
    choices = {"task": options.task, "calibrate": calibrate, "verbose": True}
    return teach(whole, pool.unlabeled, options.megabytes, **choices)


def _score_both(models: Sequence[AnyModel], test: Labelled) -> list[dict[str, Any]]:
    """Scores both on the texts that are new to both. A shrunk model may have lost its record."""
    own = [model.seen.scored(test.texts, model.inherited) for model in models]
    rows = np.intersect1d(own[0].rows, own[1].rows)
    own = [scored._replace(rows=rows) if len(rows) else scored for scored in own]
    warn_of_unseen(all_labels(test.labels) if models[0].names else (), models[0].names)
    pairs = zip(models, own, strict=True)
    return [
        protocols.report(protocols.outcomes_of(x, test, scored), x.decoder) for x, scored in pairs
    ]


def _sizes(model: Any, folder: Any) -> dict[str, Any]:
    if not isinstance(model, DocEstimator):
        return {"megabytes": model.megabytes()}
    vectors = vector_model_of(model)
    return {
        "megabytes": model_folder.size_of(folder) / 1e6,
        "ngrams": len(vectors.vocabulary),
        "ngram_vectors": len(vectors.embedding.columns) if vectors.embedding else 0,
    }


def _changes(
    whole: Any, small: Any, before: dict[str, Any], after: dict[str, Any], options: Namespace
) -> list[str]:
    if options.unlabeled:
        lines = ["The student reads only n-grams, and has no `similar`."]
    elif model_of(small) is model_of(whole):
        return ["The model was small enough, and is unchanged."]
    else:
        lines = ["The encoder's weights are now int8."] * (model_of(small).encoder is not None)
        if model_of(small).is_shrunk:
            if after["ngrams"] == before["ngrams"]:
                lines.append("Every n-gram fitted, so only their numbers were rounded.")
            lines.append("The small model has no `similar` and no familiarity.")
    if isinstance(whole, DocEstimator) and any(model_of(whole).labels.policy):
        lines.append("The saved thresholds do not carry over. Choose them again with `evaluate`.")
    if options.test is None:
        lines.append(
            "To see what it lost in accuracy, add --test FILE, or run `dvcos evaluate` on both."
        )
    return lines
