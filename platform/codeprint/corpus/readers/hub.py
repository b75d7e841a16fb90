"""Data sets on the Hugging Face hub, among them SemEval-2026 Task 13's (Orel et al., 2026)."""

import re
from pathlib import Path

from codeprint.errors import UserError, unknown
from codeprint.storage import Location

ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*?)/?")
SEMEVAL = "hf://datasets/DaniilOr/SemEval-2026-Task13"
FAMILIES = "deepseek qwen 01-ai bigcode gemma phi meta-llama ibm-granite mistral openai"
CLASSES = {
    "task_a": ["human", "machine"],
    "task_b": ["human", *FAMILIES.split()],
    "task_c": ["human", "machine", "hybrid", "adversarial"],
}


def label_map(folder_name: str) -> dict[str, str]:
    """SemEval's class names, if the folder is named as the hub and Kaggle name it."""
    return {str(i): name for i, name in enumerate(CLASSES.get(folder_name.lower(), []))}


def name_of(source: str) -> str | None:
    """A short name for a source on the hub, or None for any other source."""
    if not source.startswith(("semeval:", "hf://")):
        return None
    repository, _, path = _parse(source)
    return (path or repository).rpartition("/")[2].partition(".")[0]


def download(source: str) -> Location:
    from huggingface_hub import snapshot_download

    repository, revision, path = _parse(source)
    wanted = [path, f"{path}/*"] if path else None
    try:
        root = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=wanted
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"Can't download {repository} from the Hugging Face hub ({type(error).__name__}). "
            "Check the name, the connection and `hf auth login`, or pass a folder of its files."
        ) from error
    return Location.of(Path(root, path))


def _parse(source: str) -> tuple[str, str | None, str]:
    """The repository, the revision and the path within it."""
    if source.startswith("semeval:"):
        folder = f"task_{source.removeprefix('semeval:').lower()}"
        if folder not in CLASSES:
            raise unknown("data set", source, ["semeval:A", "semeval:B", "semeval:C"])
        source = f"{SEMEVAL}/{folder}"
    match = ADDRESS.fullmatch(source)
    if not match:
        raise UserError(f"Write {source} as hf://datasets/OWNER/NAME, or with /PATH after that.")
    return match[1], match[2], match[3]
