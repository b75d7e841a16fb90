"""The command line."""

import logging
import sys
import time

from codeprint.cli.commands import app
from codeprint.environment import AS_COMMAND
from codeprint.errors import RunError, UserError
from codeprint.reporting.terminal import printable_lines

__all__ = ["app", "main"]


class ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, since starting Ray replaces it.
        print(time.strftime("%H:%M:%S"), printable_lines(record.getMessage()), file=sys.stderr)


def main(command: str | None = None) -> None:
    """`command` is given by the scripts in `jobs/`."""
    AS_COMMAND.set()
    logger = logging.getLogger("codeprint")
    logger.handlers = [ProgressHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    try:
        app(arguments, prog_name="codeprint")
    except (UserError, RunError, OSError) as error:
        print(f"error: {printable_lines(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
