"""The names of onnxruntime's interface that this runtime refuses, and why."""

from __future__ import annotations

from typing import Any, NoReturn

from ._errors import Unsupported

NATIVE = (
    *(f"quantize_matmul_{form}" for form in ("2bits", "4bits", "8bits", "bnb4")),
    "quantize_qdq_matmul_2bits",
    "quantize_qdq_matmul_4bits",
    "pack_fp4_weights_for_cuda_moe_gemm",
    "get_all_operator_schema",
    "get_all_opkernel_def",
    "get_registered_ep_kernel_defs",
    "opkernel",
    "schemadef",
)
"""What onnxruntime's tools take from its compiled library. The stand-in fetches these from there."""

_BY_REASON = {
    "it loads code compiled against onnxruntime's C interface. WebGPU is built in, and other providers "
    "and operators come from Python packages": (
        "register_execution_provider_library",
        "unregister_execution_provider_library",
        "register_custom_ops_library",
    ),
    "model packages are not read or written. Open the variant's .onnx file": (
        "ModelPackage",
        "ModelPackageComponentContext",
        "ModelPackageContext",
        "ModelPackageOptions",
        "ModelPackageWriteMode",
    ),
    "a device has one queue, and no streams. IOBinding.synchronize_outputs waits for it": (
        "OrtSyncStream",
        "create_sync_stream",
    ),
    "sparse tensors live on the CPU, as coordinates or compressed rows": ("to_cuda", "SparseBlockSparseView"),
    "a device and a compiled model are checked when a session starts, which raises ProviderUnavailable "
    "or IncompatibleContext": (
        "get_compatibility_info_from_model",
        "get_compatibility_info_from_model_bytes",
        "get_hardware_device_ep_incompatibility_details",
        "get_model_compatibility_for_ep_devices",
        "OrtCompiledModelCompatibility",
        "OrtDeviceEpIncompatibilityReason",
    ),
    "it serves onnxruntime's own tools. With onnxruntime installed, the stand-in provides it": NATIVE,
}
REASONS = {name: reason for reason, names in _BY_REASON.items() for name in names}


class _Refused(type):
    """A class, so that annotations and isinstance can name it. Calling it or any member raises."""

    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported(f"{cls.__name__} is not supported: {REASONS[cls.__name__]}")

    def __getattr__(cls, member: str) -> _Refused:
        if member.startswith("_"):
            raise AttributeError(member)
        return cls


def refused(name: str) -> Any:
    return _Refused(name, (), {"__doc__": f"Not supported: {REASONS[name]}."})
