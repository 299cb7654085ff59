"""The outcome of a command."""

from collections import deque
from dataclasses import dataclass

from ._events import Exit, Output

MAX_OUTPUT_CHARACTERS = 16 << 20
# Each piece counts for this much more, so that millions of tiny ones can't fill the memory.
PIECE_OVERHEAD = 32


@dataclass(frozen=True)
class Result(Exit):
    stdout: str
    stderr: str
    output: str
    """Both streams, in the order in which they were read."""
    truncated: bool
    """Whether output is missing. Its end is always there."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.code is None

    @property
    def explanation(self) -> str:
        """What the exit code and the output don't tell, such as a kill for memory. Each of its lines begins with a break."""
        reason = None if self.code == "EXIT_STATUS" else self.error
        return "".join(f"\n{line}" for line in (reason, self.hint) if line)


class Transcript:
    """Keeps the end of a command's output."""

    def __init__(self) -> None:
        self.truncated = False
        self._pieces: deque[Output] = deque()
        self._length = 0

    def add(self, output: Output) -> None:
        self._pieces.append(output)
        self._length += len(output.text) + PIECE_OVERHEAD
        while self._length > MAX_OUTPUT_CHARACTERS:
            self._length -= len(self._pieces.popleft().text) + PIECE_OVERHEAD
            self.truncated = True

    def finish(self, ending: Exit) -> Result:
        return Result(
            **vars(ending),
            stdout="".join(piece.text for piece in self._pieces if piece.stream == "stdout"),
            stderr="".join(piece.text for piece in self._pieces if piece.stream == "stderr"),
            output="".join(piece.text for piece in self._pieces),
            truncated=self.truncated,
        )
