"""The `nattack` command starts here, before any library is loaded, so that Ctrl-C is always quiet."""

import os
import signal
import sys

_INTERRUPTED = 130


def main() -> None:
    interrupts: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        interrupts.append(number)
        if len(interrupts) > 1:  # the user will not wait for the run to be put in order
            os._exit(_INTERRUPTED)
        raise KeyboardInterrupt

    def handle(handler: object) -> None:
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, handler)  # type: ignore[arg-type]

    def leave(number: int, frame: object) -> None:
        os._exit(_INTERRUPTED)

    handle(leave)  # nothing has begun, and a library would report the interrupt as a failed import
    from nattack_core import cli

    # Python cannot raise from a destructor or a callback, and would print the interrupt instead.
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: leave(0, None) if interrupts else report(event)
    try:
        handle(interrupt)
        cli.main(interrupted=interrupts)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        handle(leave)


if __name__ == "__main__":
    main()
