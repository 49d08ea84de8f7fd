"""The one exception that users see, and the kinds of it that the server tells apart."""


class NocrekError(Exception):
    """Input or surroundings that nocrek can't work with. The message names the cause."""


class NotFound(NocrekError):
    """No such entry or version."""


class Conflict(NocrekError):
    """The name that an entry should get belongs to another."""


class Stale(NocrekError):
    """The knowledge is no longer as the request expects it to be."""


class TooLarge(NocrekError):
    """Past a limit on bytes or pixels."""


class Unavailable(NocrekError):
    """Not the request's fault: the same request may work later."""


class MissingCheckpoint(Unavailable):
    """An encoder's weights can't be loaded."""


def reason(error: BaseException) -> str:
    """Another library's exception as one short line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:300]


def root_reason(error: BaseException) -> str:
    """For libraries that bury "Connection refused" under several wrappers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return reason(error)
