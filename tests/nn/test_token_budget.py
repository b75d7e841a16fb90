import tracemalloc

import numpy as np
import pytest
import torch
import transformers

import kit
from codeprint.config import Encoder, Windows
from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.errors import RunError
from codeprint.nn import scoring
from codeprint.nn.backbones import load_encoder
from codeprint.nn.classifier import Classifier
from codeprint.nn.hardware import Hardware
from codeprint.nn.packing import pack
from codeprint.nn.token_budget import TokenBudget, activation_bytes
from codeprint.training.loop import Trainer

CPU = torch.device("cpu")
SPECIAL_TOKENS = SpecialTokens((0,), (2,))
LARGE = {"hidden_size": 1024, "intermediate_size": 2624, "num_attention_heads": 16}
LARGE |= {"num_hidden_layers": 28}


def modernbert(**sizes):
    with torch.device("meta"):
        return transformers.AutoModel.from_config(transformers.ModernBertConfig(**sizes))


def gpu_budget(encoder, gib, dtype, training=True):
    hardware = Hardware(torch.device("cuda"), dtype, gpu_bytes=gib << 30)
    return TokenBudget(encoder, hardware, training=training).tokens


def test_the_budget_follows_the_models_size_and_precision():
    base, large = modernbert(), modernbert(**LARGE)
    on_a_t4 = gpu_budget(large, 14, torch.float16)
    needed = 16 * large.num_parameters() + on_a_t4 * activation_bytes(large, torch.float16)
    assert 7 << 30 < needed < 12 << 30
    assert gpu_budget(large, 14, torch.float32) < on_a_t4 < gpu_budget(base, 14, torch.float16)
    assert gpu_budget(large, 14, torch.float16, training=False) == 14 * 512
    assert gpu_budget(base, 79, torch.bfloat16) == 32_768
    assert TokenBudget(large, Hardware.detect("fp32", gpu=False), training=True).tokens == 2048


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", kit.ARCHITECTURES)
def test_the_estimate_is_a_little_above_what_a_token_keeps(backbones, architecture, dtype):
    encoder = load_encoder(Encoder(backbones[architecture], attention_dropout=0))
    model = Classifier(encoder, SPECIAL_TOKENS, "mean", 3, Hardware(CPU, dtype))

    def bytes_kept(sequences):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(pack([np.full(14, 7, np.int32)] * sequences, SPECIAL_TOKENS, CPU))
        return sum(storage.nbytes() for storage in storages.values())

    measured = (bytes_kept(3) - bytes_kept(2)) / 16
    assert measured <= activation_bytes(encoder, dtype) < 3 * measured


def limit_memory(model, tokens, *, backward=False, spared_passes=0):
    """Make passes over more than `tokens` run out of memory. Returns each pass's size."""
    sizes = []

    def check(hidden):
        sizes.append(hidden.shape[:-1].numel())
        if sizes[-1] > tokens and len(sizes) > spared_passes:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def hook(module, inputs, hidden):
        if backward:
            hidden.register_hook(check)
        else:
            check(hidden)

    stack = model.encoder if model.packs else model.encoder.encoder  # T5 has its own embeddings.
    stack.get_input_embeddings().register_forward_hook(hook)
    return sizes


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("architecture", ["modernbert", "t5"])
def test_a_step_that_runs_out_of_memory_gets_the_same_gradient(
    tmp_path, backbones, architecture, backward
):
    settings = kit.member(backbones[architecture], loss__contrastive=0.5)
    job = kit.bare_job(tmp_path, settings, kit.rows(32), kit.rows(5), micro_batch_tokens=200)
    calm, cramped = Trainer(job, gpu=False), Trainer(job, gpu=False)
    sizes = limit_memory(cramped.model, 70, backward=backward, spared_passes=1)
    step = next(calm.plan.steps(0))

    def outcome(run):
        loss = run.learner.accumulate(step)
        return [loss, run.objective.contrast.kept, *(p.grad for p in run.model.parameters())]

    torch.testing.assert_close(outcome(cramped), outcome(calm), atol=1e-5, rtol=1e-4)
    assert cramped.model.code_path.endswith("halved to 50 tokens")
    sizes.clear()
    cramped.learner.accumulate(step)
    assert max(sizes) <= 50


@pytest.fixture
def model(backbones):
    encoder = load_encoder(Encoder(backbones["bert"]))
    return Classifier(encoder, SPECIAL_TOKENS, "mean", 1000, Hardware(CPU, torch.float32))


def random_rows(lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, 300, length).astype(np.int32) for length in lengths]


def test_scoring_halves_the_budget_until_one_window_does_not_fit(model):
    windows = random_rows(range(40))
    expected = scoring.window_logits(model, windows)
    limit_memory(model, 100)
    np.testing.assert_allclose(scoring.window_logits(model, windows), expected, atol=1e-5)
    with pytest.raises(RunError, match="Out of memory, even with one window of 112 tokens"):
        scoring.window_logits(model, [*windows, *random_rows([110])])


def test_the_logits_of_all_windows_are_never_held_at_once(model, monkeypatch):
    rows, windows = random_rows([200] * 100), Windows(size=8, stride=6)
    expected = scoring.score(model, rows, windows)
    monkeypatch.setattr(scoring, "WINDOW_LOGITS_AT_ONCE", 100_000, raising=False)
    tracemalloc.start()
    try:
        found = scoring.score(model, rows, windows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert peak < windows.limit * found.nbytes / 4
