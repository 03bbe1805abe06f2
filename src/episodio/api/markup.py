"""Tables for notebooks."""

from collections.abc import Iterable
from html import escape


def html_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        texts = (_text("" if cell is None else str(cell)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    table = (
        f"<table><thead>{row('th', header)}</thead><tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table>"
    )
    # The classes keep MathJax from typesetting a name with dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{_text(title)}</p>{table}</div>'


def _text(text: str) -> str:
    return escape(text.encode(errors="backslashreplace").decode())
