"""Each loss, and its gradient for the encoder, beside sentence-transformers' or transformers'."""

import jax
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses as theirs

from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.multitask import Task, losses
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.inputs import encode_targets
from dvcos_jax.multitask.objective import make_objective, task_loss
from dvcos_jax.multitask.run import define_run, init_model, load_data
from dvcos_jax.multitask.schedule import ExampleSource
from dvcos_jax.settings.multitask import settings_from

pytestmark = pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")
TEXTS = ["a b c d e f g h i j", "k l", "m n o p", "q", "r s t u v w", "x y z"]
PAIRS = list(zip(TEXTS, TEXTS[2:] + TEXTS[:2], strict=True))
LABELS = ["no", "yes", "maybe"] * 2
DISTINCT = [(f"{a} a", f"{b} b") for a, b in PAIRS]
SCORES = [1.0, 4.0, 2.5, 4.0, 0.0, 5.0]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def first_batch(task, folder, **changes):
    """Returns the trainer's loss and gradient for a batch of all the examples, with no dropout."""
    changes |= {"encoder": folder, "dropout": 0, "steps": 1}
    settings, encoder = settings_from("cpu", changes), open_encoder(folder, for_heads=True)
    run = define_run(check_tasks([task], settings.pairs), settings, changes, encoder)
    (task,) = run.tasks
    params, backbone = init_model(run.tasks, run.settings, encoder)
    streams, _, _ = load_data(run.tasks, run.settings, params, backbone)
    objective = make_objective(
        task.options, task.spec, encode_targets(task.spec, task.train), 24, run.settings
    )
    batches = list(streams[ExampleSource(0)].micro_batches(0))

    def loss(bert):
        given = objective, run.settings, bert, params.heads[0]
        return sum(task_loss(*given, batch, jax.random.key(0)) for batch in batches)

    value, grads = jax.jit(jax.value_and_grad(loss))(params.encoder.astype("float32", 0.0))
    return value, as_tensors(grads), batches


def assert_same(ours, loss, model, tolerance=1e-4):
    loss.backward()
    assert_close(ours[0], loss.item())
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert max(grad.abs().max() for grad in found.values()) > 100 * tolerance
    for name, grad in found.items():
        np.testing.assert_allclose(ours[1][name], grad, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("tokens", [2048, 30])  # The second takes several passes.
@pytest.mark.parametrize(
    ("task", "pairs", "loss"),
    [
        (Task("t", "positive_pairs", DISTINCT), DISTINCT, theirs.MultipleNegativesRankingLoss),
        (Task("t", "simcse", TEXTS), [(x, x) for x in TEXTS], theirs.MultipleNegativesRankingLoss),
        (Task("t", "scored_pairs", (PAIRS, SCORES), batch_loss="cosent"), PAIRS, theirs.CoSENTLoss),
    ],
)
def test_a_loss_on_vectors(task, pairs, loss, tokens, tiny, tmp_path):
    folder = tiny(tmp_path, "bert", "MaskedLM")
    ours = first_batch(task, folder, micro_batch_tokens=tokens)
    assert (ours[2][0].passes.count > 1) == (tokens == 30)
    model = SentenceTransformer(str(folder), device="cpu").eval()
    sides = [model.preprocess(list(side)) for side in zip(*pairs, strict=True)]
    assert_same(ours, loss(model)(sides, torch.tensor(SCORES)), model[0].auto_model)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_masked_language_modelling(family, tiny, tmp_path):
    folder = tiny(tmp_path, family, "MaskedLM")
    ours = first_batch(Task("t", "masked_lm", TEXTS), folder)
    (batch,) = ours[2]
    ids, owners = batch.inputs.ids.ravel(), batch.inputs.owners.ravel()
    labels = np.full(len(ids), -100)
    labels[batch.masked[batch.shares > 0]] = batch.targets[batch.shares > 0]

    def padded(values, filler):
        rows = [torch.tensor(values[owners == start], dtype=int) for start in batch.inputs.starts]
        return torch.nn.utils.rnn.pad_sequence(rows, True, filler)

    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    found = model(padded(ids, 1), padded(np.ones_like(ids), 0), labels=padded(labels, -100))
    assert_same(ours, found.loss, model.base_model)


@pytest.fixture
def classifier(tiny, tmp_path):
    names = dict(enumerate(sorted(LABELS[:3])))
    folder = tiny(tmp_path, "bert", "SequenceClassification", id2label=names)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    return folder, model, tokens, torch.tensor([sorted(LABELS[:3]).index(x) for x in LABELS])


def test_soft_labels_and_class_weights(classifier):
    folder, model, tokens, numbers = classifier
    soft = np.random.default_rng(0).dirichlet([1, 1, 1], len(TEXTS))
    labels = [dict(zip(sorted(LABELS[:3]), row, strict=True)) for row in soft]
    loss = torch.nn.functional.cross_entropy(model(**tokens).logits, torch.tensor(soft))
    assert_same(first_batch(Task("t", "classification", (TEXTS, labels)), folder), loss, model.bert)

    model.zero_grad()
    task = Task("t", "classification", (TEXTS, LABELS), class_weight={"yes": 5})
    loss = torch.nn.functional.cross_entropy(
        model(**tokens).logits, numbers, torch.tensor([1.0, 1, 5])
    )
    assert_same(first_batch(task, folder), loss, model.bert)


def test_smart_beside_its_algorithm_on_transformers(classifier, tiny):
    """With two classes, the step's direction depends on the random start only by its sign."""
    folder, _, tokens, _ = classifier
    folder = tiny(folder / "two", "bert", "SequenceClassification")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).double()
    task = Task("t", "classification", (TEXTS, [0, 1] * 3))
    ours = first_batch(task, folder, adversarial=1e3)[0] - first_batch(task, folder)[0]

    words = model.get_input_embeddings()(tokens.pop("input_ids")).detach()

    def divergence(step):
        p, q = (
            model(inputs_embeds=x, **tokens).logits.log_softmax(1) for x in (words, words + step)
        )
        kl = torch.nn.functional.kl_div
        return kl(p, q, log_target=True, reduction="batchmean") + kl(
            q, p, log_target=True, reduction="batchmean"
        )

    noise = (1e-5 * torch.randn_like(words)).requires_grad_()
    (gradient,) = torch.autograd.grad(divergence(noise), noise)
    step = 1e-3 * gradient / gradient.abs().amax(2, keepdim=True).clamp(1e-300)
    assert ours == pytest.approx(1e3 * divergence(step).item(), rel=0.03)


def test_tags_with_weights():
    rng = np.random.default_rng(0)
    logits, tags, weights = np.float32([rng.normal(size=5), rng.integers(2, size=5), rng.random(5)])
    truth = torch.nn.BCEWithLogitsLoss(reduction="sum", pos_weight=torch.tensor(weights))
    assert_close(
        losses.binary_cross_entropy(logits, tags, weights),
        truth(torch.tensor(logits), torch.tensor(tags)),
    )
