"""Formats rates for display."""

from coopbench.speed.rows import Row


def format_compact(number: float) -> str:
    """Format `number` to three significant figures, with the suffix k or M."""
    number = float(f"{number:.3g}")
    scale, suffix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / scale:g}{suffix}"


def format_rate(rate: float, unit: str) -> str:
    """Format `rate`, as a duration if `unit` is a one-off operation."""
    return f"{1 / rate:.3g} s" if unit in ("starts", "solutions") else format_compact(rate)


def format_label(row: Row) -> str:
    """Return the task, the interface and the size, with the setting if there is only one."""
    size = f" × {row.size:,}" if row.size > 1 else ""
    options = f", `{row.settings}`" if row.settings and " " not in row.settings else ""
    return f"{row.task}, `{row.interface}`{size}{options}"


def format_line(row: Row) -> str:
    rate = format_rate(row.rate, row.unit)
    rate += "" if rate.endswith(" s") else f" {row.unit}/s"
    memory = "" if row.peak_mb is None else f"{row.peak_mb:,.1f} MB"
    text = f"{row.task:<19}{row.interface:<14}{row.size:>7,} {rate:>15}{memory:>11}"
    comparison = (
        f"{format_compact(row.ratio)}x {row.peer} {row.peer_version}".strip() if row.ratio else ""
    )
    target_note = f"(under {row.target:g}x)" if row.is_below_target else ""
    return "  ".join(field for field in (text, row.settings, comparison, target_note) if field)
