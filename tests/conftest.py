import csv
import json
import lzma
import os
import string
from tempfile import TemporaryDirectory

import jax
import numpy as np
import pytest
from hypothesis import settings

from dvcos_jax import DocClassifier
from dvcos_jax.data.benchmarks import demo
from dvcos_jax.data.tables import Labelled
from dvcos_jax.runtime.process import defer_garbage_collection

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # for subprocesses; see `quick_compiling`
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Gives xdist's workers and every subprocess the same caches, which are not the user's."""
    for name in ("JAX_COMPILATION_CACHE_DIR", "DVCOS_CACHE"):
        if name not in os.environ:
            folder = TemporaryDirectory(ignore_cleanup_errors=True)
            config.add_cleanup(folder.cleanup)
            os.environ[name] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session", autouse=True)
def rare_garbage_collection():
    """Tracing makes millions of objects, and the search for garbage would take a tenth of a run."""
    with defer_garbage_collection():
        yield


@pytest.fixture
def usual_promotion():
    """For tests that run optax's Adam, which mixes floats and integers."""
    jax.config.update("jax_numpy_dtype_promotion", "standard")
    yield
    jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(scope="session")
def docstrings():
    """Real text in six classes."""
    return demo()


@pytest.fixture(scope="session")
def topics():
    """Makes texts in which a fifth of the words belong to the class, and the rest to none."""

    def make(size, seed=0, classes=("cats", "dogs")):
        rng = np.random.default_rng(seed)
        labels = [classes[i % len(classes)] for i in range(size)]

        def word(label):
            return f"{label}x{rng.integers(15)}" if rng.random() < 0.2 else f"w{rng.integers(60)}"

        return Labelled([" ".join(word(label) for _ in range(40)) for label in labels], labels)

    return make


@pytest.fixture(scope="session")
def classifier(topics):
    train = topics(120)
    return DocClassifier(dimensions=16, epochs=12).fit(train.texts, train.labels)


@pytest.fixture(scope="module", autouse=True)
def quick_compiling(request):
    """A tiny BERT takes far longer to compile than to run. `parity/` runs it optimised."""
    solver = request.path.parent.name in ("docvec", "classifier", "estimators", "evaluation", "cli")
    jax.config.update("jax_disable_most_optimizations", not solver)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A checkpoint of two random layers, whose words are those of `topics`. Do not change it."""
    return write_bert(tmp_path_factory.mktemp("tiny_bert"), layers=2)


@pytest.fixture(scope="session")
def flat_bert(tmp_path_factory):
    """The same with one layer, whose gradient compiles in half the time."""
    return write_bert(tmp_path_factory.mktemp("flat_bert"), layers=1)


def write_bert(folder, layers):
    from flax import nnx

    from dvcos_jax.bert import Bert, BertConfig

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cats", "dogs", *string.ascii_lowercase]
    words += [f"##{piece}" for piece in (*string.ascii_lowercase, *range(60))]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    config = BertConfig(len(words), 16, layers, 2, 32, 128, initializer_range=0.2)
    bert, rng = Bert(config, rngs=nnx.Rngs(0)), np.random.default_rng(0)
    # So that no bias is zero, and no scale is one.
    bert = jax.tree.map(lambda p: p + np.float32(rng.normal(0, 0.05, p.shape)), bert)
    bert.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_examples():
    """Makes examples of each kind of task, short and in the words of `tiny_bert`."""

    def make(size, seed=0):
        rng = np.random.default_rng(seed)

        def text(cats):
            fillers = rng.choice(list("abcdefgh"), rng.integers(2, 6)).tolist()
            return " ".join(["cats" if cats else "dogs"] * 2 + fillers)

        first, second = rng.integers(2, size=(2, size))
        pairs = [(text(a), text(b)) for a, b in zip(first, second, strict=True)]
        return {
            "classification": ([a for a, _ in pairs], ["cat" if a else "dog" for a in first]),
            "pair_classification": (pairs, (first == second).tolist()),
            "scored_pairs": (pairs, (10.0 + 80 * (first == second)).tolist()),
        }

    return make


@pytest.fixture
def write_csv(tmp_path):
    def write(name, rows, header=("text", "label")):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *zip(rows.texts, rows.labels, strict=True)])
        return str(tmp_path / name)

    return write


@pytest.fixture
def course_data(tmp_path, monkeypatch, toy_examples):
    """Toy files under the names of the multitask benchmarks, in `DVCOS_DATA`."""
    (folder := tmp_path / "data").mkdir()
    for split, seed in (("train", 0), ("dev", 1)):
        examples = toy_examples(64, seed)
        texts = [(text,) for text in examples["classification"][0]]
        cats = [int(label == "cat") for label in examples["classification"][1]]
        pairs, same = examples["pair_classification"]
        for name, header, inputs, labels in (
            ("ids-sst", "sentence sentiment", texts, [4 * cat for cat in cats]),
            ("ids-cfimdb", "sentence sentiment", texts, cats),
            ("quora", "sentence1 sentence2 is_duplicate", pairs, map(float, same)),
            ("sts", "sentence1 sentence2 similarity", pairs, (1.0 + 3 * x for x in same)),
        ):
            rows = [header.split(), *([*x, str(y)] for x, y in zip(inputs, labels, strict=True))]
            (folder / f"{name}-{split}.csv").write_text("\n".join(map("\t".join, rows)))
    reviews = [json.dumps({"text": f"cats {'a ' * n}", "stars": 1 + n % 2 * 4}) for n in range(8)]
    (folder / "yelp.jsonl.xz").write_bytes(lzma.compress("\n".join(reviews).encode()))
    monkeypatch.setenv("DVCOS_DATA", str(folder))


@pytest.fixture(scope="session")
def pets():
    """Makes short texts that hold their class's word."""

    def make(size, seed=0):
        rng = np.random.default_rng(seed)
        labels = ["cats", "dogs"] * (size // 2)
        texts = [" ".join([label, *rng.choice(list("abcdefghijklmnop"), 3)]) for label in labels]
        return Labelled(texts, labels)

    return make
