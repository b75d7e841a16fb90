"""Against a real MLflow server on loopback."""

import operator
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import kit
from codeprint import tracking
from codeprint.storage import Location
from codeprint.tracking.outbox import Outbox
from codeprint.tracking.runs import outbox


def test_nothing_is_lost_or_held_up_while_the_server_is_away(tmp_path, monkeypatch):
    port = kit.free_port()
    server = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    env = os.environ | tracking.QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = {"env": env, "cwd": tmp_path, "stderr": subprocess.DEVNULL}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    (tmp_path / "note.txt").write_text("kept")

    with kit.started(server, **options):
        kit.wait_for(lambda: kit.answers(port, "/health"))
        parent = tracking.Run("tune", "search")
        parent.curves([{"step": 1, "time": time.time(), "loss": 0.9}])
        tracking.flush()

    parent.curves([{"step": 2, "time": time.time(), "loss": 0.8}])
    with tracking.Run("trial", "000", parent=parent) as trial:
        trial.params({"loss": {"smoothing": 0.1}})
        trial.artifact(Location.of(tmp_path / "note.txt"))
    parent.end("FINISHED")
    assert not outbox(tracking.store()).flush(patience=1)

    with kit.started(server, **options):
        assert outbox(tracking.store()).flush(patience=120)
        client, [top] = tracking.store().client, kit.mlflow_runs(stage="tune")
        [child] = kit.children_of(top, "trial")
        assert [p.value for p in client.get_metric_history(top.info.run_id, "loss")] == [0.9, 0.8]
        assert (top.info.status, child.info.status) == ("FINISHED", "FINISHED")
        assert child.data.params == {"loss.smoothing": "0.1"}
        assert [file.path for file in client.list_artifacts(child.info.run_id)] == ["note.txt"]


def test_a_record_that_is_refused_does_not_block_the_rest(caplog):
    box, sent = Outbox("The server", operator.call, ping=lambda: None, pause=0), []
    box.put(lambda: 1 / 0)
    box.put(lambda: sent.append("next"))
    assert box.flush(patience=0)
    assert sent == ["next"]
    assert "refused a record" in caplog.text


def test_the_ui_serves_the_embedded_store():
    with tracking.Run("train", "shown in the UI") as run:
        pass
    port = kit.free_port()
    with kit.started(kit.command("ui", "--port", port), stderr=subprocess.DEVNULL):
        kit.wait_for(
            lambda: kit.answers(port, f"/api/2.0/mlflow/runs/get?run_id={run.record.id}"), 60
        )


def test_a_full_disk_gets_one_line_and_a_log_and_leaves_a_store_that_works(tmp_path, monkeypatch):
    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    monkeypatch.setenv("CODEPRINT_RUNS", str(tmp_path / "runs"))
    done = kit.run_command("ui", "--port", kit.free_port(), preexec_fn=full_disk)
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.startswith("error: Can't open MLflow's store: disk")) == (1, True)
    assert "Traceback" in Path(re.search(r"See (.*)\.$", line)[1]).read_text()

    with tracking.Run("train", "once there is room"):
        pass
    assert [run.info.status for run in kit.mlflow_runs(stage="train")] == ["FINISHED"]
