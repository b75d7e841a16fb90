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
    script, result = Path(__file__).parents[1] / "benchmarks/run.py", tmp_path / "ratios.json"
    quick = ["--layers", "1", "--steps", "1", "--batch", "4", "--window", "32", "--repeats", "1"]
    subprocess.run([sys.executable, "-c", BARE, script, *quick, "--json", result], check=True)
    assert set(json.loads(result.read_text())) == {
        f"{task}_vs_{peer}" for task in ("train", "infer") for peer in ("stock", "grouped")
    }
