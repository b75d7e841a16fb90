"""One program, in which Ray fails to start in several ways, and the caller then starts its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from codeprint.execution import runtime

PROGRAM = """
import json, socket, sys, tempfile
from pathlib import Path
import psutil, ray
from codeprint.config import Resources
from codeprint.environment import environment
from codeprint.errors import RunError
from codeprint.execution import runtime
from codeprint.execution.placement import place

seen = {}

def fail(name, **variables):
    tempfile.tempdir = None
    try:
        with environment(variables):
            runtime.start()
    except RunError as error:
        running = [p.name() for p in psutil.Process().children(True) if p.status() != "zombie"]
        seen[name] = {"message": str(error), "running": running}

long = Path(sys.argv[1], "long" * 25)
long.mkdir()
fail("long", TMPDIR=str(long))
with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    fail("closed", RAY_ADDRESS=f"127.0.0.1:{closed.getsockname()[1]}")
fail("busy", RAY_gcs_server_port_wait_time_s="0")  # As if its first daemon were too slow.

runtime.start()
seen["then"] = ray.get(ray.put(7))
ray.shutdown()  # The caller ends our Ray, and starts one of its own.
ray.init(address="local", num_cpus=3, num_gpus=0, include_dashboard=False)
runtime.start()
seen["own"] = [runtime.is_private(), place(Resources(), 1).cpus]
runtime.stop()
seen["after"] = ray.get(ray.put(8))
Path(sys.argv[1], "seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # See ray_internals.py.
    inherited = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    env = inherited | runtime.PRIVATE | {"CODEPRINT_RUNS": str(folder), "HOME": str(folder)}
    command = [sys.executable, "-c", PROGRAM, folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.parametrize(
    ("case", "cause"),
    [("long", "Set TMPDIR"), ("closed", "nothing answers there"), ("busy", "Timed out")],
)
def test_a_failed_start_gives_one_line_and_the_log_and_leaves_nothing(seen, case, cause):
    [line] = seen[case]["message"].splitlines()
    assert cause in line
    log = Path(line.rpartition("logs are in ")[2], "driver.log")
    assert "Traceback" in log.read_text()
    assert seen[case]["running"] == []


def test_ray_starts_after_those_failures(seen):
    assert seen["then"] == 7


def test_a_callers_own_local_ray_is_used_and_left_running(seen):
    assert seen["own"] == [True, 3]
    assert seen["after"] == 8
