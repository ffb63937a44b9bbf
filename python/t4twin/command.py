"""The t4 command, as pip installs it."""

import os
import signal
import sys

from .native import installed


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(installed("bin", "t4"), ["t4", *sys.argv[1:]])
