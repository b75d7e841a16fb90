"""What every member is blind to: the marks that saving a file leaves, whoever wrote it."""

# Saved models record this. Raise it with any change to `normalised`, and keep the earlier versions.
NORMALISATION_VERSION = 1


def normalised(text: str) -> str:
    """`text` without a byte-order mark, carriage returns, or blank lines around it.

    A lone surrogate, which UTF-8 can't hold, becomes its escape, as it does in a file.
    """
    text = text.encode(errors="backslashreplace").decode().removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    first = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first) + 1 :]
