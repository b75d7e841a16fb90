"""Clears up after a private Ray when its command ends, even by SIGKILL.

Ray's processes can outlive a killed driver, and a worker would go on writing into a folder that is
being resumed. The command runs `python reaper.py SCRATCH PID...` and holds its standard input open.
When that closes, the reaper kills those processes and their descendants, and deletes SCRATCH.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil

POLL_SECONDS = 1


def reap(scratch: str, pids: list[int]) -> None:
    daemons = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            daemons.append(psutil.Process(pid))
    processes = set(daemons)
    ended = False
    while not ended:
        ended = _command_has_ended()
        processes = {process for process in processes if process.is_running()}
        # Descendants are noted as they appear, because none can be found once its parent has died.
        for daemon in daemons:
            with suppress(psutil.Error):
                processes.update(daemon.children(recursive=True))
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil refuses if another process has since taken the id.
    shutil.rmtree(scratch, ignore_errors=True)


def _command_has_ended() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], POLL_SECONDS)
    return bool(readable)


if __name__ == "__main__":
    reap(sys.argv[1], [int(pid) for pid in sys.argv[2:]])
