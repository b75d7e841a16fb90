"""Keeps users' text from acting on a terminal. It imports nothing, so any command can use it."""


def printable(text: str) -> str:
    """`text` with each control character, such as an escape or a line break, spelled out."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def printable_lines(message: str) -> str:
    """The same for a message of our own, which may have several lines."""
    return "\n".join(map(printable, message.split("\n")))
