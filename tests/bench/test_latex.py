"""Names in the LaTeX table need no package and no font encoding but pdflatex's default."""

import unicodedata

import pandas as pd
import pytest

from coopbench.reports import latex


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Q(λ)", r"Q({\ensuremath{\lambda}})"),
        ("n≥2×k", r"n{\ensuremath{\geq}}2{\texttimes}k"),
        ("é", r"{\'e}"),
        ("e\N{COMBINING ACUTE ACCENT}", r"{\'e}"),
        ("迷", r"\fbox{\scriptsize U+8FF7}"),
        ("🚀", r"\fbox{\scriptsize U+1F680}"),
        ("\f", r"\fbox{\scriptsize U+000C}"),
        # pylatexenc's macros for these three need T2A, T1 and amssymb.
        ("ж", r"\fbox{\scriptsize U+0436}"),
        ("ą", r"\fbox{\scriptsize U+0105}"),
        ("ℝ", r"\fbox{\scriptsize U+211D}"),
    ],
)
def test_escape_text_uses_only_base_latex_macros(name, expected):
    assert latex.escape_text(name) == expected


def test_distinct_characters_have_distinct_escapes():
    characters = [chr(code) for code in range(0x2300)]
    characters = [
        character for character in characters if unicodedata.is_normalized("NFC", character)
    ]
    assert len({latex.escape_text(character) for character in characters}) == len(characters)


def test_table_escapes_tasks_agents_and_measures():
    summary = pd.DataFrame({"task": ["迷路"], "agent": "Q(λ)", "seeds": 1, "δ": 0.5})
    table = latex.format_table(summary, ["δ"], "mean")
    assert table.isascii()
    assert r"\delta" in table
