"""Trains the student's small peers. This runs in an environment that has only the peer."""

import json
import re
from pathlib import Path

_SECONDS_TO_TUNE = 120


def train_fasttext(texts: list[str], labels: list[str], out: Path, _: str) -> None:
    """Lets it tune itself for a size of 1 MB, on a tenth of the texts."""
    import fasttext

    spaced = (" ".join(re.findall(r"[\w']+|\S", text.lower())) for text in texts)
    lines = [f"__label__{label} {text}\n" for text, label in zip(spaced, labels, strict=True)]
    train, valid = out.with_suffix(".train"), out.with_suffix(".valid")
    train.write_text("".join(line for at, line in enumerate(lines) if at % 10), "utf-8")
    valid.write_text("".join(lines[::10]), "utf-8")
    tuning = {"autotuneModelSize": "1M", "autotuneDuration": _SECONDS_TO_TUNE}
    model = fasttext.train_supervised(str(train), autotuneValidationFile=str(valid), **tuning)
    model.save_model(str(out))


def train_model2vec(texts: list[str], labels: list[str], out: Path, encoder: str) -> None:
    """Distils the encoder, and trains the vectors and a head, all with the library's defaults."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=distill(encoder))
    model.fit(texts, labels).to_pipeline().save_pretrained(str(out))


def train(peer: str, path: str, out: str) -> None:
    """`path` is JSON, with the `encoder`, the `texts` and their `labels`."""
    data = json.loads(Path(path).read_bytes())
    run = {"fasttext": train_fasttext, "model2vec": train_model2vec}[peer]
    run(data["texts"], data["labels"], Path(out), data["encoder"])
