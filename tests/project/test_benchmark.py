import json
import subprocess
import sys
from pathlib import Path

# The benchmark must run where only torch, transformers, accelerate, numpy and pyarrow exist.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "mlflow", "optuna", "pydantic"]))
sys.argv = sys.argv[1:]
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_benchmark_runs_on_a_bare_machine(tmp_path):
    script, result = Path(__file__).parents[2] / "benchmarks/run.py", tmp_path / "ratios.json"
    quick = ["--layers", "1", "--steps", "1", "--batch", "4", "--window", "32", "--repeats", "1"]
    quick += ["--no-compile", "--only", "throughput"]
    subprocess.run([sys.executable, "-c", BARE, script, *quick, "--json", result], check=True)
    ratios, kinds = json.loads(result.read_text()), ("vs_stock", "vs_tuned", "share_of_peak")
    assert set(ratios) == {f"{task}_{kind}" for task in ("train", "infer") for kind in kinds}
    assert min(ratios.values()) > 0
