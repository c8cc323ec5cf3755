"""The one error that bad input raises."""


class InputError(ValueError):
    """An input cannot be used. The message names the cause, the value seen and the remedy."""


def one_line(error: BaseException) -> str:
    """Another library's message, short enough to quote inside one of ours."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
