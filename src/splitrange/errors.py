"""The failures that have a message for the user, as opposed to bugs."""

import signal


class InputError(Exception):
    """Bad settings or files, found before anything starts. Each problem names its cause and its fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)


class MissingPluginError(InputError):
    """A plug-in's file or module is not on this machine."""


class Interrupted(Exception):
    """A signal stopped the run."""

    def __init__(self, number: signal.Signals, advice: str = "") -> None:
        super().__init__(f"interrupted by {number.name}")
        self.number = number
        self.advice = advice


class RunError(Exception):
    """A run cannot go on."""


class ProtocolError(RunError):
    """A party sent something that the protocol does not allow."""


class OutOfTurnError(RunError):
    """A call came for a run, round or step that is not the current one."""


class DivergedError(RunError):
    """Training produced values that are not finite, or too large to encode."""

    def __init__(self, symptom: str) -> None:
        super().__init__(f"training diverged: {symptom}; try a lower train.lr")


class ChecksumError(ProtocolError):
    """A decrypted sum is not the sum of its updates."""


class LostError(RunError):
    """A party has gone, or has kept another waiting past the deadline."""


class UnsavableError(RunError):
    """A party has state that no checkpoint can hold."""
