"""Where onnxruntime keeps its exceptions and its compiled classes. Here a class is its own wrapper."""

from .. import _refusals
from .._api import *
from .._environment import ArenaExtendStrategy
from .._errors import DeviceLost as DeviceReset
from .._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    RuntimeException,
)
from .._errors import Unsupported as NotImplemented
from .._options import SessionOptions as get_default_session_options
from .._session.values.devices import get_hardware_devices
from .._session.values.sparse import SparseCooView, SparseCsrView
from .._session.values.vector import OrtValueVector

kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy
globals().update({name: _refusals.refused(name) for name in _refusals.REASONS if name not in globals()})
