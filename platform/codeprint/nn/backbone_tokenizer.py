"""A backbone's tokenizer, and the special tokens that its makers put around every window."""

import re
from typing import Any

from tokenizers import Regex, Tokenizer, pre_tokenizers
from tokenizers.models import Unigram
from transformers import AutoTokenizer, PreTrainedConfig

from codeprint.config import from_dict
from codeprint.corpus.tokens.tokenizer import SpecialTokens, read_definition
from codeprint.errors import UserError
from codeprint.nn import TOKENIZER
from codeprint.nn.backbone_files import find_file, loading, member_file, member_manifest

NO_SPECIAL_TOKENS = SpecialTokens((), ())
UNIXCODER_PREFIX = ("<s>", "<encoder-only>", "</s>")
# StarEncoder's makers add these to its tokenizer after loading it, in this order.
STARENCODER_TOKENS = ("<pad>", "<sep>", "<cls>", "<mask>")


def load_tokenizer(backbone: str, config: PreTrainedConfig) -> tuple[str, SpecialTokens]:
    """The text of a tokenizer.json, and the special tokens of a window."""
    if manifest := member_manifest(backbone):
        definition = read_definition(member_file(backbone, TOKENIZER))
        return definition, from_dict(SpecialTokens, manifest["details"]["special_tokens"])

    auto = _load_auto_tokenizer(backbone)
    tokenizer = _as_in_its_file(backbone, auto)
    probe = tokenizer.encode("a", add_special_tokens=False)
    if not probe.ids or probe.ids[0] == auto.unk_token_id:
        raise UserError(f"{backbone} has no tokenizer files: {TOKENIZER} is missing.")
    special_tokens = _special_tokens(tokenizer, auto, config)
    if isinstance(tokenizer.model, Unigram):
        _hide_special_pieces(tokenizer)
    return tokenizer.to_str(), special_tokens


def _load_auto_tokenizer(backbone: str) -> Any:
    with loading(backbone):
        # CodeT5 stores its sentinel tokens in a form that transformers 5 rejects. None is needed.
        auto = AutoTokenizer.from_pretrained(
            backbone, trust_remote_code=False, additional_special_tokens=[]
        )
    if not hasattr(auto, "backend_tokenizer"):
        raise UserError(f"{backbone} has no fast tokenizer ({TOKENIZER}).")
    return auto


def _as_in_its_file(backbone: str, auto: Any) -> Tokenizer:
    """The tokenizer that tokenizer.json describes, if the backbone has that file.

    A class such as `GPT2Tokenizer` takes only the vocabulary from the file. It replaces the
    normaliser and the pre-tokenizer with its own, which the model may never have seen.
    """
    file = find_file(backbone, TOKENIZER, download=False)
    if file is None:
        return auto.backend_tokenizer
    with file.reading():
        tokenizer = Tokenizer.from_str(file.read_text())
    tokenizer.no_padding()
    if isinstance(tokenizer.model, Unigram) and isinstance(auto.backend_tokenizer.model, Unigram):
        # The two libraries round the pieces' scores differently, which breaks ties differently.
        tokenizer.model = auto.backend_tokenizer.model
    # tokenizer_config.json can add tokens too. A class's default special tokens are left out.
    for token_id, token in sorted(auto.added_tokens_decoder.items()):
        if not token.special or tokenizer.token_to_id(token.content) == token_id:
            tokenizer.add_tokens([token])
    return tokenizer


def _special_tokens(tokenizer: Tokenizer, auto: Any, config: PreTrainedConfig) -> SpecialTokens:
    """Models are recognised by their contents and not by name, so copies in folders are too."""
    if all(tokenizer.token_to_id(token) is not None for token in UNIXCODER_PREFIX):
        tokenizer.add_special_tokens(list(UNIXCODER_PREFIX))
        return _ids_of(tokenizer, UNIXCODER_PREFIX, ("</s>",))
    if _is_starencoder(tokenizer, config):
        tokenizer.add_special_tokens(list(STARENCODER_TOKENS))
        return _ids_of(tokenizer, ("<cls>",), ("<sep>",))
    for candidate in (tokenizer, auto.backend_tokenizer):
        special_tokens = _added_by(candidate)
        if special_tokens.size:
            return special_tokens
    return SpecialTokens((), (auto.eos_token_id or 0,))  # Even empty code needs a token to pool.


def _is_starencoder(tokenizer: Tokenizer, config: PreTrainedConfig) -> bool:
    """It is a BERT whose tokenizer adds no special tokens, but which has embeddings for them."""
    if config.model_type != "bert" or _added_by(tokenizer).size:
        return False
    missing = [token for token in STARENCODER_TOKENS if tokenizer.token_to_id(token) is None]
    return not missing or tokenizer.get_vocab_size() + len(missing) == config.vocab_size


def _added_by(tokenizer: Tokenizer) -> SpecialTokens:
    """The special tokens that the tokenizer itself puts around a text."""
    probe = tokenizer.encode("a")
    text = [i for i, is_special in enumerate(probe.special_tokens_mask) if not is_special]
    if not text:
        return NO_SPECIAL_TOKENS
    return SpecialTokens(tuple(probe.ids[: text[0]]), tuple(probe.ids[text[-1] + 1 :]))


def _ids_of(
    tokenizer: Tokenizer, prefix: tuple[str, ...], suffix: tuple[str, ...]
) -> SpecialTokens:
    ids = tokenizer.get_vocab()
    return SpecialTokens(tuple(ids[one] for one in prefix), tuple(ids[one] for one in suffix))


def _hide_special_pieces(tokenizer: Tokenizer) -> None:
    """A Unigram vocabulary holds "</s>" as a piece too, so break such text after its "<"."""
    added = tokenizer.get_added_tokens_decoder().values()
    texts = [token.content for token in added if token.special]
    starts = Regex("|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in texts))
    steps = [tokenizer.pre_tokenizer, pre_tokenizers.Split(starts, "merged_with_previous")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step])
