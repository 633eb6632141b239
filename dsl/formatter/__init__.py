"""The formatter. It changes only the white space between tokens, so it can't change a meaning.

The author's line breaks are kept, since they group what belongs together, as in `|> conv |> relu`.
"""

from ..parser import clean
from .breaks import break_lines
from .columns import aligned
from .words import words_of


def format_source(text: str, name: str = "<text>") -> str:
    """The text of a .net file, laid out. It must parse, but need not compile.

    A byte-order mark and Windows's line endings stay, or an editor would put them back each time.
    """
    mark, ending = "\ufeff" * text.startswith("\ufeff"), "\r\n" if "\r\n" in text else "\n"
    lines = aligned(break_lines(words_of(clean(text), name)))
    return mark + "".join(line + ending for line in lines)
