import json
import re
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_examples_run_and_their_assertions_hold(
    code, tmp_path, monkeypatch, flat_bert, usual_promotion
):
    # A folder wins over a Hub name, so a tiny BERT stands in for the real one.
    folder = shutil.copytree(flat_bert, tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    modules = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": ""}]
    (folder / "modules.json").write_text(json.dumps(modules))
    monkeypatch.chdir(tmp_path)
    exec(code, {})
