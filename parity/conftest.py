import shutil
import string

import jax
import pytest
import torch
import transformers

from dvcos_jax.bert import BertTokenizer
from dvcos_jax.runtime.process import defer_garbage_collection

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]


@pytest.fixture(scope="session", autouse=True)
def rare_garbage_collection():
    """As in tests/conftest.py."""
    with defer_garbage_collection():
        yield


@pytest.fixture
def tiny():
    """A tiny model takes far longer to compile than to run. The real ones are run optimised."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield _tiny
    jax.config.update("jax_disable_most_optimizations", False)


def _tiny(folder, family, kind, **changes):
    """Saves a random model of transformers, with a tokenizer of letters."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 40
    if family == "modernbert":
        sizes |= {"local_attention": 4, **dict.fromkeys(["bos_token_id", "cls_token_id"], 2)}
        sizes |= dict.fromkeys(["eos_token_id", "sep_token_id"], 3)
    options = {"vocab_size": len(WORDS), "max_position_embeddings": 40, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(family, **options, **sizes, **changes)
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (plain := folder / "plain").mkdir()
    (plain / "vocab.txt").write_text("\n".join(WORDS))
    has_segments = family == "bert"
    (plain / "config.json").write_text(f'{{"type_vocab_size": {1 + has_segments}}}')
    BertTokenizer.from_pretrained(plain, max_length=32).save_pretrained(folder)
    shutil.rmtree(plain)
    return folder
