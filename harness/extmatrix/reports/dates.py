"""When a run started, as a value and in words."""

from datetime import UTC, datetime

_EPOCH = datetime.fromtimestamp(0, UTC)


def moment(stamp: str) -> datetime:
    """A run's time. One that cannot be read is older than all others."""
    try:
        parsed = datetime.fromisoformat(stamp)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return _EPOCH


def when(stamp: str) -> str:
    parsed = moment(stamp)
    return "an unknown time" if parsed == _EPOCH else f"{parsed:%Y-%m-%d %H:%M} UTC"


def day(stamp: str) -> str:
    return f"{moment(stamp):%Y-%m-%d}"
