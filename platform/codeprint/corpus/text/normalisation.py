"""What every member is blind to: the marks that saving a file leaves, whoever wrote it."""

# Saved models record this, and go on reading text as they were trained to. Raise it with any change
# to what this package makes of a text, and keep the earlier behaviour.
#   1: light members read the first 20,000 characters, and guess the syntax from the ends of lines.
#   2: they read the whole text, and `uses_braces` decides the syntax, in `strip_comments` too.
NORMALISATION_VERSION = 2


def normalised(text: str) -> str:
    """`text` without a byte-order mark, carriage returns, or blank lines around it.

    A lone surrogate, which UTF-8 can't hold, becomes its escape, as it does in a file.
    """
    text = text.encode(errors="backslashreplace").decode().removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    first = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first) + 1 :]
