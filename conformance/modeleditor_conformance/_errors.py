"""The suite's exceptions."""


class ConformanceError(Exception):
    """The suite could not run. The command line turns this into exit status 2."""


class TargetUnavailable(ConformanceError):
    """A target is misspelt, not installed, or cannot start on this machine."""


class ResultsChanged(Exception):
    """A rewritten model does not compute what the original does. The command line exits with status 1."""

    def __init__(self, message: str, skip: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.skip = skip
        """The rules without which it does, if any are to blame."""


class NotRepairable(Exception):
    """No form of a node is right on the target. The command line exits with status 1."""

    def __init__(self, message: str, node: str | None = None, tried: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.node = node
        """Its name as `check` gives it, or None if the fault lies with no node."""
        self.tried = tried
        """The names of the forms that did not help."""
