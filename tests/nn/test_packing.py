import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, T5EncoderModel

import kit
from codeprint.config import Encoder
from codeprint.corpus.tokens.tokenizer import SpecialTokens
from codeprint.nn import prepacked
from codeprint.nn.attention import band_mask, banded
from codeprint.nn.backbones import load_encoder
from codeprint.nn.classifier import Classifier
from codeprint.nn.hardware import Hardware
from codeprint.nn.packing import micro_batches, pack, worker_share
from codeprint.nn.scoring import window_logits
from codeprint.training.loop import Trainer

SPECIAL_TOKENS = SpecialTokens((0,), (2,))
PACKED = ["roberta", "bert", "modernbert"]
needs_flash = pytest.mark.skipif(
    not Hardware.detect("mixed").has_flash_attention, reason="needs a GPU with flash attention"
)


def compare(name, pooling, hardware, lengths=(40, 3, 0, 17, 40, 90), stock_class=AutoModel):
    """The model, and its largest errors in logits and gradients beside the stock padded model's,
    each relative to the largest stock value."""
    rng, device = np.random.default_rng(0), hardware.device
    windows = [rng.integers(5, 300, length).astype(np.int32) for length in lengths]
    ours = Classifier(load_encoder(Encoder(name)), SPECIAL_TOKENS, pooling, 3, hardware).eval()
    logits = ours(pack(windows, SPECIAL_TOKENS, device))

    stock = stock_class.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    rows = [torch.tensor([0, *window, 2], device=device) for window in windows]
    ids = pad_sequence(rows, batch_first=True, padding_value=stock.config.pad_token_id)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    out = stock.to(device)(input_ids=ids, attention_mask=mask)
    hidden = out.last_hidden_state
    pooled = {
        "first": lambda: hidden[:, 0],
        "last": lambda: hidden[range(len(rows)), mask.sum(1) - 1],
        "mean": lambda: (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
        "builtin": lambda: out.pooler_output,
    }[pooling]()
    expected = ours.head(pooled)

    direction = torch.tensor(rng.normal(size=expected.shape), device=device)
    (logits * direction).sum().backward()
    (expected * direction).sum().backward()
    pairs = [(p.grad, stock.get_parameter(n).grad) for n, p in ours.encoder.named_parameters()]
    largest = max(theirs.abs().max() for _, theirs in pairs)
    gradient_error = max((mine - theirs).abs().max() for mine, theirs in pairs) / largest
    return ours, ((logits - expected).abs().max() / expected.abs().max()).item(), gradient_error


@pytest.mark.parametrize("architecture", PACKED)
@pytest.mark.parametrize("pooling", ["first", "mean", "last"])
def test_packed_logits_and_gradients_equal_the_stock_models(backbones, architecture, pooling):
    model, *errors = compare(backbones[architecture], pooling, Hardware.detect("fp32", gpu=False))
    assert model.packs
    assert max(errors) < 1e-4


def test_equally_long_sequences_that_go_together_stay_apart(backbones):
    lengths = (*[120] * 6, 9, 9, 9, 0, 0)  # The first six don't fit in one go.
    _, *errors = compare(backbones["roberta"], "mean", Hardware.detect("fp32", gpu=False), lengths)
    assert max(errors) < 1e-4


@pytest.mark.parametrize("architecture", ["roberta", "bert"])
def test_builtin_pooling_is_the_stock_pooler(backbones, architecture):
    _, *errors = compare(backbones[architecture], "builtin", Hardware.detect("fp32", gpu=False))
    assert max(errors) < 1e-4


@pytest.mark.parametrize("architecture", PACKED)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_flash)])
def test_bf16_stays_close_to_the_stock_model(backbones, architecture, device):
    hardware = Hardware(torch.device(device), torch.bfloat16, 4096)
    model, *errors = compare(backbones[architecture], "first", hardware)
    assert model.packs
    assert max(errors) < 0.04


@pytest.mark.parametrize("architecture", PACKED)
@pytest.mark.parametrize("precision", ["fp32", "mixed"])
def test_scoring_equals_the_training_path_and_follows_new_weights(
    backbones, architecture, precision, monkeypatch
):
    if precision == "fp32" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        # Frozen layers are meant for bf16, but only fp32 shows a small error in them.
        monkeypatch.setattr(
            "codeprint.nn.packed_encoder.can_prepack", lambda on, _: on.type == "cpu"
        )
    hardware = Hardware.detect(precision)
    windows = [np.arange(5, 5 + length, dtype=np.int32) for length in (40, 0, 9)]
    encoder = Encoder(backbones[architecture], dropout=0, attention_dropout=0)
    model = Classifier(load_encoder(encoder), SPECIAL_TOKENS, "mean", 3, hardware)
    for _ in range(2):
        scored = window_logits(model, windows)
        expected = model(pack(windows, SPECIAL_TOKENS, hardware.device)).detach().cpu().numpy()
        np.testing.assert_allclose(scored, expected, atol=1e-5 if precision == "fp32" else 5e-3)
        model.load_state_dict({name: -value for name, value in model.state_dict().items()})


@pytest.mark.skipif(
    Hardware.detect("mixed", gpu=False).dtype != torch.bfloat16, reason="needs bf16"
)
def test_torchs_private_kernels_are_used_only_while_they_work(backbones, monkeypatch, request):
    hardware, windows = Hardware.detect("mixed", gpu=False), [np.arange(5, 30, dtype=np.int32)]
    model = Classifier(
        load_encoder(Encoder(backbones["bert"])), SPECIAL_TOKENS, "mean", 3, hardware
    )
    with_kernels = window_logits(model, windows)
    assert model.packed.prepacked_layers

    monkeypatch.setattr(prepacked, "KERNELS", object())
    prepacked._kernels_work.cache_clear()
    request.addfinalizer(prepacked._kernels_work.cache_clear)
    np.testing.assert_allclose(window_logits(model.train(), windows), with_kernels, atol=5e-3)
    assert not model.packed.prepacked_layers


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(
    ("architecture", "device"),
    [("modernbert", "cpu"), *(pytest.param(a, "cuda", marks=needs_flash) for a in PACKED)],
)
def test_compiled_layers_stay_close_to_the_stock_model(backbones, architecture, device):
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    hardware = Hardware(torch.device(device), torch.bfloat16, 4096, compile=True)
    model, *errors = compare(backbones[architecture], "first", hardware)
    assert graphs["unique_graphs"] > before
    assert model.code_path.endswith(", compiled")
    assert max(errors) < 0.04


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("radius", [1, 4, 64])
def test_the_band_is_masked_attention_even_when_scores_are_huge(spread, radius):
    batch = pack(
        [np.zeros(n, np.int32) for n in (30, 0, 7, 11)], SPECIAL_TOKENS, torch.device("cpu")
    )
    q, k, v = torch.randn(3, 56, 2, 8, generator=torch.manual_seed(0), dtype=torch.float64)
    places = torch.arange(56)
    seen = (batch.sequence_ids[:, None] == batch.sequence_ids) & (
        (places[:, None] - places).abs() <= radius
    )
    heads = (part.transpose(0, 1) for part in (q * spread, k, v))
    with torch.no_grad():
        found = banded(q * spread, k, v, band_mask(batch, radius, q.dtype), 0)
    torch.testing.assert_close(found, scaled_dot_product_attention(*heads, seen).transpose(0, 1))


def test_a_pretrained_modernbert_keeps_its_local_window():
    name = "ibm-granite/granite-embedding-small-english-r2"
    _, *errors = compare(name, "mean", Hardware.detect("fp32", gpu=False), lengths=(200, 64, 5))
    assert max(errors) < 1e-3


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_t5_runs_padded_and_equals_its_stock_encoder(backbones, pooling):
    hardware = Hardware.detect("fp32", gpu=False)
    model, *errors = compare(backbones["t5"], pooling, hardware, stock_class=T5EncoderModel)
    assert not model.packs
    assert max(errors) < 1e-4


@needs_flash
def test_attention_dropout_trains_padded_and_scores_packed_on_a_gpu(backbones):
    encoder = load_encoder(Encoder(backbones["bert"], attention_dropout=0.1))
    model = Classifier(encoder, SPECIAL_TOKENS, "mean", 2, Hardware.detect("mixed"))
    assert not model.train().packs
    assert model.eval().packs


@given(st.lists(st.integers(1, 100), max_size=40), st.integers(1, 300), st.booleans())
def test_micro_batches_hold_each_sequence_once_within_the_budget(lengths, budget, padded):
    groups = list(micro_batches(lengths, budget, padded=padded))
    assert sorted(i for group in groups for i in group) == list(range(len(lengths)))
    for group in groups:
        sizes = [lengths[i] for i in group]
        assert (max(sizes) * len(sizes) if padded else sum(sizes)) <= budget or len(group) == 1


@given(st.lists(st.integers(0, 100), min_size=1, max_size=40), st.integers(1, 9))
def test_workers_split_a_step_evenly_by_tokens(lengths, workers):
    shares = [worker_share(lengths, rank, workers) for rank in range(workers)]
    assert sorted(i for share in shares for i in share) == list(range(len(lengths)))
    loads = [sum(lengths[i] + 1 for i in share) for share in shares]
    assert max(loads) - min(loads) <= max(lengths) + 1


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_every_thread_goes_on_when_compiling_fails_and_says_so(
    tmp_path, backbones, failing, monkeypatch, request
):
    def broken(*_, **__):
        raise OSError("No compiler")

    def backend(graph, inputs, **_):
        """torch's compiler for the backward pass runs only when that pass does."""
        if failing == "forward":
            broken()

        def run(*arguments):
            outputs = graph(*arguments)
            outputs[0].register_hook(broken)
            return outputs

        return run

    def trial(compile):
        settings = kit.member(backbones["bert"])
        job = kit.bare_job(tmp_path, settings, kit.rows(16), kit.rows(5), compile=compile)
        run = Trainer(job, gpu=False)
        run.learner.accumulate(next(run.plan.steps(0)))
        return run.model.code_path, [weight.grad for weight in run.model.parameters()]

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", backend)
    request.addfinalizer(torch.compiler.reset)
    for _ in range(2):  # Ray runs each trial of a reused process in a new thread.
        torch.compiler.reset()
        with ThreadPoolExecutor(1) as thread:
            path, gradients = thread.submit(trial, compile=True).result()
        assert path == "packed float32 on cpu"
        torch.testing.assert_close(gradients, trial(compile=False)[1])


def test_the_tenth_different_trial_in_a_process_is_still_compiled(backbones, monkeypatch, request):
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph)
    request.addfinalizer(torch.compiler.reset)
    hardware = Hardware(torch.device("cpu"), torch.float32, compile=True)
    batch = pack([np.arange(5, 30, dtype=np.int32)], SPECIAL_TOKENS, hardware.device)
    graphs = torch._dynamo.utils.counters["stats"]
    for trial in range(10):
        before = graphs["unique_graphs"]
        encoder = load_encoder(Encoder(backbones["modernbert"], layers=1, dropout=trial / 20))
        model = Classifier(encoder, SPECIAL_TOKENS, "mean", 3, hardware)
        model(batch)
        assert graphs["unique_graphs"] > before
        assert model.code_path.endswith("compiled")


def test_a_model_with_no_layer_to_compile_does_not_say_compiled(backbones):
    hardware = Hardware(torch.device("cpu"), torch.float32, compile=True)
    encoder = load_encoder(Encoder(backbones["bert"], layers=1))
    model = Classifier(encoder, SPECIAL_TOKENS, "first", 3, hardware)
    model(pack([np.arange(5, 30, dtype=np.int32)], SPECIAL_TOKENS, hardware.device))
    assert model.code_path == "packed float32 on cpu"


def test_padded_batches_run_without_cudnn_attention(backbones):
    encoder = load_encoder(Encoder(backbones["t5"]))
    model = Classifier(encoder, SPECIAL_TOKENS, "mean", 3, Hardware.detect("fp32", gpu=False))
    enabled = []
    encoder.register_forward_hook(
        lambda *_: enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    window_logits(model, [np.arange(5, 30, dtype=np.int32)])
    assert enabled == [False]
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_torch_that_cannot_tell_whether_the_cpu_has_bf16_gets_fp32(monkeypatch):
    for name in ("get_capabilities", "_is_avx512_bf16_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    assert Hardware.detect("mixed", gpu=False).dtype == torch.float32


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can't compute on a GPU")
def test_a_gpu_that_is_seen_but_cannot_compute_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert Hardware.detect("mixed").device.type == "cpu"
