"""codeprint beside the Hugging Face Trainer, in one run. docs/performance.md has the method.

`throughput` needs no network and no install, only torch, transformers, accelerate and pyarrow.
`quality` and `search` need a pretrained model, and `search` needs Ray and Optuna.
"""

import argparse
import ctypes
import importlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

import torch

from codeprint.errors import UserError

PARTS = ("throughput", "quality", "search")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--data", type=Path, help="a folder with train.parquet and validation.parquet, not the demo"
    )
    add("--json", type=Path, help="write the worst ratio of each kind here")
    add("--only", nargs="+", choices=PARTS, default=PARTS)
    add("--size", choices=["small", "base"], default="base" if gpu else "small")
    add("--architectures", nargs="+", choices=["roberta", "modernbert"])
    add("--tasks", nargs="+", choices=["train", "infer"], default=["train", "infer"])
    add("--layers", type=int, help="cut the models short, for a quick look")
    add("--steps", type=int, default=40 if gpu else 1, help="batches in a round")
    add("--batch", type=int, default=32)
    add("--window", type=int, default=512)
    add("--repeats", type=int, default=3, help="rounds, or seeds")
    add("--every-peer", action="store_true", help="try every tuned set-up on a CPU")
    add("--compile", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    if sys.platform == "linux":
        # Freed tensors stay with the process. Otherwise page faults would slow the peers.
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    results = {}
    for part in options.only:
        try:
            results |= importlib.import_module(part).measure(options)
        except ImportError as error:
            print(f"Left out {part}, which needs {error.name}.")
        except UserError as error:
            print(f"Left out {part}. {error}")
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    for key, value in results.items():
        print(f"{key:<24}{value:.2f}")


if __name__ == "__main__":
    main()
