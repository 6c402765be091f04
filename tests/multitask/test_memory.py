import warnings
from types import SimpleNamespace

import jax
import pytest

from dvcos_jax import DvcosError
from dvcos_jax.bert import BertConfig
from dvcos_jax.multitask import Task, memory, run, train
from dvcos_jax.settings.multitask import Settings

BASE = [SimpleNamespace(nbytes=440e6)]  # BERT-base's weights


@pytest.fixture
def plan_on_a_gpu(monkeypatch):
    def plan(gib, **settings):
        stats = {"bytes_limit": gib * 2**30}
        device = SimpleNamespace(device_kind="T4", memory_stats=lambda: stats)
        monkeypatch.setattr(memory, "start_jax", lambda: "gpu")
        monkeypatch.setattr(jax, "local_devices", lambda: [device])
        return memory.plan_memory(BertConfig(), BASE, 3, 512, Settings(**settings), "")

    return plan


def test_less_memory_halves_the_micro_batch_and_then_recomputes(plan_on_a_gpu):
    plans = [plan_on_a_gpu(gib) for gib in (80, 11, 6, 4.5)]
    assert plans[0] == (8192, False)
    assert 8192 > plans[1].tokens > plans[2].tokens >= 512
    assert [plan.remat for plan in plans] == [False, False, False, True]
    with pytest.raises(DvcosError, match=r"Training needs about 3\.\d GiB on each T4"):
        plan_on_a_gpu(2)


def test_a_busy_host_gets_a_smaller_plan(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 64 * 2**30)
    monkeypatch.setattr(memory, "require_memory", lambda *_: None)
    plans = []
    for free in (60, 4):
        monkeypatch.setattr(memory, "available_memory", lambda free=free: free * 2**30)
        plans.append(memory.plan_memory(BertConfig(), BASE, 3, 512, Settings(), ""))
    assert plans[0].tokens == 2048 > plans[1].tokens


def test_stated_settings_are_kept(plan_on_a_gpu):
    assert plan_on_a_gpu(11, micro_batch_tokens=8192) == (8192, True)
    assert plan_on_a_gpu(80, remat=True) == (8192, True)


@pytest.mark.slow
def test_a_run_follows_its_plan(flat_bert, toy_examples, monkeypatch, capsys):
    monkeypatch.setattr(run, "plan_memory", lambda *_: memory.MemoryPlan(16, True))
    seen = []
    task = Task("pet", "classification", *(toy_examples(40, n)["classification"] for n in (0, 1)))
    with warnings.catch_warnings(action="ignore"):
        train([task], encoder=flat_bert, steps=2, verbose=True, callback=seen.append)
    assert seen[0].params.encoder.remat
    assert "Recomputing layers" in capsys.readouterr().err
