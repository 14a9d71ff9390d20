"""What a run printed, over all its attempts. Only the end of a long log is kept."""

import re
from typing import NamedTuple

MAX_LOG_BYTES = 1_000_000

_DROPPED = re.compile(rb"\[The first (\d+) bytes are not kept.\]\n")


class Log(NamedTuple):
    dropped: int = 0
    text: bytes = b""

    @classmethod
    def decode(cls, content: bytes) -> "Log":
        found = _DROPPED.match(content)
        return cls(int(found[1]), content[found.end() :]) if found else cls(0, content)

    def encode(self) -> bytes:
        return b"[The first %d bytes are not kept.]\n" % self.dropped * bool(self.dropped) + self.text

    @property
    def length(self) -> int:
        return self.dropped + len(self.text)

    def since(self, length: int) -> "Log":
        """What came after the first `length` bytes."""
        return Log(max(self.dropped - length, 0), self.text[max(length - self.dropped, 0) :])

    def plus(self, more: "Log") -> "Log":
        text = (more.text if more.dropped else self.text + more.text)[-MAX_LOG_BYTES:]
        return Log(self.length + more.length - len(text), text)

    def last_lines(self, count: int) -> list[str]:
        """As a terminal would leave them: a progress bar in its last state."""
        lines = self.text[-100_000:].decode(errors="replace").replace("\r\n", "\n").rstrip().split("\n")
        return [line.rpartition("\r")[2] for line in lines[-count:]] if lines != [""] else []
