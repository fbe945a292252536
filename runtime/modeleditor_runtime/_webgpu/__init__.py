"""The WebGPU provider: operators traced into flat plans of WGSL dispatches."""
