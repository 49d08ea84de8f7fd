"""The lock that keeps two runs from writing to one folder, on disk or on S3."""

import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, Stale, reason

LOCK_FILE = ".lock"
LEASE_SECONDS = 20.0
"""On S3, a lock that has not been renewed for this long is free."""
_RENEWALS = 10
"""How often the holder renews the lock within one lease."""


def run_lock(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the folder for this run, or raise NocrekError.

    A killed run's lock is free at once on disk, and after LEASE_SECONDS on S3. There, a run that was suspended or
    cut off for that long may lose the lock, and is then interrupted. The function that the context gives raises
    if that has happened; call it before a write.
    """
    return _leased(folder) if folder.on_s3 else _locked(folder)


def _busy(folder: Location) -> NocrekError:
    return NocrekError(f"{folder}: another process is still running this")


@contextmanager
def _locked(folder: Location) -> Iterator[Callable[[], None]]:
    lock = FileLock(Path(folder.path, LOCK_FILE), timeout=0)
    try:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise _busy(folder) from None
    except (OSError, NotImplementedError) as error:
        raise NocrekError(f"{folder}: can't be locked for this run: {reason(error)}") from error
    try:
        yield lambda: None
    finally:
        lock.release()


class _Lease:
    """An object on S3 that its holder keeps rewriting. Each write is conditional, so only one writer wins."""

    def __init__(self, folder: Location) -> None:
        self._file, self._mutex, self._renewed = folder / LOCK_FILE, threading.Lock(), float("-inf")
        self._text, self._next = self._file.read_if_there(), uuid.uuid4().hex.encode()
        deadline = time.monotonic() + LEASE_SECONDS  # Waited out here, since clocks may differ.
        while self._text is not None and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / _RENEWALS / 2)
            before, self._text = self._text, self._file.read_if_there()
            if self._text not in (before, None):
                raise Stale(f"{self._file}: is being renewed")
        self.renew()

    def renew(self, older_than: float = 0) -> None:
        with self._mutex:
            if (now := time.monotonic()) - self._renewed >= older_than:
                self._file.write_if_unchanged(self._next, self._text)
                self._text, self._next, self._renewed = self._next, uuid.uuid4().hex.encode(), now

    def release(self) -> None:
        self._file = replace(self._file, patience=0)
        with suppress(NocrekError):  # Then it is another run's, or it runs out.
            self.renew()
            self._file.delete()


@contextmanager
def _leased(folder: Location) -> Iterator[Callable[[], None]]:
    try:
        lease = _Lease(folder)
    except Stale:
        raise _busy(folder) from None
    done, lost, holder = threading.Event(), threading.Event(), threading.current_thread()
    taken = NocrekError(f"{folder}: another run took over while this one was suspended or cut off")

    def keep() -> None:
        while not lost.is_set() and not done.wait(LEASE_SECONDS / _RENEWALS):
            try:
                lease.renew()
            except Stale:
                lost.set()
                if holder is threading.main_thread() and not done.is_set():
                    signal.raise_signal(signal.SIGINT)
            except NocrekError:  # An outage. The next renewal shows whether the lock is still this run's.
                pass

    def check() -> None:
        try:
            lease.renew(older_than=LEASE_SECONDS / 2)
        except Stale:
            raise taken from None

    def stop_if_lost(*_: object) -> None:
        if lost.is_set():
            raise KeyboardInterrupt

    # A shell starts a job in the background with interrupts ignored, but this one must get through.
    if is_deaf := holder is threading.main_thread() and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop_if_lost)
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield check
    except KeyboardInterrupt:
        if lost.is_set():
            raise taken from None
        raise
    finally:
        done.set()
        if is_deaf:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        lease.release()
