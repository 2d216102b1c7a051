"""The summary as a LaTeX table."""

import re
import unicodedata
from typing import Any

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from coopbench.reports import display

MEASURES_WITHOUT_INTERVAL = (
    "solved",
    "cpu_seconds",
    "cpu_seconds_to_solve",
    "steps_to_solve",
)  # with no interval
_ESCAPES = (
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {
        symbol: f"{{{symbol}}}" for symbol in "[]*"
    }  # or LaTeX parses them as options of the last \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
# The characters whose pylatexenc macros need no package and no font encoding but the default.
# Greek letters that would be typeset as Latin ones are omitted, so that names stay distinct.
_BASE_LATEX_CHARACTER = re.compile(
    "(?![«»¸\N{SOFT HYPHEN}ÐÞðþĄąĐđĘęĮįĲĳĸŉŊŋŲų])[¡-ž]"
    "|[ΓΔΘΛΞΠΣΥΦΨΩα-ξπ-ωάέήίύώϑϕϖϱϵ⁰⁴-ⁿ₀-₎ₐₑₒₓₕ-ₜ]"
    "|[–—‘’“”†‡•…‰€™ℓ←→↑↓↔⇐⇒⇔∀∂∃∇∈∉∏∑−∓∗∘√∝∞∧∨∩∪∫∼≈≠≡≤≥≪≫⊂⊃⊆⊇⊕⊗⋅⋆]"
)


def escape_text(text: str) -> str:
    """Return ASCII LaTeX for `text`. A character that pdflatex lacks becomes its code point."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def _escape_character(character: str) -> str:
    if character.isascii() and character.isprintable():
        return _ESCAPES.get(character, character)
    if _BASE_LATEX_CHARACTER.match(character):
        return unicode_to_latex(character, replacement_latex_protection="braces-all")
    return rf"\fbox{{\scriptsize U+{ord(character):04X}}}"


def format_table(summary: pd.DataFrame, measures: list[str], statistic: str) -> str:
    measures = [name for name in measures if summary[name].notna().any()]
    titles = ["Task", "Agent", "Runs", *map(display.format_title, measures)]
    lines = [
        f"% The {statistic} over runs, with its 95% bootstrap interval. Needs booktabs.",
        rf"\begin{{tabular}}{{ll{'r' * (len(titles) - 2)}}}",
        r"\toprule",
        _format_row([escape_text(title) for title in titles]),
    ]
    for task, rows in summary.groupby("task", sort=False):
        lines.append(r"\midrule")
        for index, row in enumerate(rows.to_dict("records")):
            names = [escape_text(str(name)) for name in ("" if index else task, row["agent"])]
            lines.append(
                _format_row([*names, str(row["seeds"]), *(_format_cell(row, m) for m in measures)])
            )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_cell(row: Any, measure: str) -> str:
    if pd.isna(row[measure]):
        return "--"
    if measure == "solved":
        return rf"{100 * row[measure]:.0f}\%"
    formatter = display.format_score if measure == "score" else display.format_number
    prefix = "" if measure == "score" else f"{measure}_"
    value, low, high = (
        formatter(row.get(name)).replace(",", "{,}")
        for name in (measure, f"{prefix}low", f"{prefix}high")
    )
    return rf"${value}$ {{\scriptsize $[{low}, {high}]$}}" if low else f"${value}$"
