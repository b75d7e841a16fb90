"""The two kinds of failure that get a short message in place of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a command, a recipe or the data. Exit status 2."""


class DamagedFile(UserError):
    """A file that codeprint stored is missing, or is not what it should be."""


class RunError(RuntimeError):
    """Work that started and could not finish. Exit status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    options = sorted(known)
    near = get_close_matches(name, options, n=1, cutoff=0.5)
    near = [option for option in options if option.endswith(f".{name}")] or near
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(options)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
