"""Loads any Hugging Face encoder by name or folder, and refuses settings that don't suit it."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig

from codeprint.config import Encoder, Windows
from codeprint.corpus.tokens.tokenizer import CodeTokenizer, SpecialTokens, Tokenisation
from codeprint.errors import UserError
from codeprint.nn.backbone_files import check_folder, loading, member_manifest
from codeprint.nn.backbone_tokenizer import load_tokenizer

# The architectures whose packed path is tested against Hugging Face's own, each with its config's
# name for attention dropout. Any other runs on padded batches.
PACKABLE = {
    "bert": "attention_probs_dropout_prob",
    "roberta": "attention_probs_dropout_prob",
    "modernbert": "attention_dropout",
}
ATTENTION_DROPOUTS = tuple(set(PACKABLE.values()))
DROPOUTS = ("hidden_dropout_prob", "embedding_dropout", "mlp_dropout", "dropout_rate", "dropout")
# Models that count positions from after the padding id.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")
FileTimes = tuple[tuple[str, int], ...]


def inspect_backbone(encoder: Encoder, windows: Windows) -> Tokenisation:
    """The backbone's tokenisation. This loads no weights, and refuses settings that can't work."""
    folder = Path(encoder.backbone)
    source = encoder.backbone
    file_times: FileTimes = ()
    if folder.is_dir():
        source = str(folder.absolute())
        files = [file for file in sorted(folder.iterdir()) if file.is_file()]
        file_times = tuple((file.name, file.stat().st_mtime_ns) for file in files)
    definition, special_tokens = _checked_tokenizer(source, file_times)
    _check_settings(encoder, windows.size, source, file_times)
    tokenizer = CodeTokenizer(definition, encoder.strip_comments)
    return Tokenisation(source, tokenizer, special_tokens, windows)


@cache
def _checked_tokenizer(source: str, file_times: FileTimes) -> tuple[str, SpecialTokens]:
    """`file_times` is only part of the cache's key: a member's folder can be written again."""
    member_manifest(source)  # An ensemble is refused as such, and not for its lack of a config.
    check_folder(source)
    return load_tokenizer(source, load_config(Encoder(source), source))


@cache
def _check_settings(encoder: Encoder, size: int, source: str, file_times: FileTimes) -> None:
    """`source` and `file_times` are only parts of the cache's key."""
    name = encoder.backbone
    config = load_config(encoder, name)
    positions = getattr(config, "max_position_embeddings", None)
    if positions:
        usable = positions - first_position(config)
        if size > usable:
            raise UserError(f"windows.size={size} is longer than the {usable} positions of {name}.")
    if encoder.pooling == "builtin" and getattr(_skeleton(config), "pooler", None) is None:
        choices = "mean or last" if _is_causal(config) else "first, mean or last"
        raise UserError(f"{name} has no built-in pooling. Use {choices}.")
    if encoder.pooling == "first" and _is_causal(config):
        raise UserError(
            f"{name} is a decoder, so its first token sees none of the code after it. "
            "Use encoder.pooling=last or mean."
        )


def _skeleton(config: PreTrainedConfig) -> Any:
    """The model's modules, without weights."""
    with torch.device("meta"):
        return _auto_class(config).from_config(config)


def _is_causal(config: PreTrainedConfig) -> bool:
    """Whether each token sees only the tokens before it."""
    if config.is_encoder_decoder or not getattr(config, "is_causal", True):
        return False
    modules = _skeleton(config).modules()
    flags = [module.is_causal for module in modules if hasattr(module, "is_causal")]
    if flags:
        return any(flags)
    # BLOOM, Mamba and some others have no such flag. They generate text, and can't fill in masks.
    generates = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    fills_masks = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return generates and not fills_masks and config.model_type != "xlnet"  # XLNet sees both ways.


def load_encoder(encoder: Encoder, source: str | None = None) -> Any:
    """The pretrained backbone, or a fine-tuned copy from the folder `source`."""
    name = source or encoder.backbone
    check_folder(name)
    config = load_config(encoder, name)
    with loading(name):
        model, report = _auto_class(config).from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise UserError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model


def first_position(config: PreTrainedConfig) -> int:
    return config.pad_token_id + 1 if config.model_type in OFFSET_POSITIONS else 0


def _auto_class(config: PreTrainedConfig) -> Any:
    """Of an encoder-decoder such as CodeT5, only the encoder is loaded."""
    has_decoder = hasattr(config, "num_decoder_layers")
    return transformers.AutoModelForTextEncoding if has_decoder else transformers.AutoModel


def load_config(encoder: Encoder, name: str) -> Any:
    """The config of the backbone `name`, with the layers and dropout that `encoder` sets."""
    with loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config.is_decoder = False  # UniXcoder's wrapper sets it, which makes attention causal.
    config._attn_implementation = None  # A config may name a kernel on the hub, which is code.
    if encoder.layers is not None:
        if encoder.layers > config.num_hidden_layers:
            raise UserError(
                f"encoder.layers={encoder.layers}, but {name} has {config.num_hidden_layers}."
            )
        config.num_hidden_layers = encoder.layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: encoder.layers]
    _set_dropout(config, DROPOUTS, encoder.dropout)
    _set_dropout(config, ATTENTION_DROPOUTS, encoder.attention_dropout)
    return config


def _set_dropout(config: PreTrainedConfig, keys: tuple[str, ...], rate: float | None) -> None:
    if rate is not None:
        config.update({key: rate for key in keys if hasattr(config, key)})
