"""Training and inference tokens/s beside the Hugging Face Trainer: `python benchmarks/run.py`.

It needs no network and no install: weights are random, at the real sizes, and so are the tokens.
Every side gets the same model, windows, batch size, precision and dropout (none).
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

import torch

from codeprint.model.hardware import Hardware
from sides import ARCHITECTURES, Ours, Peer, Workload


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=None if gpu else 2)
    parser.add_argument("--steps", type=int, default=50 if gpu else 4)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--window", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the worst ratio of each kind here")
    options = parser.parse_args()

    hardware = Hardware.detect("mixed")
    where = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} threads"
    print(f"{hardware} ({where}). Real tokens/s: median (lowest to highest), and our ratio to it.")
    worst: dict[str, float] = {}
    for architecture in ARCHITECTURES:
        work = Workload(architecture, options.layers, options.steps, options.batch, options.window)
        sides = {
            "codeprint": Ours(work, hardware),
            "stock": Peer(work, hardware, grouped=False),
            "grouped": Peer(work, hardware, grouped=True),
        }
        for task in ("train", "infer"):
            # Sides take turns, and the first round only warms up.
            rounds = [
                {name: getattr(side, task)() for name, side in sides.items()}
                for _ in range(options.repeats + 1)
            ][1:]
            ours = statistics.median(one["codeprint"] for one in rounds)
            for name in sides:
                speeds = [one[name] for one in rounds]
                median = statistics.median(speeds)
                spread = f"({min(speeds):,.0f} to {max(speeds):,.0f})"
                line = f"{architecture:<11}{task:<7}{name:<10}{median:>10,.0f}  {spread:<24}"
                print(f"{line}{ours / median:.2f}×", flush=True)
                if name != "codeprint":
                    key = f"{task}_vs_{name}"
                    worst[key] = min(worst.get(key, float("inf")), ours / median)
    if options.json:
        options.json.write_text(json.dumps(worst, indent=1) + "\n")


if __name__ == "__main__":
    main()
