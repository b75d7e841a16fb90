"""The files of a backbone, in a folder or on the hub, and clear errors when they can't be read."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors import safe_open
from transformers.utils import cached_file

from codeprint.corpus.tokens.tokenizer import read_definition
from codeprint.environment import environment
from codeprint.errors import UserError
from codeprint.formats import MANIFEST, read_manifest
from codeprint.nn import CONFIG, TOKENIZER
from codeprint.storage import Location

TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# transformers loads the first of these that exists. An index lists the shards of a large model.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def find_file(backbone: str, name: str, *, download: bool = True) -> Location | None:
    """A file of the backbone, on the local disk. None if there is no such file to be had."""
    if download and not Path(backbone).is_dir():
        return _download(backbone, name)
    return _resolve(backbone, name, local_only=True)


@cache
def _download(backbone: str, name: str) -> Location | None:
    """The hub is asked once, since a request that fails is retried for a long time."""
    return _resolve(backbone, name, local_only=False)


def _resolve(backbone: str, name: str, *, local_only: bool) -> Location | None:
    try:
        path = cached_file(backbone, name, local_files_only=local_only)
    except (OSError, ValueError):
        return None
    return Location.of(path) if path else None


def member_manifest(backbone: str) -> dict[str, Any] | None:
    """The backbone's manifest, if it is a member that codeprint trained."""
    file = find_file(backbone, MANIFEST)
    if file is None:
        return None
    manifest = read_manifest(file.parent)
    if manifest["kind"] != "transformer":
        raise UserError(
            f"{backbone} can't be a backbone, since its kind is {manifest['kind']}. Give the "
            "folder of one transformer member, such as MODEL/members/NAME."
        )
    return manifest


def member_file(backbone: str, name: str) -> Location:
    """A file that every trained member has."""
    file = find_file(backbone, name)
    if file is None:
        raise UserError(f"Can't read {backbone}/{name}: the file is missing.")
    return file


def check_folder(backbone: str) -> None:
    """If the backbone is a folder, refuse a config or weights that are missing or damaged."""
    if not Path(backbone).is_dir():
        return
    folder = Location.of(backbone)
    (folder / CONFIG).read_json()
    present = [name for name in WEIGHT_FILES if (folder / name).exists()]
    _check_weights(folder / (present or WEIGHT_FILES)[0])


@contextmanager
def loading(backbone: str) -> Iterator[None]:
    """For a block in which transformers reads the backbone's files."""
    transformers.logging.set_verbosity_error()  # Dropping layers and heads is intended.
    transformers.logging.disable_progress_bar()
    try:
        # Given .bin weights, each worker would otherwise ask the hub to convert them, and then
        # download the result too.
        with environment({"DISABLE_SAFETENSORS_CONVERSION": "1"}):
            yield
    except Exception as error:  # Each of the parsers under transformers has its own exceptions.
        if isinstance(error.__cause__, GatedRepoError):
            raise UserError(
                f"{backbone} is gated. Accept its licence at https://huggingface.co/{backbone}, "
                "then run `hf auth login` or set HF_TOKEN to a token of that account."
            ) from error
        _raise_if_damaged(backbone)
        reason = str(error).strip().partition("\n")[0] or repr(error)
        raise UserError(f"Can't load the backbone {backbone}: {reason}") from error


def _raise_if_damaged(backbone: str) -> None:
    """A parser's error seldom names its file, so read the files again, one at a time."""
    for name in (CONFIG, *TOKENIZER_SETTINGS, "vocab.json"):
        if file := find_file(backbone, name, download=False):
            file.read_json()
    if file := find_file(backbone, TOKENIZER, download=False):
        read_definition(file)
    for name in WEIGHT_FILES:
        if file := find_file(backbone, name, download=False):
            _check_weights(file)
            return


def _check_weights(file: Location) -> None:
    """This reads the list of tensors and not their values, so it is quick."""
    with file.reading():
        if file.name.endswith(".json"):
            for shard in sorted(set(file.read_json()["weight_map"].values())):
                _check_weights(file.parent / shard)
        elif file.name.endswith(".safetensors"):
            safe_open(file.path, "pt")
        else:
            load_torch_file(Path(file.path), "meta")


def load_torch_file(path: Path, device: str) -> Any:
    """What `torch.save` wrote. No code in the file is run."""
    with path.open("rb") as stream:
        try:
            return torch.load(stream, map_location=device, weights_only=True)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # torch has looked for the archive's directory before the start of the file.
            raise EOFError("the end of the archive is missing") from error
