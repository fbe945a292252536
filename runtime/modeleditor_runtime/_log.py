"""Log lines at onnxruntime's severities: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal."""

import logging
from collections.abc import Callable

from modeleditor.internal import printable

from ._errors import InvalidArgument
from ._options import SessionOptions

VERBOSE, INFO = 0, 1

_logger = logging.getLogger("modeleditor_runtime")
_logger.setLevel(logging.DEBUG)
_logger.addHandler(logging.StreamHandler())
_logger.propagate = False
_default_severity = 2

LogCallback = Callable[[int, str, str, str, str], None]
_callback: LogCallback | None = None


def set_default_logger_severity(severity: int) -> None:
    """The severity for sessions whose `log_severity_level` is unset."""
    global _default_severity
    if severity not in range(5):
        raise InvalidArgument(f"a log severity is 0 to 4, not {severity}")
    _default_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Without effect: verbose lines have one level."""


def set_default_logger_callback(callback: LogCallback | None, severity: int = 2) -> None:
    """Send lines to `callback(severity, category, logid, code_location, message)`, or with None to stderr."""
    global _callback
    if callback is not None:
        if not callable(callback):
            raise InvalidArgument(f"a log callback is a function or None, not {callback!r}")
        set_default_logger_severity(severity)
    _callback = callback


def log(options: SessionOptions, severity: int, message: str, *arguments: object) -> None:
    if severity >= (_default_severity if options.log_severity_level < 0 else options.log_severity_level):
        logid, text = options.logid or "modeleditor", message % arguments
        if _callback is None:
            _logger.log(logging.DEBUG + 10 * severity, printable(f"[{logid}] {text}"))
        else:
            _callback(severity, _logger.name, logid, "", text)
