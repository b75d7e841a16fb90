"""Source files: a repository to score, its page, and a corpus of class folders."""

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
from codeprint.corpus.records import ROW_BYTES
from codeprint.corpus.sources import open_corpus, open_input
from codeprint.errors import UserError
from codeprint.inference.passages import MOST_PASSAGES, passages
from codeprint.training.loop import fit


def plant(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def paths_in(place):
    return open_input(place, labelled=False).ids.to_pylist()


def test_a_repository_is_read_as_git_sees_it(tmp_path):
    names = ["a.py", "gen_a.py", "gen_keep.py", "top.c", "build/b.py", "build.py", "my file.go"]
    files = {folder + name: "x" for folder in ("", "src/", "src/deep/", "lib/") for name in names}
    files[".gitignore"] = "\ufeffgen_*\r\n!gen_keep.py\n/top.c\nbuild/\n!build/b.py\nlib/**/*.go\n"
    files["src/.gitignore"] = "# note\n!gen_a.py\n/a.py\ndeep/top.c\n"
    subprocess.run(["git", "init", "--quiet", plant(tmp_path, files)], check=True)
    plant(tmp_path, {".git/info/exclude": "lib/a.py\n"})
    for folder in (tmp_path, tmp_path / "src", tmp_path / "src/deep"):
        git = ["git", "-C", folder, "ls-files", "--others", "--exclude-standard"]
        listed = subprocess.check_output(git, text=True).splitlines()
        assert sorted(paths_in(folder)) == [path for path in listed if ".gitignore" not in path]
    assert paths_in(tmp_path / "build") == ["b.py"]
    assert paths_in(tmp_path / "gen_a.py") == ["gen_a.py"]


def test_what_is_passed_over_is_listed_with_its_reason(tmp_path):
    files = {
        "ok.py": "\ufeffx = 1\r\n",
        "train.csv": "a,b\n",
        "train/fit.py": "y",
        "empty.py": "\n",
    }
    files |= {"blob.c": b"\0\1", "latin.c": b"caf\xe9", "huge.js": b"x" * (ROW_BYTES + 1)}
    root = plant(tmp_path / "repo", files | {".venv/a.py": "x", "caf\udce9.py": "x"})
    (root / "out.py").symlink_to(plant(tmp_path, {"private.py": "z"}) / "private.py")
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "pipe.py")
    rows = open_input(root, labelled=False).rows
    assert rows.column("code").to_pylist() == ["x = 1\r\n", "y"]
    assert rows.parts[0].passed_over == {
        ".venv/": "hidden",
        "blob.c": "binary",
        "caf\\xe9.py": "its name is not UTF-8",
        "empty.py": "empty",
        "huge.js": "over the limit of 16 MiB for one row",
        "latin.c": "not UTF-8 text",
        "loop/": "a link",
        "out.py": "a link",
        "pipe.py": "not source code",
        "train.csv": "not source code",
    }
    with pytest.raises(UserError, match=r"no source file.*\nPassed over \(binary\): blob.c"):
        paths_in(root / "blob.c")


@pytest.mark.parametrize("splits", [[""], ["train/", "val/", "test/"]])
def test_a_subfolder_for_each_class_is_a_corpus(tmp_path, splits):
    files = {
        f"{split}{['human', 'gpt', 'qwen'][row['label']]}/x/{row['id']}.py": row["code"]
        for seed, split in enumerate(splits)
        for row in kit.rows(100, seed)
    }
    corpus = open_corpus(plant(tmp_path, files | {".gitignore": "*", "README.md": "Notes"}))
    assert corpus.labels.names == ("gpt", "human", "qwen")
    assert sum(map(len, (corpus.train, corpus.validation, corpus.test))) == len(files)
    ids, code = corpus.test.ids.to_pylist(), corpus.test.rows.column("code").to_pylist()
    assert code == [files[splits[-1] + path] for path in ids]
    assert corpus.test.labels.to_pylist() == [path.partition("/")[0] for path in ids]


@given(st.lists(st.integers(1, 80) | st.integers(1, 50_000), min_size=1, max_size=300))
def test_passages_cover_every_line_once_or_twice(lengths):
    runs = passages(lengths)
    assert 1 <= len(runs) <= MOST_PASSAGES
    assert {sum(line in run for run in runs) for line in range(len(lengths))} <= {1, 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory, backbones):
    rows, settings = kit.rows(400, shares=(1, 1)), kit.member(backbones["modernbert"])
    job = kit.bare_job(tmp_path_factory.mktemp("model"), settings, rows[:350], rows[350:])
    fit(job, kit.bare_feed)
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
    root = plant(tmp_path / "repo", files)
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
