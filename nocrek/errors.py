"""The one exception that users see."""


class NocrekError(Exception):
    """Input or surroundings that nocrek can't work with. The message names the cause."""


def reason(error: BaseException) -> str:
    """Another library's exception as one short line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:300]
