import os
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from codeprint import cli
from codeprint.errors import UserError
from codeprint.recipes.recipe import load_recipe

ROOT = Path(__file__).parents[2]


def test_a_job_script_takes_its_defaults_from_the_environment(tmp_path):
    job = [sys.executable, ROOT / "jobs/tune.py", "--space", "wide", "--dry-run", "train.lr=1e-4"]
    env = os.environ | {"CODEPRINT_RECIPE": "ici-b"}
    printed = subprocess.run(job, capture_output=True, text=True, env=env, check=True).stdout
    (tmp_path / "r.yaml").write_text(printed)
    expected = load_recipe("ici-b", {"train.lr": 1e-4, "search.space": "wide"})
    assert load_recipe(str(tmp_path / "r.yaml")) == expected
    assert "# trials: " in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train trian.lr=1", "Did you mean 'train.lr'"),
        ("pipeline --data nowhere.csv", "no file or folder"),
        ("pipeline --data semeval:D", "Unknown data set"),
        ("pipeline --data nowhere.csv --dry-run", "no file or folder"),
        ("evaluate nowhere.csv demo --dry-run", "no file or folder"),
        ("train --data a.csv --data=b.csv", "--data is given twice"),
        ("predict . demo --out a.csv --out b.csv", "--out is given twice"),
        ("audit a.csv --data b.csv", "takes one corpus"),
        ("tune --recipe ici-b", "has no search"),
        ("predict . demo --out p.csv", "not a finished model"),
        ("predict runs:/0123/model demo --out p.csv", "Can't get runs:/0123/model"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(tmp_path, arguments, message):
    done = kit.run_command(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("command", ["audit", "prepare", "train", "tune"])
@pytest.mark.parametrize(
    ("name", "message"),
    [("no.csv", "no file"), ("a.csv", "no code column"), ("b.csv", "two classes")],
)
def test_a_dry_run_refuses_data_that_the_real_run_would(tmp_path, command, name, message):
    (tmp_path / "a.csv").write_text("text,label\nx,0\n")
    (tmp_path / "b.csv").write_text("code,label\nx,0\ny,0\n")
    with pytest.raises(UserError, match=message):
        cli.app([command, "--data", str(tmp_path / name), "--dry-run"], standalone_mode=False)


def test_escape_sequences_in_labels_stay_text(tmp_path):
    names = ["human", "\x1b[2J\x1b]0;title\x07", "\x9b31m\u202ex"]
    rows = [row | {"label": names[row["label"]]} for row in kit.rows(30)]
    file = kit.write(tmp_path / "a.jsonl", rows)
    other = kit.write(tmp_path / "b.jsonl", [row | {"id": names[1]} for row in rows[:1]])
    for arguments in (
        ["audit", file, "members=habits"],
        ["evaluate", file, file],
        ["evaluate", file, other],
    ):
        done = kit.run_command(*arguments)
        printed = done.stdout + done.stderr
        assert "\\x1b[2J" in printed
        assert printed.replace("\n", "").isprintable()


def test_help_imports_nothing_heavy():
    code = (
        "import sys, codeprint.cli; print({'torch', 'ray', 'mlflow', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_program_that_starts_ray_keeps_its_own_logging():
    script = (
        "import logging; from codeprint.execution import runtime; "
        "logging.basicConfig(); runtime.start(); logging.error('still heard')"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "still heard" in ran.stderr
