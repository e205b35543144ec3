"""Escaping untrusted text, such as file names, for a terminal or a spreadsheet."""

import io
import re
from typing import TextIO

# A spreadsheet evaluates such a cell, unless an apostrophe precedes it. Matching apostrophes makes escaping reversible.
FORMULA_PATTERN = re.compile(r"[' ]*[=+\-@\t\r]")


def escape_control_characters(text: object) -> str:
    """Return `text` with non-printable characters, and the undecodable bytes of file names, as backslash escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))


def escape_lines(text: object) -> str:
    """Apply `escape_control_characters` to each line of `text`, keeping the line feeds."""
    return "\n".join(map(escape_control_characters, str(text).split("\n")))


def escape_formula(text: str) -> str:
    """Return the CSV cell `text`, with a leading apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text.removeprefix("'") if FORMULA_PATTERN.match(text) else text


class EscapingWriter(io.TextIOBase):
    """Writes to `stream` through `escape_lines`, keeping tabs. It is not a TTY, so libraries add no color codes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        escaped = "\t".join(map(escape_lines, text.split("\t")))
        encoding = self._stream.encoding or "utf-8"
        self._stream.write(escaped.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        if not self._stream.closed:
            self._stream.flush()
