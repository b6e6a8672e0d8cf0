"""A program's tokens, and errors that point at one of them."""

import re
from itertools import islice

from pg_bayes.errors import Error

SYNTAX_ERROR = "42601"
TYPE_ERROR = "42804"
UNDEFINED = "42704"
OUT_OF_RANGE = "22003"
LIMIT_PASSED = "54000"

# Most of a large program is `discrete(...)` and `int(w, v)`. Written plainly, each is one token.
_TOKEN = re.compile(
    r"""\s*+(?://.*\s*+)*+
    ( [()]
    | discrete\ ?(?:\([0-9.,e\ -]++\)|\[[0-9.,e\ -]++\])
    | int\([0-9]{1,2},\ ?[0-9]{1,20}\)
    | [^\W\d]\w*+
    | <=>|[=!<>]=|&&|\|\||<<|>>|::|[-=~]>
    | (?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?
    | .
    | \Z
    )""",
    re.VERBOSE,
)
_SHOWN = 50  # characters on each side of the caret


class SourceError(Error):
    """A fault at one place of a program. The message has three lines: what, the line, a caret."""

    sqlstate = SYNTAX_ERROR
    line: int
    column: int


class Source:
    """A place is a token's number. Lines and columns are worked out only for an error."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name

    def tokens(self) -> list[str]:
        """All the tokens. The empty one is the end."""
        return _TOKEN.findall(self.text)

    def error(self, at: int, message: str, hint: str, sqlstate: str = SYNTAX_ERROR) -> SourceError:
        found = next(islice(_TOKEN.finditer(self.text), at, None))
        return self.error_at(found.start(1) if found[1] else found.start(), message, hint, sqlstate)

    def error_at(
        self, offset: int, message: str, hint: str | None, sqlstate: str = SYNTAX_ERROR
    ) -> SourceError:
        """An error at a character of `text`."""
        start = self.text.rfind("\n", 0, offset) + 1
        line, column = self.text.count("\n", 0, start) + 1, offset - start + 1
        before, after = self.text[start:offset], self.text[offset:].partition("\n")[0]
        if len(before) > _SHOWN:
            before = "..." + before[-_SHOWN:]
        if len(after) > _SHOWN:
            after = after[:_SHOWN] + "..."
        shown = "".join(letter if letter.isprintable() else " " for letter in before + after)
        text = f"{self.name}:{line}:{column}: {message}\n  {shown}\n  {' ' * len(before)}^"
        error = SourceError(text, hint, sqlstate)
        error.line, error.column = line, column
        return error
