"""The wheel is the whole product, and works away from the checkout."""

import ast
import os
import re
import subprocess
import sys
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Built from the source archive, as a release is, and so from that alone."""
    work = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", work]
    subprocess.run(build, cwd=ROOT, check=True)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *options, "--target", work / "site"]
    subprocess.run([*install, *work.glob("*.tar.gz")], check=True)
    return work / "site"


def files_in(folder):
    files = (file for file in folder.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder).as_posix() for file in files if file.is_file()}


def test_it_holds_every_file_of_the_package_and_the_licence(installed):
    spaces = {f"search_spaces/{name}" for name in files_in(ROOT / "search_spaces")}
    assert files_in(installed / "codeprint") == files_in(ROOT / "platform/codeprint") | spaces
    assert list(installed.glob("*.dist-info/licenses/LICENSE"))


def test_it_requires_all_that_it_imports(installed):
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    [wheel] = distributions(path=[str(installed)])
    required = {canonical(line) for line in wheel.requires if "extra ==" not in line}
    modules = set()
    for file in (installed / "codeprint").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                modules |= {name.partition(".")[0] for name in names}
    providers = packages_distributions()
    for module in modules - {"codeprint", *sys.stdlib_module_names}:
        assert set(map(canonical, providers[module])) & required, module


def test_its_command_finds_the_shipped_recipes_and_spaces(installed, tmp_path):
    env = os.environ | {"PYTHONPATH": str(installed), "PYTHONVERBOSE": "1"}
    command = [installed / "bin/codeprint", "tune", "--space", "wide", "--dry-run"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "# trials: " in done.stdout, done.stderr[-2000:]
    assert str(installed / "codeprint/cli/commands.py") in done.stderr
    assert str(ROOT / "platform/codeprint") not in done.stderr
