"""An edited manifest is refused as damaged. Format 1 has no checksum, so its fields are checked."""

import json
import shutil
from pathlib import Path

import pytest

from dvcos_jax import DvcosError, load
from dvcos_jax.common.model_folder import FORMAT_VERSION

HERE = Path(__file__).parent
# Null is a valid value of these, or nothing reads them.
MAY_BE_NULL = {
    *("library", "library_version", "class_weight", "max_vocabulary", "random_state", "verbose"),
    *("max_length", "max_examples", "head_learning_rate", "clip", "surgery", "pad_token_id"),
}


def places(value, path=()):
    """Yields the path to each value, taking only the first item of a list and no task's scores."""
    if value is not None and path:
        yield path
    if path != ("scores",):
        items = enumerate(value[:1]) if isinstance(value, list) else ()
        for key, inner in value.items() if isinstance(value, dict) else items:
            yield from places(inner, (*path, key))


def edits(manifest):
    for *parents, last in places(manifest):
        if last in MAY_BE_NULL:
            continue
        changes = [lambda old: None]
        if last in ("labels", "classes", "tasks"):
            changes += [lambda old: old[:-1], lambda old: [*old, "new"], lambda old: old[:1] * 2]
        for change in changes:
            edited = parent = json.loads(json.dumps(manifest))
            for key in parents:
                parent = parent[key]
            parent[last] = change(parent[last])
            yield (*parents, last), edited


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["classifier", "tagger", "sgd", "multitask"])
def test_a_changed_field_is_damage(tmp_path, version, kind):
    path = shutil.copytree(HERE / f"format-{version}" / kind, tmp_path / kind) / "manifest.json"
    outcomes = {}
    for place, edited in edits(json.loads(path.read_text())):
        path.write_text(json.dumps(edited))
        try:
            load(path.parent)
            outcomes[place] = "accepted"
        except DvcosError as error:
            outcomes.setdefault(place, "damaged" if "is damaged" in str(error) else str(error))
    assert len(outcomes) > 25
    assert not {place: told for place, told in outcomes.items() if told != "damaged"}


def test_other_line_ends_and_indentation_are_no_damage(tmp_path):
    path = shutil.copytree(HERE / "format-2" / "tagger", tmp_path / "model") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), newline="\r\n")
    assert load(path.parent).classes_.tolist() == ["a", "b", "c"]
