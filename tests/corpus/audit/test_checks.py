import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kit
from codeprint.config import Data
from codeprint.corpus import cuts
from codeprint.corpus.audit.checks import audit_rows
from codeprint.corpus.audit.duplicates import near_groups, sketch
from codeprint.corpus.raw import open_raw
from codeprint.corpus.readers.demo import library_functions
from codeprint.corpus.sources import open_corpus
from codeprint.errors import UserError
from codeprint.recipes.recipe import Recipe
from codeprint.stages.audit import audit, cached_audit


@pytest.fixture(scope="module")
def functions():
    """Real code, with no two functions alike."""
    texts = [one.code for one in library_functions(prompts=True) if 600 < len(one.code) < 3000]
    groups = near_groups(sketch([text.encode() for text in texts]))
    return [texts[row] for row in np.sort(np.unique(groups, return_index=True)[1])][:400]


def edited(code):
    return code.replace("    ", "\t") + "\n# from the lecture"


def runs_of(text):
    packed = "".join(text.split())
    return {packed[i : i + 16] for i in range(len(packed) - 15)}


def test_near_duplicates_follow_the_true_overlap(functions):
    rng, alike, unlike = random.Random(0), [], []
    copies = [code[: int(len(code) * rng.uniform(0.3, 1))] for code in functions]
    groups = near_groups(sketch([text.encode() for text in functions + copies]))
    for row, (code, copy) in enumerate(zip(functions, copies, strict=True)):
        overlap = len(runs_of(copy)) / len(runs_of(code))
        if not 0.5 < overlap < 0.85:
            (alike if overlap > 0.5 else unlike).append(groups[row] == groups[len(functions) + row])
    assert min(len(alike), len(unlike)) > 50
    assert all(alike) and not any(unlike)


def test_short_rows_are_alike_only_in_their_characters():
    groups = near_groups(sketch([b"", b"x = 1", b"x = 2", b"x=1\n", b" \n", b"y = 1"]))
    assert groups.tolist() == [0, 1, 2, 1, 0, 3]


def test_planted_duplicates_are_counted_within_and_across_splits(tmp_path, functions):
    rows = [{"code": code, "label": i % 2} for i, code in enumerate(functions[:200])]
    near = [row | {"code": edited(row["code"])} for row in rows]
    kit.write(tmp_path / "train.csv", rows[:100] + rows[:2] + near[2:5] + [rows[6] | {"label": 1}])
    kit.write(tmp_path / "validation.parquet", rows[100:150] + rows[10:14] + near[20:25])
    kit.write(tmp_path / "test.jsonl", rows[150:] + near[100:101])
    found = audit_rows(open_raw(tmp_path))
    counts = {(d["split"], d["of"]): (d["exact"], d["near"]) for d in found.duplicates}
    assert {pair: count for pair, count in counts.items() if any(count)} == {
        ("train", "train"): (3, 3),
        ("validation", "train"): (4, 5),
        ("test", "validation"): (0, 1),
    }
    assert found.conflicting_labels["examples"] == [["train row 7", "train row 106"]]
    assert found.splits["train"]["classes"] == {"0": 53, "1": 53}
    assert any("9 of 59 validation rows repeat a train row" in line for line in found.warnings)
    assert not found.errors


@pytest.mark.parametrize("seed", range(3))
def test_an_automatic_split_keeps_near_duplicates_on_one_side(tmp_path, functions, seed):
    rows = [
        {"id": f"{i}-{kind}", "code": text, "label": i % 2}
        for i, code in enumerate(functions[:150])
        for kind, text in enumerate([code, edited(code), code][: 1 + i % 3])
    ]
    corpus = open_corpus(kit.write(tmp_path / "a.parquet", rows), Data(seed=seed))
    splits = (corpus.train, corpus.validation, corpus.test)
    origins = [{i.partition("-")[0] for i in split.ids.to_pylist()} for split in splits]
    assert sum(map(len, origins)) == 150
    assert sum(map(len, splits)) == len(rows)
    assert all(26 <= len(split) <= 34 for split in splits[1:])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1), st.integers(0, 9))
def test_any_cut_keeps_groups_whole_and_every_class_in_training(rows, seed):
    classes, groups = np.array(rows).T
    side = cuts.assign_splits(classes, groups, 0.3, 0.3, seed)
    assert len(set(zip(groups, side, strict=True))) == len(set(groups))
    assert set(classes[side == cuts.TRAIN]) == set(classes)


def authored(folder, labels, label_map=None, name="a.parquet"):
    """`labels` gives each generator's label."""
    rows = kit.rows(200)
    for i, row in enumerate(rows):
        row["generator"] = list(labels)[i % len(labels)]
        row["label"] = labels[row["generator"]]
    if label_map:
        (folder / "id_to_label.json").write_text(json.dumps(dict(enumerate(label_map))))
    return kit.write(folder / name, rows)


def test_reversed_labels_stop_a_run_and_either_fix_passes(tmp_path, backbones):
    recipe = Recipe("tiny", {"one": kit.member(backbones["bert"])})
    file = authored(tmp_path, {"Human": 1, "GPT-4o": 0})
    with pytest.raises(UserError, match="swap 0 and 1") as refusal:
        open_corpus(file)
    (tmp_path / "id_to_label.json").write_text(
        str(refusal.value).partition("write ")[2].partition(" to ")[0]
    )
    assert open_corpus(file).labels.names == ("machine", "human")
    passed = cached_audit(recipe, open_corpus(file))
    passed.write_text("kept")
    assert cached_audit(recipe, open_corpus(file)).read_text() == "kept"
    (tmp_path / "id_to_label.json").unlink()
    assert not audit_rows(open_raw(authored(tmp_path, {"Human": 0, "GPT-4o": 1}))).errors


@pytest.mark.parametrize(
    ("labels", "label_map", "error"),
    [
        ({"Human": 0, "Qwen/Qwen2.5": 1, "microsoft/phi-4": 2}, ["human", "qwen", "phi"], None),
        (
            {"Human": 0, "Qwen/Qwen2.5": 2, "microsoft/phi-4": 1},
            ["human", "qwen", "phi"],
            "1 and 2",
        ),
        ({"Human": "ai", "GPT-4o": "Human"}, None, "swap Human and ai"),
        ({"Human": 0, "01-ai/Yi": 1, "deepseek-ai/V3": 2}, ["human", "ai", "hybrid"], None),
        ({"github": 0, "GPT-4o": 1}, None, None),
        ({"Human": 0, "GPT-4o": 0, "phi-4": 1}, None, "Correct those rows"),
    ],
)
def test_a_generator_column_checks_the_label_map(tmp_path, labels, label_map, error):
    errors = audit_rows(open_raw(authored(tmp_path, labels, label_map))).errors
    assert [error in line for line in errors] == ([True] if error else [])


def test_one_reversed_split_is_not_blamed_on_the_map(tmp_path):
    authored(tmp_path, {"Human": 0, "GPT-4o": 1}, ["human", "machine"], "train.csv")
    authored(tmp_path, {"Human": 1, "GPT-4o": 0}, name="validation.csv")
    [error] = audit_rows(open_raw(tmp_path)).errors
    assert "validation.csv" in error and "id_to_label" not in error


def test_the_share_that_truncation_loses(tmp_path, backbones):
    rows = [{"code": " x" * size, "label": i % 2} for i, size in enumerate([10, 30, 64, 96])]
    member = kit.member(backbones["bert"], windows__limit=2)  # 32 tokens of code in a window.
    found = audit(Recipe("tiny", {"one": member}), kit.write(tmp_path / "a.csv", rows))
    tokens = found.tokens["one"]
    assert (tokens["median"], tokens["rows_over_window"]) == (47, 0.5)
    assert (tokens["tokens_lost_to_truncation"], tokens["tokens_lost_to_windows"]) == (0.48, 0.16)


def test_a_failed_audit_prints_its_findings_and_has_status_2(tmp_path):
    done = kit.run_command("audit", authored(tmp_path, {"Human": 1, "GPT-4o": 0}), "--json")
    assert (done.returncode, json.loads(done.stdout)["passed"]) == (2, False)
    assert "swap 0 and 1" in done.stderr


@pytest.mark.parametrize(("column", "count"), [("id", 60), ("id", 6), ("code", 60)])
def test_a_column_that_tells_rows_apart_is_not_a_label(tmp_path, column, count):
    file = kit.write(tmp_path / "a.csv", kit.rows(count))
    found = audit_rows(open_raw(file, Data(label_column=column)))
    [error] = found.errors
    assert f"{column!r}" in error and "Is that the label?" in error
    assert found.splits["all"]["classes"] == {}
    with pytest.raises(UserError, match="Is that the label"):
        open_corpus(file, Data(label_column=column))
