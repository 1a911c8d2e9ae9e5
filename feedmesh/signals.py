"""Keeps signals that do not request a stop from ending a node. It has few imports, so it can run early."""

import signal

# The default action of each is to end the process. Log rotation and service managers send some of them.
_NON_STOP_SIGNALS = {
    number
    for number in signal.valid_signals()
    if getattr(number, "name", "SIGRTMIN").removeprefix("SIG")
    in ("HUP", "USR1", "USR2", "ALRM", "VTALRM", "PROF", "IO", "PWR", "STKFLT", "XCPU", "RTMIN", "RTMAX")
}


def discard_non_stop_signals() -> None:
    """Install a handler that does nothing. Agents' processes would inherit `SIG_IGN`."""
    for number in _NON_STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def ignore_signals_until_exit() -> None:
    """Call this once the node has stopped: Python removes its own handlers while it exits."""
    for number in (*_NON_STOP_SIGNALS, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
