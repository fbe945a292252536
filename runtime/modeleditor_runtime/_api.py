"""The names at the top of onnxruntime's package."""

from ._environment import (
    OrtArenaCfg,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    cuda_version,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    package_name,
    preload_dlls,
    print_debug_info,
    set_global_thread_pool_sizes,
    version,
)
from ._interface.catalogue import get_all_providers, get_available_providers, get_device
from ._interface.seeding import set_seed
from ._log import set_default_logger_callback, set_default_logger_severity, set_default_logger_verbosity
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    RunOptions,
    SessionOptions,
)
from ._refusals import refused as _refused
from ._session.assignment import OrtEpAssignedNode, OrtEpAssignedSubgraph
from ._session.binding import IOBinding, SessionIOBinding
from ._session.compiler import ModelCompiler, OrtCompileApiFlags, OrtExternalInitializerInfo
from ._session.context_data import OrtEpContextData, OrtEpContextDataBuffer
from ._session.session import InferenceSession
from ._session.signature import ModelMetadata, NodeArg
from ._session.values.adapters import AdapterFormat, LoraAdapter
from ._session.values.devices import (
    OrtAllocatorType,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    get_ep_devices,
)
from ._session.values.ort_value import OrtValue
from ._session.values.sparse import OrtSparseFormat, SparseTensor
from ._session.values.vector import copy_tensors

ModelPackage = _refused("ModelPackage")
ModelPackageComponentContext = _refused("ModelPackageComponentContext")
ModelPackageContext = _refused("ModelPackageContext")
ModelPackageOptions = _refused("ModelPackageOptions")
ModelPackageWriteMode = _refused("ModelPackageWriteMode")
OrtSyncStream = _refused("OrtSyncStream")
register_execution_provider_library = _refused("register_execution_provider_library")
unregister_execution_provider_library = _refused("unregister_execution_provider_library")

__all__ = [
    "AdapterFormat", "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding",
    "InferenceSession", "LoraAdapter", "ModelCompiler", "ModelMetadata", "ModelPackage",
    "ModelPackageComponentContext", "ModelPackageContext", "ModelPackageOptions", "ModelPackageWriteMode",
    "NodeArg", "OrtAllocatorType", "OrtArenaCfg", "OrtCompileApiFlags", "OrtDevice", "OrtDeviceMemoryType",
    "OrtDeviceVendorId", "OrtEpAssignedNode", "OrtEpAssignedSubgraph", "OrtEpContextData",
    "OrtEpContextDataBuffer", "OrtEpDevice", "OrtExecutionProviderDevicePolicy", "OrtExternalInitializerInfo",
    "OrtHardwareDevice", "OrtHardwareDeviceType", "OrtMemType", "OrtMemoryInfo", "OrtMemoryInfoDeviceType",
    "OrtSparseFormat", "OrtSyncStream", "OrtValue", "RunOptions", "SessionIOBinding", "SessionOptions",
    "SparseTensor", "copy_tensors", "create_and_register_allocator", "create_and_register_allocator_v2",
    "cuda_version", "disable_telemetry_events", "enable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_build_info", "get_device", "get_ep_devices", "get_version_string",
    "has_collective_ops", "package_name", "preload_dlls", "print_debug_info",
    "register_execution_provider_library", "set_default_logger_callback", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_global_thread_pool_sizes", "set_seed",
    "unregister_execution_provider_library", "version",
]  # fmt: skip
