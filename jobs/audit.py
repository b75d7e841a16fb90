"""`codeprint audit`, for `ray job submit -- python jobs/audit.py`. It needs no install."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

from codeprint.cli import main

main("audit")
