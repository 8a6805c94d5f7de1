"""Sizes past which input is refused instead of exhausting memory."""

MAX_ROWS = 10_000_000
MAX_FILE_BYTES = 200_000_000


def require_within_row_limit(rows: float, subject: str = "The data has", fix: str = "Use a part of it.") -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{subject} {rows:,.0f} rows, past the limit of {MAX_ROWS:,}. {fix}")
