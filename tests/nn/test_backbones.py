"""The papers' four backbones, as local checkpoints with the same architecture and tokenizer
set-up."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import normalizers, pre_tokenizers

import kit
from codeprint.config import Encoder
from codeprint.corpus.readers.demo import demo_rows
from codeprint.corpus.text.normalisation import normalised
from codeprint.ensembles.model import open_model
from codeprint.errors import UserError
from codeprint.inference.detector import Detector
from codeprint.nn.backbones import load_encoder
from codeprint.recipes.recipe import load_recipe
from codeprint.training.history import History
from codeprint.training.loop import Trainer

ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def save_vocabulary(folder, specials):
    """vocab.json and merges.txt, as checkpoints from before tokenizer.json have."""
    tokenizer = kit.byte_tokenizer(specials)
    tokenizer.model.save(str(folder))
    return tokenizer


def to_bin(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def codebert(folder):
    kit.save_weights(folder, "roberta")
    to_bin(folder)
    return save_vocabulary(folder, ROBERTA_SPECIALS), ["<s>"], ["</s>"]


def unixcoder(folder):
    kit.save_weights(folder, "roberta", is_decoder=True, type_vocab_size=10)
    tokenizer = save_vocabulary(folder, [*ROBERTA_SPECIALS, "<encoder-only>"])
    return tokenizer, ["<s>", "<encoder-only>", "</s>"], ["</s>"]


def save_unframed(folder, architecture, spare_embeddings, added=()):
    """A model whose tokenizer splits digits and adds no special tokens, as StarCoder's does."""
    tokenizer = kit.byte_tokenizer(["<|endoftext|>"])
    steps = [pre_tokenizers.Digits(individual_digits=True), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.add_special_tokens(list(added))
    kit.save_weights(folder, architecture, vocab_size=tokenizer.get_vocab_size() + spare_embeddings)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    return tokenizer


def starencoder(folder):
    tokenizer = save_unframed(folder, "bert", spare_embeddings=4)
    tokenizer.add_special_tokens(["<pad>", "<sep>", "<cls>", "<mask>"])  # Not in the saved file.
    return tokenizer, ["<cls>"], ["<sep>"]


def codet5(folder):
    kit.save_weights(folder, "t5")
    to_bin(folder)
    tokenizer = save_vocabulary(folder, [*ROBERTA_SPECIALS, "<extra_id_0>"])
    sentinel = {"content": "<extra_id_0>", "single_word": False, "lstrip": True, "normalized": True}
    tokens = {"additional_special_tokens": [sentinel]}
    (folder / "special_tokens_map.json").write_text(json.dumps(tokens))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')
    return tokenizer, ["<s>"], ["</s>"]


@pytest.mark.parametrize(
    ("make", "pooling"),
    [(codebert, "first"), (unixcoder, "builtin"), (starencoder, "last"), (codet5, "mean")],
)
def test_each_is_framed_as_its_makers_do_and_trains_and_reloads(tmp_path, make, pooling):
    folder = tmp_path / "checkpoint"
    tokenizer, prefix, suffix = make(folder)
    settings = kit.member(str(folder), encoder__pooling=pooling, train__epochs=4)
    job = kit.bare_job(tmp_path, settings, kit.rows(400), kit.rows(60, 1))
    special = job.data.tokenisation.special_tokens
    assert [tokenizer.id_to_token(i) for i in special.prefix] == prefix
    assert [tokenizer.id_to_token(i) for i in special.suffix] == suffix
    [as_text] = job.data.tokenisation.tokenizer([" ".join(prefix + suffix)]).to_pylist()
    assert not set(as_text) & {*special.prefix, *special.suffix}
    assert kit.plan_of(job).tokens_in_window == 34 - len(prefix + suffix)

    kit.fit(job)
    assert History.read(job.folder).score > 0.8
    detector = Detector(open_model(job.folder))
    assert detector.predict([" alpha x alpha y" * 4, " beta x beta y" * 4])[
        "label"
    ].to_pylist() == [0, 1]


def test_unixcoder_attends_both_ways(tmp_path):
    unixcoder(tmp_path / "checkpoint")
    settings = kit.member(str(tmp_path / "checkpoint"), encoder__pooling="first")
    model = Trainer(kit.bare_job(tmp_path, settings, kit.rows(20), kit.rows(5)), gpu=False).model
    [(_, batch)] = model.batches([np.array([50, 60, last], np.int32) for last in (70, 80)])
    for logits in (
        model(batch),
        model.head(load_encoder(settings.encoder)(batch.ids.view(2, -1))[0][:, 0]),
    ):
        assert not torch.allclose(logits[0], logits[1])


@pytest.mark.parametrize(
    "name", ["ibm-granite/granite-embedding-small-english-r2", "google-t5/t5-small"]
)
def test_special_tokens_in_code_stay_text_and_nothing_is_truncated(name):
    backbone = kit.member(name).tokenisation()
    tricky, long = backbone.tokenizer(
        ["a = '</s>' + '[SEP]' + '[CLS]'", "x = 1; " * 9000]
    ).to_pylist()
    assert not set(tricky) & {*backbone.special_tokens.prefix, *backbone.special_tokens.suffix}
    assert len(long) > 27_000


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("roberta", {"windows__size": 129}, "longer than the 128 positions"),
        ("bert", {"windows__size": 129}, "longer than the 128 positions"),
        ("bert", {"encoder__layers": 3}, "has 2"),
        ("modernbert", {"encoder__pooling": "builtin"}, "no built-in pooling"),
    ],
)
def test_settings_that_the_backbone_cannot_honour_are_refused(
    backbones, architecture, changes, message
):
    kit.member(backbones[architecture], windows__size=128).tokenisation()
    with pytest.raises(UserError, match=message):
        kit.member(backbones[architecture], **changes).tokenisation()


def test_a_checkpoint_without_its_tokenizer_or_some_weights_is_refused(tmp_path):
    settings = kit.member(kit.save_weights(tmp_path, "bert"))
    with pytest.raises(UserError, match="no tokenizer files"):
        settings.tokenisation()
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if "layer.1" not in k}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UserError, match="lacks 16 of its weights"):
        load_encoder(settings.encoder)


def test_a_gated_backbone_gets_a_message_that_says_what_to_do(tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        done = kit.run_command(
            *("train", "--recipe", "ici-b", "members=starencoder"),
            *("--data", kit.write(tmp_path / "rows.csv", kit.rows(50))),
            env=os.environ | hub | {"HF_HOME": str(tmp_path / "hub")},
        )
        server.shutdown()
    assert load_recipe("ici-b").members["starencoder"].encoder.backbone in done.stderr
    assert (done.returncode, "Accept its licence" in done.stderr) == (2, True)
    assert "Starting Ray" not in done.stderr


def test_code_that_a_config_names_is_not_fetched_or_run(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    file = tmp_path / "config.json"
    kit.save_weights(tmp_path, "bert")
    (tmp_path / "own.py").write_text("raise SystemExit")
    named = {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "own.Model"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | named))
    assert load_encoder(Encoder(str(tmp_path))).config._attn_implementation == "sdpa"


@pytest.mark.parametrize("added", [["<pad>"], ["<pad>", "<sep>", "<cls>", "<mask>"]])
def test_a_copy_of_starencoder_that_was_saved_with_its_tokens_is_framed_alike(tmp_path, added):
    tokenizer = save_unframed(tmp_path, "bert", 4 - len(added), added)
    pad = tokenizer.token_to_id("<pad>")
    special = kit.member(str(tmp_path)).tokenisation().special_tokens
    assert (special.prefix, special.suffix) == ((pad + 2,), (pad + 1,))


@pytest.mark.parametrize(
    ("architecture", "spare_embeddings", "added"),
    [("bert", 0, []), ("bert", 64, []), ("modernbert", 4, []), ("roberta", 0, ["<cls>", "<sep>"])],
)
def test_other_models_do_not_get_starencoders_tokens(
    tmp_path, architecture, spare_embeddings, added
):
    tokenizer = save_unframed(tmp_path, architecture, spare_embeddings, added)
    special = kit.member(str(tmp_path)).tokenisation().special_tokens
    assert (special.prefix, special.suffix) == ((), (tokenizer.token_to_id("<|endoftext|>"),))


@pytest.mark.parametrize("tokenizer_class", ["GPT2Tokenizer", "RobertaTokenizer", "BertTokenizer"])
def test_text_is_cut_as_tokenizer_json_says_whatever_the_class(tmp_path, tokenizer_class):
    tokenizer = save_unframed(tmp_path, "bert", 64)
    steps = [pre_tokenizers.Split("l", "isolated"), tokenizer.pre_tokenizer]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.normalizer = normalizers.Replace("Y", "y")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    added = {size: {"content": "=>", "special": False}}
    settings = {"tokenizer_class": tokenizer_class, "added_tokens_decoder": added}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    text = " alpha = total + Y (X, 2024)"
    found = kit.member(str(tmp_path)).tokenisation().tokenizer([text, "=>"]).to_pylist()
    assert found == [tokenizer.encode(text).ids, [size]]


@pytest.mark.parametrize(
    "name", ["ibm-granite/granite-embedding-small-english-r2", "google-t5/t5-small"]
)
def test_real_backbones_get_the_tokens_that_transformers_gives(name):
    texts = [normalised(row["code"]) for row in demo_rows()]
    auto = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    auto = type(auto).from_str(auto.to_str())  # As it reaches a worker.
    expected = [row.ids for row in auto.encode_batch(texts, add_special_tokens=False)]
    assert kit.member(name).tokenisation().tokenizer(texts).to_pylist() == expected


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "bloom"])
def test_a_decoder_cannot_be_pooled_at_its_first_token(tmp_path, model_type):
    kit.save_backbone(tmp_path, "bert")
    config = transformers.AutoConfig.for_model(model_type, **kit.SIZES)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"is a decoder.*encoder.pooling=last"):
        kit.member(str(tmp_path), encoder__pooling="first").tokenisation()
    assert kit.member(str(tmp_path), encoder__pooling="last").tokenisation()


@pytest.mark.parametrize("architecture", kit.ARCHITECTURES)
def test_an_encoder_can_be_pooled_at_its_first_token(backbones, architecture):
    assert kit.member(backbones[architecture], encoder__pooling="first").tokenisation()


LOAD_FROM_HUB = """
import threading
from codeprint.config import Encoder
from codeprint.nn.backbones import load_encoder
load_encoder(Encoder("some/model"))
for thread in threading.enumerate():
    if "conversion" in thread.name:
        thread.join()
"""


def test_bin_weights_are_loaded_without_asking_the_hub_to_convert_them(tmp_path):
    folder = tmp_path / "model"
    codebert(folder)
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            file = folder / self.path.rpartition("/")[2]
            content = file.read_bytes() if file.is_file() else b""
            if self.path.partition("?")[0] == "/api/models/some/model":
                info = {"id": "some/model", "sha": "0" * 40, "private": False}
                content = json.dumps(info).encode()
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        env |= {"HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "hub")}
        env.pop("DISABLE_SAFETENSORS_CONVERSION", None)
        subprocess.run([sys.executable, "-c", LOAD_FROM_HUB], env=env, check=True, timeout=120)
        server.shutdown()
    assert any(path.endswith("pytorch_model.bin") for path in asked)
    # Converting starts with a search of the model's history. Without one here, it goes no further.
    assert [path for path in asked if "/commits" in path or "/discussions" in path] == []
