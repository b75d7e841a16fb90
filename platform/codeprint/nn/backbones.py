"""Loads any Hugging Face encoder by name or folder, and knows the particulars of code encoders."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from tokenizers import Regex, Tokenizer, pre_tokenizers
from tokenizers.models import Unigram
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig

from codeprint.config import Encoder, Windows
from codeprint.corpus.tokens.tokenizer import CodeTokenizer, SpecialTokens, Tokenisation
from codeprint.errors import UserError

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
# Special tokens that a model's makers add by hand, before and after the code. Each model is
# recognised by its vocabulary, which also finds copies in folders.
ADDED_BY_HAND = (
    (("<s>", "<encoder-only>", "</s>"), ("</s>",)),  # UniXcoder
    (("<cls>",), ("<sep>",)),  # StarEncoder
)


def inspect_backbone(encoder: Encoder, windows: Windows) -> Tokenisation:
    """The backbone's tokenisation. This loads no weights, and refuses settings that can't work."""
    folder = Path(encoder.backbone)
    source = str(folder.absolute()) if folder.is_dir() else encoder.backbone
    _check_settings(encoder, windows.size, source)
    definition, special_tokens = _load_tokenizer(source)
    tokenizer = CodeTokenizer(definition, encoder.strip_comments)
    return Tokenisation(source, tokenizer, special_tokens, windows)


@cache
def _check_settings(encoder: Encoder, size: int, source: str) -> None:
    """`source` is only part of the cache's key: a relative name can mean another folder later."""
    config = _load_config(encoder, encoder.backbone)
    positions = getattr(config, "max_position_embeddings", None)
    if positions:
        usable = positions - first_position(config)
        if size > usable:
            raise UserError(
                f"windows.size={size} is longer than the {usable} positions of {encoder.backbone}."
            )
    if encoder.pooling == "builtin":
        with torch.device("meta"):
            pooler = getattr(_auto_class(config).from_config(config), "pooler", None)
        if pooler is None:
            raise UserError(f"{encoder.backbone} has no built-in pooling. Use first, mean or last.")


def load_encoder(encoder: Encoder, source: str | None = None) -> Any:
    """The pretrained backbone, or a fine-tuned copy from the folder `source`."""
    name = source or encoder.backbone
    config = _load_config(encoder, name)
    with _loading(name):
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


def _load_config(encoder: Encoder, name: str) -> Any:
    with _loading(name):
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


@cache
def _load_tokenizer(name: str) -> tuple[str, SpecialTokens]:
    with _loading(name):
        # CodeT5 stores its sentinel tokens in a form that transformers 5 rejects. None is needed.
        loaded = AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, additional_special_tokens=[]
        )
    if not hasattr(loaded, "backend_tokenizer"):
        raise UserError(f"{name} has no fast tokenizer (tokenizer.json).")
    tokenizer: Any = loaded.backend_tokenizer
    probe = tokenizer.encode("a")
    code = [i for i, special in enumerate(probe.special_tokens_mask) if not special]
    if not code or probe.ids[code[0]] == loaded.unk_token_id:
        raise UserError(f"{name} has no tokenizer files.")
    special_tokens = SpecialTokens(tuple(probe.ids[: code[0]]), tuple(probe.ids[code[-1] + 1 :]))
    for prefix, suffix in ADDED_BY_HAND:
        if all(tokenizer.token_to_id(token) is not None for token in prefix + suffix):
            tokenizer.add_special_tokens([*prefix, *suffix])
            prefix_ids = tuple(map(tokenizer.token_to_id, prefix))
            suffix_ids = tuple(map(tokenizer.token_to_id, suffix))
            special_tokens = SpecialTokens(prefix_ids, suffix_ids)
            break
    if not special_tokens.size:  # Even empty code needs a token to pool.
        special_tokens = SpecialTokens((), (loaded.eos_token_id or 0,))
    if isinstance(tokenizer.model, Unigram):
        _hide_special_pieces(tokenizer)
    return tokenizer.to_str(), special_tokens


def _hide_special_pieces(tokenizer: Tokenizer) -> None:
    """A Unigram vocabulary holds "</s>" as a piece too, so break such text after its "<"."""
    added = tokenizer.get_added_tokens_decoder().values()
    texts = [token.content for token in added if token.special]
    starts = Regex("|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in texts))
    steps = [tokenizer.pre_tokenizer, pre_tokenizers.Split(starts, "merged_with_previous")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step])


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()  # Dropping layers and heads is intended.
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, GatedRepoError):
            raise UserError(
                f"{name} is gated. Accept its licence at https://huggingface.co/{name}, then run "
                "`hf auth login` or set HF_TOKEN to a token of that account."
            ) from error
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Can't load the backbone {name}: {reason}") from error
