"""Clears up after a private Ray when its command ends, even by SIGKILL.

Ray's own processes can outlive a killed driver, and a worker would go on writing into a folder that
is being resumed. Run as `python reaper.py SCRATCH PID...`, with the command holding standard input.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil


def reap(scratch: str, daemons: list[psutil.Process]) -> None:
    family = set(daemons)
    while not select.select([sys.stdin], [], [], 1)[0]:
        family = {process for process in family if process.is_running()}
        for daemon in daemons:
            with suppress(psutil.Error):
                family.update(daemon.children(recursive=True))
    for process in family:
        with suppress(psutil.Error):
            process.kill()  # psutil refuses a number that another process has since taken.
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    reap(sys.argv[1], [psutil.Process(int(number)) for number in sys.argv[2:]])
