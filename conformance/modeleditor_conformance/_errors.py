"""The suite's exceptions."""


class ConformanceError(Exception):
    """The suite could not run. The command line turns this into exit status 2."""


class TargetUnavailable(ConformanceError):
    """A target is misspelt, not installed, or cannot start on this machine."""
