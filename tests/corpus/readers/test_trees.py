"""Source files: a repository to score, and a corpus of class folders."""

import os
import subprocess

import pytest

import kit
from codeprint.corpus.readers.delimited import ROW_BYTES
from codeprint.corpus.sources import open_corpus, open_input
from codeprint.errors import UserError


def paths_in(place):
    return open_input(place, labelled=False).ids.to_pylist()


def test_a_repository_is_read_as_git_sees_it(tmp_path):
    names = ["a.py", "gen_a.py", "gen_keep.py", "top.c", "build/b.py", "build.py", "my file.go"]
    files = {folder + name: "x" for folder in ("", "src/", "src/deep/", "lib/") for name in names}
    files[".gitignore"] = "\ufeffgen_*\r\n!gen_keep.py\n/top.c\nbuild/\n!build/b.py\nlib/**/*.go\n"
    files["src/.gitignore"] = "# note\n!gen_a.py\n/a.py\ndeep/top.c\n"
    subprocess.run(["git", "init", "--quiet", kit.plant(tmp_path, files)], check=True)
    kit.plant(tmp_path, {".git/info/exclude": "lib/a.py\n"})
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
    root = kit.plant(tmp_path / "repo", files | {".venv/a.py": "x", "caf\udce9.py": "x"})
    (root / "out.py").symlink_to(kit.plant(tmp_path, {"private.py": "z"}) / "private.py")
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
    corpus = open_corpus(kit.plant(tmp_path, files | {".gitignore": "*", "README.md": "Notes"}))
    assert corpus.labels.names == ("gpt", "human", "qwen")
    assert sum(map(len, (corpus.train, corpus.validation, corpus.test))) == len(files)
    ids, code = corpus.test.ids.to_pylist(), corpus.test.rows.column("code").to_pylist()
    assert code == [files[splits[-1] + path] for path in ids]
    assert corpus.test.labels.to_pylist() == [path.partition("/")[0] for path in ids]
