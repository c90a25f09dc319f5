"""Pastes the manual's Python blocks into Python's basic prompt, line by line.

The prompt is stricter than a script. A blank line ends a compound statement, and nothing else does.
Run as a program, this takes the arguments of paste() as one JSON list.
"""

import code
import json
import sys


class StrictConsole(code.InteractiveConsole):
    """Raises the errors that the real prompt would print before carrying on."""

    def showsyntaxerror(self, *_, **__):
        raise

    def showtraceback(self):
        raise


def paste(page, blocks):
    """`blocks` holds the first line number and the text of each block. They share one namespace."""
    console = StrictConsole({"__name__": "__main__"})
    for first, text in blocks:
        for number, line in enumerate(text.splitlines(), first):
            try:
                wants_more = console.push(line)
            except Exception as error:
                error.add_note(f"in the statement that ends at {page}:{number}")
                raise
        assert not wants_more, f"{page}:{number}: the block ends inside a compound statement"


if __name__ == "__main__":
    paste(*json.loads(sys.argv[1]))
