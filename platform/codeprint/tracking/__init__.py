"""Mirrors results to MLflow. The output folder is the record, and only the driver writes here."""

from codeprint.tracking.addresses import find_members, find_model
from codeprint.tracking.connection import QUIET, store, store_uri
from codeprint.tracking.runs import Run, flush
from codeprint.tracking.ui import open_ui

__all__ = ["QUIET", "Run", "find_members", "find_model", "flush", "open_ui", "store", "store_uri"]
