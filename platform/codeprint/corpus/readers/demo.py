"""The demo corpus: standard-library functions beside functions that small language models wrote.

The machine rows are stored in `demo.jsonl` (see `scripts/sample_demo.py`). The human rows are read
from the running Python. Both pass through `functions_in`, so they are cut and trimmed alike.
"""

import ast
import json
import random
import sysconfig
import textwrap
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MACHINE_ROWS = Path(__file__).with_name("demo.jsonl")
HUMANS_PER_MACHINE = 2
MIN_LINES = 4
PACKAGES = ("asyncio", "email", "http", "importlib", "json", "logging", "urllib", "xml")


@dataclass(frozen=True)
class Function:
    name: str
    code: str
    summary: str


def functions_in(source: str) -> Iterator[Function]:
    """Yield each function and method from `def` to its last statement, without a last newline."""
    lines = source.split("\n")
    for top in ast.parse(source).body:
        prefix = f"{top.name}." if isinstance(top, ast.ClassDef) else ""
        nodes = top.body if isinstance(top, ast.ClassDef) else [top]
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                span = lines[node.lineno - 1 : node.end_lineno]
                code = textwrap.dedent("\n".join(span)).rstrip()
                if len(span) >= MIN_LINES and span[0].endswith(":") and code.startswith("def "):
                    summary = (ast.get_docstring(node) or "").partition("\n")[0]
                    yield Function(prefix + node.name, code, summary)


def library_functions(*, prompts: bool) -> list[Function]:
    """One half of the standard library: the half that prompts the models, or the human half."""
    root = Path(sysconfig.get_path("stdlib"))
    files = list(root.glob("[a-z]*.py"))
    for package in PACKAGES:
        files += (root / package).rglob("*.py")
    found = {}
    for file in sorted(files):
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        for function in functions_in(file.read_text(encoding="utf-8")):
            name = f"{module}.{function.name}"
            is_prompt = zlib.crc32(name.encode()) % 2 == 1
            if is_prompt == prompts:
                found[function.code] = Function(name, function.code, function.summary)
    return list(found.values())


def demo_rows() -> list[dict[str, str]]:
    """The machine rows, and human rows that match them in length and in that of the `def` line.

    The token limit and the prompts skew both lengths, which would otherwise give the class away.
    """
    machine = [json.loads(line) for line in MACHINE_ROWS.read_text(encoding="utf-8").splitlines()]
    pool = [function.code for function in library_functions(prompts=False)]
    lengths = np.array([_log_lengths(code) for code in pool])
    rows = [(row["code"], row["label"]) for row in machine]
    for row in machine * HUMANS_PER_MACHINE:
        nearest = np.abs(lengths - _log_lengths(row["code"])).sum(1).argmin()
        lengths[nearest] = np.inf
        rows.append((pool[nearest], "human"))
    random.Random(0).shuffle(rows)
    return [{"id": str(i), "code": code, "label": label} for i, (code, label) in enumerate(rows)]


def _log_lengths(code: str) -> np.ndarray:
    return np.log([len(code), code.index("\n")])
