"""What a visit to a board gives."""

from typing import NamedTuple, Optional


class Outcome(NamedTuple):
    """What happened on one board. `live` and `previous` are None where there is none, or the board did not say."""

    host: str
    result: str
    """deployed, unchanged, planned, rolled back, ok, empty, failed or skipped."""
    live: Optional[str] = None
    previous: Optional[str] = None
    releases: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    error: Optional[str] = None


class Status(Outcome):
    """An `Outcome` that also says what the board is doing. These attributes are no items of the tuple.

    Each is None where it does not apply, or the board did not say.
    """

    state: Optional[str] = None
    """running, installed (nothing was started), crashing, stopped or unknown."""
    since: Optional[str] = None
    """When the service last started, in ISO 8601."""
    restarts: Optional[int] = None
    """How often systemd has restarted it since it was deployed or the board booted."""
    npu_load: Optional[tuple[int, ...]] = None
    """In per cent, for each core."""
    npu_hz: Optional[int] = None
    npu_celsius: Optional[float] = None
