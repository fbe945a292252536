"""The runtime's exceptions. Those that onnxruntime has too keep its names."""

from modeleditor.internal import printable


class Error(RuntimeError):
    """Base of every error that the runtime raises. Outside `run`, onnxruntime's are mostly RuntimeErrors."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class Fail(Error):
    """A session could not be made, or a run was stopped."""


class InvalidArgument(Error):
    """A feed, an option or a node's operands are not what the model allows."""


class InvalidValue(InvalidArgument, ValueError):
    """A bad argument for which onnxruntime raises ValueError."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class InvalidGraph(Error):
    """The model breaks ONNX's rules."""


class Unsupported(Error, NotImplementedError):
    """No provider computes this. Exported under onnxruntime's name, `NotImplemented`, as well."""


class FallbackDisabled(Fail, Unsupported):
    """A node would run on the CPU although `session.disable_cpu_ep_fallback` is set."""


class RuntimeException(Error):
    """A kernel failed."""


class EPFail(Error):
    """A provider failed."""


class ProviderUnavailable(EPFail):
    """A provider could not start."""


class DeviceLost(EPFail):
    """The device is gone. Sessions made from now on get a new one."""


class OutOfMemory(EPFail):
    """The device or the host refused an allocation."""


class ModelLoadCanceled(Error):
    """`SessionOptions.set_load_cancellation_flag` stopped the making of a session."""


class EngineError(Error):
    """Never raised here. Programs written for onnxruntime may name it."""


class ModelLoaded(Error):
    """Never raised here. Programs written for onnxruntime may name it."""


class ModelRequiresCompilation(Error):
    """Never raised here. Programs written for onnxruntime may name it."""


class NoModel(Error):
    """Never raised here. Programs written for onnxruntime may name it."""


class NotFound(Error):
    """Never raised here. Programs written for onnxruntime may name it."""


class VerificationFailed(Error):
    """With `verify` on, the first run disagreed with the CPU provider."""


class ContextError(Error):
    """Base of the errors about compiled context models."""


class UnclaimedContext(ContextError, Unsupported):
    """No provider of the session declares an EPContext node's `source`."""


class AmbiguousContextSource(ContextError):
    """Two providers of the session declare the same `source`."""


class DanglingContext(ContextError):
    """An EPContext node names a partition that no payload holds."""


class MissingContext(ContextError):
    """An EPContext node's payload is absent."""


class CorruptContext(ContextError):
    """A payload is damaged."""


class IncompatibleContext(ContextError):
    """A payload is of a newer format, or needs features that the device lacks."""


class UnsafeContextPath(ContextError):
    """A payload's path leaves the model's folder."""


class ContextNotSupported(ContextError):
    """A provider that runs part of the model cannot save its work."""


class FallbackWarning(UserWarning):
    """Part of the model, or all of it, runs on another provider than the one asked for."""
