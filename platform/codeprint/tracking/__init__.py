"""Mirrors results to MLflow. The output folder is the record, and only the driver writes here."""

from codeprint.tracking.connection import QUIET, store, store_uri
from codeprint.tracking.models import downloaded
from codeprint.tracking.runs import Run, flush
from codeprint.tracking.ui import open_ui

__all__ = ["QUIET", "Run", "downloaded", "flush", "open_ui", "store", "store_uri"]
