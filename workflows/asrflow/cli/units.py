"""Sizes and dates as the store's commands print them."""

from datetime import datetime

from tqdm import tqdm


def format_bytes(size: int) -> str:
    return f"{size} B" if size < 1000 else tqdm.format_sizeof(size, "B")


def format_date(created: str) -> str:
    """A record's time stamp, in local time."""
    return datetime.fromisoformat(created).astimezone().strftime("%Y-%m-%d %H:%M")
