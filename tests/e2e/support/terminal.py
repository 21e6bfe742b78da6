"""A pseudo-terminal, for what lakemend shows only to a person."""

import os
import pty
import re
import select
import subprocess
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from support.gateway import binary
from support.processes import TIMEOUT


class Terminal:
    def __init__(self, screen: int, process: subprocess.Popen[bytes]) -> None:
        self.screen, self.process = screen, process

    def type(self, keys: str) -> None:
        os.write(self.screen, keys.encode())

    def read(self, until: str | None = None) -> str:
        """Return the text that is shown from now until `until` has appeared, or until the program ends."""
        raw, text = b"", ""
        # The terminal closes with its last writer.
        with suppress(OSError):
            while (until is None or until not in text) and select.select([self.screen], [], [], TIMEOUT)[0]:
                raw += os.read(self.screen, 1 << 16)
                # The progress bar erases its line, and other control sequences show nothing.
                text = re.sub(r"(?m)^.*\x1b\[2K|\x1b\[[\d;?]*[a-zA-Z]|\r", "", raw.decode(errors="replace"))
        assert until is None or until in text, text
        return text


@contextmanager
def terminal(arguments: Sequence[Any], columns: int = 80, **variables: str) -> Iterator[Terminal]:
    """Run lakemend with all its standard streams on a terminal of this width."""
    screen, side = pty.openpty()
    termios.tcsetwinsize(side, (50, columns))
    environment = os.environ | {"TERM": "xterm"} | variables
    process = subprocess.Popen([binary(), *map(str, arguments)], stdin=side, stdout=side, stderr=side, env=environment)
    os.close(side)
    try:
        yield Terminal(screen, process)
    finally:
        process.kill()
        process.wait()
        os.close(screen)
