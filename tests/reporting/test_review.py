"""The page that shades each file's lines, and the passages behind it."""

import os
import random
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from codeprint import cli
from codeprint.errors import UserError
from codeprint.inference.passages import MOST_PASSAGES, passages


@given(st.lists(st.integers(1, 80) | st.integers(1, 50_000), min_size=1, max_size=300))
def test_passages_cover_every_line_once_or_twice(lengths):
    runs = passages(lengths)
    assert 1 <= len(runs) <= MOST_PASSAGES
    assert {sum(line in run for run in runs) for line in range(len(lengths))} <= {1, 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory, backbones):
    rows, settings = kit.rows(400, shares=(1, 1)), kit.member(backbones["modernbert"])
    job = kit.bare_job(tmp_path_factory.mktemp("model"), settings, rows[:350], rows[350:])
    kit.fit(job)
    return job.folder.path


def source(*labels):
    rng = random.Random(0)
    return "".join(kit.snippet(rng, label, 12) + "\n" for label in labels for _ in range(40))


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.lines, self.hue, self.inside = set(), [], None, None
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.inside = tag
        self.hue = dict(attributes)["class"].split()[1] if tag == "div" else self.hue

    def handle_endtag(self, tag):
        self.inside = None

    def handle_data(self, text):
        self.lines += [(text, self.hue)] if self.inside == "li" else []


def predict(*arguments):
    cli.app(["predict", *map(str, arguments)], standalone_mode=False)


def test_the_page_shades_the_part_that_drove_the_verdict(tmp_path, model, capsys):
    name, page = "<img src=x>\x1b[31m.py", tmp_path / "page.html"
    files = {name: source(0, 0, 1) + "</li><script>alert(1)</script>", "b.py": source(1)}
    root = kit.plant(tmp_path / "repo", files)
    predict(model, root)
    printed = capsys.readouterr().out
    assert re.findall(r"\.py'? +(\d) ", printed) == ["0", "1"]
    assert "\x1b" not in printed
    for _ in range(2):  # The same command may write its own page again.
        predict(model, root, "--html", page)
        assert capsys.readouterr().out.startswith(printed)
    lines, hues = zip(*Page(page).lines, strict=True)
    assert list(lines) == files[name].splitlines() + files["b.py"].splitlines()
    assert (set(hues[:65]), set(hues[95:])) == ({"cool"}, {"warm"})
    assert not Page(page).tags & {"script", "img"}
    with pytest.raises(UserError, match="--overwrite"):
        predict(model, root / "b.py", "--html", page)


def test_a_model_loads_and_predicts_without_ray_or_a_trace(tmp_path, model):
    code = f"""
import os, sys
before = dict(os.environ)
import codeprint
assert not {{"torch", "pyarrow", "numpy"}} & set(sys.modules) and os.environ == before
print(codeprint.load({model!r}).predict([{source(1)!r}, {source(0)!r}])["label"].to_pylist())
assert not {{"ray", "mlflow"}} & set(sys.modules)
assert all(callable(getattr(codeprint, name)) for name in dir(codeprint))
"""
    env = {key: value for key, value in os.environ.items() if key != "CODEPRINT_RUNS"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env)
    assert (printed, list(tmp_path.iterdir())) == (b"[1, 0]\n", [])
