"""Each use runs on onnxruntime and here, and must come out alike."""

import importlib
import json

import numpy as np
import onnx
import pytest

import modeleditor_runtime as rt

ort = pytest.importorskip("onnxruntime")

X = np.float32([1, 2, 3])
CPU = "CPUExecutionProvider"


def model_of(graph, **metadata):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


GRAPH = """(float[3] x, float[n] w) => (float[3] y, float[3] z) <float[1] w = {1}> {
    [negate] y = Neg(x) [shift] z = Add(x, w) }"""
MODEL = model_of(GRAPH)
USES = []


def use(function):
    USES.append(function)
    return function


def inner(api, name="capi._pybind_state"):
    return importlib.import_module(f"{api.__name__}.{name}")


def value(api, array=X):
    return api.OrtValue.ortvalue_from_numpy(array.copy())


def raises(kind, call, *arguments, **keywords):
    with pytest.raises(kind):
        call(*arguments, **keywords)


def facts(info):
    names = ("device_id", "mem_type", "allocator_type", "device_mem_type", "device_vendor_id")
    return [info.name, *(int(getattr(info, name)) for name in names)]


@use
def devices(api):
    made = [api.OrtDevice.make(name, 1) for name in ("cpu", "cuda", "gpu", "webgpu", "npu", "dml", "cann")]
    return [(d.device_type(), d.device_id(), d.device_vendor_id(), d.device_mem_type()) for d in made]


@use
def memory_infos(api):
    session, arena = api.InferenceSession(MODEL), api.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    infos = [
        api.OrtMemoryInfo(name, arena, 0, api.OrtMemType.DEFAULT) for name in ("Cpu", "Cuda", "WebGPU_Buffer")
    ]
    kind, memory = api.OrtMemoryInfoDeviceType.GPU, api.OrtDeviceMemoryType.DEFAULT
    infos += [api.OrtMemoryInfo.create_v2("mine", kind, 7, 8, memory, 0, arena)]
    infos += [*session.get_input_memory_infos(), *session.get_output_memory_infos()]
    raises(RuntimeError, api.OrtMemoryInfo, "unknown", arena, 0, api.OrtMemType.DEFAULT)
    return list(map(facts, infos)), [d.ep_name for d in session.get_input_epdevices()]


@use
def assignment(api):
    options = api.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    parts = api.InferenceSession(MODEL, options).get_provider_graph_assignment_info()
    return sorted((part.ep_name, n.name, n.domain, n.op_type) for part in parts for n in part.get_nodes())


@use
def providers_from_options(api):
    added, by_device, by_policy, by_delegate = every = [api.SessionOptions() for _ in range(4)]
    seen = [added.has_providers()]

    def choose(devices, model, runtime, most):
        seen.append((model["graph_name"], model["mine"], most))
        return [device for device in devices if device.ep_name == CPU]

    added.add_provider(CPU, {})
    by_device.add_provider_for_devices([d for d in api.get_ep_devices() if d.ep_name == CPU], {})
    by_policy.set_provider_selection_policy(api.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    by_delegate.set_provider_selection_policy_delegate(choose)
    model = model_of(GRAPH, mine="yes")
    return [(o.has_providers(), api.InferenceSession(model, o).get_providers()) for o in every], seen


@use
def bindings(api):
    session, target = api.InferenceSession(MODEL), value(api)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    binding.bind_ortvalue_output("z", target)
    before = [output.has_value() for output in binding.get_outputs()]
    session.run_with_iobinding(binding)
    raises(ValueError, binding.bind_output, "y", buffer_ptr=X.ctypes.data)
    vector = binding.get_outputs_as_ortvaluevector()
    after = (
        len(vector),
        vector.element_type_at(0),
        api.OrtValue.from_dlpack(vector.dlpack_at(0)).numpy().copy(),
    )
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("z", value(api, X[:2]))
    raises(RuntimeError, session.run_with_iobinding, binding)
    return before, after, target.numpy()


@use
def the_compiled_layer(api):
    native, session, result = inner(api), api.InferenceSession(MODEL), np.zeros(3, np.float32)
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    binding = native.SessionIOBinding(session._sess)
    binding.bind_input("x", cpu, np.float32, [3], X.ctypes.data)
    binding.bind_output("z", cpu, np.float32, [3], result.ctypes.data)
    session._sess.run_with_iobinding(binding, None)
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(native.OrtValue.ortvalue_from_numpy(X, cpu))
    session.run_with_ortvaluevector(api.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu])
    shared = api.OrtValue(native.OrtValue.from_dlpack(fetches[0].to_dlpack()))
    return result, shared.numpy().copy()


@use
def copies(api):
    row, target = value(api, np.zeros((1, 3), np.float32)), value(api, 0 * X)
    row.update_inplace(X)
    raises(RuntimeError, row.update_inplace, X[:2])
    target.update_inplace(value(api, -X))
    made = api.InferenceSession(MODEL).create_ortvalue_from_shape_and_type([2], np.int32, "cpu")
    return row.numpy(), target.numpy(), made.data_type(), made.shape()


@use
def sparse_tensors(api):
    cpu, shape = api.OrtDevice.make("cpu", 0), np.int64([3, 3])
    coo = api.SparseTensor.sparse_coo_from_numpy(shape, X, np.int64([[0, 1], [1, 1], [2, 0]]), cpu)
    csr = api.SparseTensor.sparse_csr_from_numpy(shape, X, np.int64([1, 1, 0]), np.int64([0, 1, 2, 3]), cpu)
    held = api.OrtValue.ort_value_from_sparse_tensor(coo)
    raises(RuntimeError, coo.as_csrc_view)
    raises(RuntimeError, csr.as_blocksparse_view)
    return (
        [(int(s.format()), s.dense_shape(), s.data_type(), s.device_name(), s.values()) for s in (coo, csr)],
        [coo.as_coo_view().indices(), csr.as_csrc_view().inner(), csr.as_csrc_view().outer()],
        [held.is_sparse_tensor(), held.is_tensor(), held.shape(), held.data_type(), held.element_type()],
        held.as_sparse_tensor().values(),
    )


@use
def adapters_of_either_writer(api):
    found = []
    for writer in (ort, rt):
        adapter = writer.AdapterFormat()
        adapter.set_adapter_version(5)
        adapter.set_model_version(7)
        adapter.set_parameters({"w": value(writer, 10 * X)})
        adapter.export_adapter("a.onnx_adapter")
        read, lora, options = (
            api.AdapterFormat.read_adapter("a.onnx_adapter"),
            api.LoraAdapter(),
            api.RunOptions(),
        )
        lora.Load("a.onnx_adapter")
        options.add_active_adapter(lora)
        found += [read.get_format_version(), read.get_adapter_version(), read.get_model_version()]
        found += [{name: parameter.numpy().copy() for name, parameter in read.get_parameters().items()}]
        found += [api.InferenceSession(MODEL).run(["z"], {"x": X, "w": X}, options)]
    return found


@use
def cancelled_loading(api):
    options = api.SessionOptions()
    options.set_load_cancellation_flag(True)
    raises(inner(api).ModelLoadCanceled, api.InferenceSession, MODEL, options)
    options.set_load_cancellation_flag(False)
    return api.InferenceSession(MODEL, options).run(None, {"x": X})


@use
def options_in_the_model(api):
    config = {"session_options": {"intra_op_num_threads": 1, "graph_optimization_level": 1}}
    model = model_of(GRAPH, ort_config=json.dumps(config))
    found = []
    for allowed in ("0", "1"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", allowed)
            options = api.InferenceSession(model).get_session_options()
        found.append((options.intra_op_num_threads, int(options.graph_optimization_level)))
    return found


@use
def disabled_optimizers(api):
    model, counts = model_of("(float[1] x) => (y) <float[1] c = {2}> { d = Neg(c) y = Pow(x, d) }"), []
    for disabled in ([], ["ConstantFolding", "NoSuchOptimizer"]):
        options = api.SessionOptions()
        options.optimized_model_filepath = "optimized.onnx"
        api.InferenceSession(model, options, disabled_optimizers=disabled)
        counts.append(len(onnx.load("optimized.onnx").graph.node))
    return counts


@use
def tuning_and_arenas(api):
    session, results = api.InferenceSession(MODEL), [{"ep": "other", "results": {}, "validators": {}}]
    raises(RuntimeError, session.set_tuning_results, results, error_on_invalid=True)
    raises(RuntimeError, api.OrtArenaCfg, {"unknown": 1})
    session.set_ep_dynamic_options({"ep.dynamic.workload_type": "Efficient"})
    arenas = api.OrtArenaCfg({"max_mem": 5}), api.OrtArenaCfg(1, 1, 3, 4)
    return session.get_tuning_results(), [(arena.max_mem, arena.max_dead_bytes_per_chunk) for arena in arenas]


@use
def compiling_for_the_cpu(api):
    def compiler(**keywords):
        return api.ModelCompiler(api.SessionOptions(), MODEL, True, **keywords)

    flags, chunks = api.OrtCompileApiFlags, []
    compiler().compile_to_file("plain.onnx")
    compiler().compile_to_stream(chunks.append)
    raises(inner(api).Fail, compiler(flags=flags.ERROR_IF_NO_NODES_COMPILED).compile_to_bytes)
    raises(inner(api).Fail, compiler(flags=flags.ERROR_IF_OUTPUT_FILE_EXISTS).compile_to_file, "plain.onnx")
    models = "plain.onnx", b"".join(chunks), compiler().compile_to_bytes()
    return [ort.InferenceSession(model).run(None, {"x": X}) for model in models]


@use
def the_backend_and_the_examples(api):
    backend, path = inner(api, "backend"), inner(api, "datasets").get_example("mul_1.onnx")
    x = np.ones((3, 2), np.float32)
    raises(FileNotFoundError, inner(api, "datasets").get_example, "none.onnx")
    raises(RuntimeError, backend.prepare, path, enable_profiling=True)
    prepared = backend.prepare(api.InferenceSession(path))
    return path, list(backend.run(path, x, intra_op_num_threads=1)), list(backend.prepare(prepared).run([x]))


@use
def bad_lists_of_providers(api):
    for providers, options in (([CPU], [{}, {}]), ([5], None)):
        raises(ValueError, api.InferenceSession, MODEL, None, providers, options, enable_fallback=0)
    return api.get_all_providers()[-1], api.has_collective_ops()


@pytest.mark.parametrize("use", USES)
def test_it_comes_out_as_in_onnxruntime(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = use(ort)
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_equal(use(rt), expected)
