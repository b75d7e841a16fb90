"""The official data of SemEval-2026 Task 13 (Orel et al., 2026)."""

from codeprint.errors import UserError, unknown
from codeprint.storage import Location

HUB_DATASET = "DaniilOr/SemEval-2026-Task13"
FAMILIES = "deepseek qwen 01-ai bigcode gemma phi meta-llama ibm-granite mistral openai"
CLASSES = {
    "task_a": ["human", "machine"],
    "task_b": ["human", *FAMILIES.split()],
    "task_c": ["human", "machine", "hybrid", "adversarial"],
}


def label_map(folder_name: str) -> dict[str, str]:
    """The task's class names, if the folder is named as the hub and Kaggle name it."""
    return {str(i): name for i, name in enumerate(CLASSES.get(folder_name.lower(), []))}


def download(source: str) -> Location:
    from huggingface_hub import snapshot_download

    folder = f"task_{source.removeprefix('semeval:').lower()}"
    if folder not in CLASSES:
        raise unknown("data set", source, ["semeval:A", "semeval:B", "semeval:C"])
    try:
        root = snapshot_download(HUB_DATASET, repo_type="dataset", allow_patterns=f"{folder}/*")
    except OSError as error:
        raise UserError(
            f"Can't download {HUB_DATASET} from the Hugging Face hub ({type(error).__name__}). "
            "Check the connection, or download the data from Kaggle and pass its folder."
        ) from error
    return Location.of(root) / folder
