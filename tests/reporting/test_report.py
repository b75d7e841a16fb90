import json
import subprocess
import sys

import kit

REPORT = """
import sys
import numpy as np
import codeprint
from codeprint.ensembles.model import SavedModel
from codeprint.ensembles.stacking import Stacking
from codeprint.reporting.findings import SplitPredictions, examine
from codeprint.reporting.report import render_report

recipe, corpus = codeprint.load_recipe("small"), codeprint.open_corpus(sys.argv[1])
truth, rng = corpus.classes(corpus.validation), np.random.default_rng(0)
logits = {"one": rng.normal(size=(1000, 1000)).astype(np.float32)}
logits["one"][np.arange(1000), truth] += 3
combiner, decisions = Stacking(logits, rng.random(1000), truth, np.full(1000, 0.001), 0, []).fit()
predictions = SplitPredictions(logits, decisions)
findings = examine(corpus, recipe, combiner, predictions, None)
print(render_report(findings, recipe, SavedModel(None, {}, recipe.ensemble), {}))
"""


def test_a_thousand_classes_give_a_small_report_in_little_memory(tmp_path):
    for seed, (name, count) in enumerate((("train", 9000), ("validation", 1000))):
        rows = [row | {"label": i % 1000} for i, row in enumerate(kit.rows(count, seed, words=40))]
        kit.write(tmp_path / f"{name}.parquet", rows)
    command = [sys.executable, "-c", REPORT, tmp_path]
    page = subprocess.check_output(command, text=True, **kit.memory_cap(2))
    assert "Commonest confusions" in page
    assert len(page) < 500_000


def test_evaluate_scores_as_many_classes_as_rows_in_little_memory(tmp_path):
    gold = [{"id": i, "label": i // 2} for i in range(40_000)]
    predicted = [row | {"label": row["label"] + (row["id"] % 4 == 0)} for row in gold]
    files = [kit.write(tmp_path / f"{i}.csv", rows) for i, rows in enumerate((predicted, gold))]
    done = kit.run_command("evaluate", *files, "--json", **kit.memory_cap(2))
    assert json.loads(done.stdout)["accuracy"] == 0.75
