"""Guests in WebAssembly text that only pass calls on, and the Python that drives them."""

import struct

import numpy as np
import wasmtime
from wasmtime import component

from modeleditor_runtime import wasi_nn

NEWEST, OLDER, OLDEST, CORE = "0.2.0-rc-2024-10-28", "0.2.0-rc-2024-08-19", "0.2.0-rc-2024-06-25", "core"
CODES = [
    "invalid-argument", "invalid-encoding", "timeout", "runtime-error", "unsupported-operation", "too-large",
    "not-found", "security", "unknown",
]  # fmt: skip
NUMBERS = [
    None, "invalid-argument", "invalid-encoding", "missing-memory", "busy", "runtime-error",
    "unsupported-operation", "too-large", "not-found",
]  # fmt: skip
TYPES = {"FP16": "f2", "FP32": "f4", "FP64": "f8", "BF16": "V2", "U8": "u1", "I32": "i4", "I64": "i8"}
ENCODINGS = ["openvino", "onnx", "tensorflow", "pytorch", "tensorflowlite", "ggml", "autodetect"]
TARGETS = ["cpu", "gpu", "tpu"]
RESULT = 16  # where calls leave their results

MEMORY = """
  (memory (export "memory") 400)
  (global $free (mut i32) (i32.const 1024))
  (func (export "allocate") (param i32 i32 i32 i32) (result i32)
    (global.get $free)
    (global.set $free
      (i32.and (i32.add (i32.add (global.get $free) (local.get 3)) (i32.const 8)) (i32.const -8))))
"""


class Refused(Exception):
    def __init__(self, code, message=""):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


def _enum(name, cases):
    listed = " ".join(f'"{case}"' for case in cases)
    return f'(type $all-{name} (enum {listed})) (export "{name}" (type ${name} (eq $all-{name})))'


def _uses(*names):
    return " ".join(
        f'(alias outer $guest ${n} (type $outer-{n})) (export "{n}" (type ${n} (eq $outer-{n})))'
        for n in names
    )


def _functions(version):
    """By interface: a short name, the WIT's name and type, and how many i32 it takes and gives."""
    tensor, context = '(param "self" (borrow $tensor))', '(param "self" (borrow $graph-execution-context))'
    method, named = "[method]graph-execution-context", "(list (tuple string (own $tensor)))"

    def either(ok=""):
        return f"(result (result {ok} (error (own $error))))"

    stepwise = [
        ("set", f"{method}.set-input",
         f'{context} (param "name" string) (param "tensor" (own $tensor)) {either()}', 5, 0),
        ("compute", f"{method}.compute", f"{context} {either()}", 2, 0),
        ("get", f"{method}.get-output", f'{context} (param "name" string) {either("(own $tensor)")}', 4, 0),
    ]  # fmt: skip
    new = '(param "dimensions" (list u32)) (param "ty" $tensor-type) (param "data" (list u8))'
    load = '(param "builder" (list (list u8))) (param "encoding" $graph-encoding)'
    load += '(param "target" $execution-target)'
    return {
        "errors": [
            ("code", "[method]error.code", '(param "self" (borrow $error)) (result $error-code)', 1, 1),
            ("message", "[method]error.data", '(param "self" (borrow $error)) (result string)', 2, 0),
        ],
        "tensor": [
            ("new", "[constructor]tensor", f"{new} (result (own $tensor))", 5, 1),
            ("shape", "[method]tensor.dimensions", f"{tensor} (result (list u32))", 2, 0),
            ("kind", "[method]tensor.ty", f"{tensor} (result $tensor-type)", 1, 1),
            ("data", "[method]tensor.data", f"{tensor} (result (list u8))", 2, 0),
        ],
        "inference": stepwise if version != NEWEST else [
            ("compute", f"{method}.compute", f'{context} (param "inputs" {named}) {either(named)}', 4, 0)
        ],
        "graph": [
            ("init", "[method]graph.init-execution-context",
             f'(param "self" (borrow $graph)) {either("(own $graph-execution-context)")}', 2, 0),
            ("load", "load", f"{load} {either('(own $graph)')}", 5, 0),
            ("named", "load-by-name", f'(param "name" string) {either("(own $graph)")}', 3, 0),
        ],
    }  # fmt: skip


def component_text(version, without=()):
    """It exports each call under its short name, with the core function's parameters."""
    resources = {
        "errors": "error",
        "tensor": "tensor",
        "inference": "graph-execution-context",
        "graph": "graph",
    }
    types = {
        "errors": _enum("error-code", CODES),
        "tensor": _enum("tensor-type", TYPES),
        "inference": _uses("error", "tensor"),
        "graph": _uses("error", "graph-execution-context")
        + _enum("graph-encoding", ENCODINGS)
        + _enum("execution-target", TARGETS),
    }
    imports, lowered, calls = [], [], []
    for interface, functions in _functions(version).items():
        resource, functions = resources[interface], [entry for entry in functions if entry[0] not in without]
        declared = " ".join(f'(export "{name}" (func {kind}))' for _, name, kind, *_ in functions)
        imports.append(
            f'(import "wasi:nn/{interface}@{version}" (instance ${interface} {types[interface]} '
            f'(export "{resource}" (type ${resource} (sub resource))) {declared})) '
            f'(alias export ${interface} "{resource}" (type ${resource}))'
        )
        lowered.append(f"(core func $drop-{interface} (canon resource.drop ${resource}))")
        calls.append((f"drop-{interface}", 1, 0))
        for short, name, _, takes, gives in functions:
            lowered.append(
                f'(core func ${short} (canon lower (func ${interface} "{name}") (memory $m) (realloc $a)))'
            )
            calls.append((short, takes, gives))
    lifted = []
    for short, takes, gives in calls:
        kind = " ".join(f'(param "p{at}" u32)' for at in range(takes)) + "(result u32)" * gives
        lifted.append(f'(func (export "{short}") {kind} (canon lift (core func $main "{short}")))')
    given = " ".join(f'(export "{short}" (func ${short}))' for short, *_ in calls)
    return f"""(component $guest {" ".join(imports)}
      (core module $memory {MEMORY}
        (func (export "same") (param i32 i32) (result i32) (local.get 0))
        (func (export "span") (param i32 i32) (result i32)
          (i32.store (i32.const 0) (local.get 0)) (i32.store (i32.const 4) (local.get 1)) (i32.const 0)))
      (core instance $memory (instantiate $memory))
      (alias core export $memory "memory" (core memory $m))
      (alias core export $memory "allocate" (core func $a))
      {" ".join(lowered)}
      (core module $main {_passing_on("nn", calls)})
      (core instance $main (instantiate $main (with "nn" (instance {given}))))
      (func (export "put") (param "data" (list u64)) (result u32)
        (canon lift (core func $memory "same") (memory $m) (realloc $a)))
      (func (export "peek") (param "at" u32) (param "size" u32) (result (list u8))
        (canon lift (core func $memory "span") (memory $m)))
      {" ".join(lifted)})"""


def _passing_on(module, calls):
    kinds = {name: f"(param {'i32 ' * takes}) {'(result i32)' * gives}" for name, takes, gives in calls}
    parts = [f'(import "{module}" "{name}" (func ${name} {kind}))' for name, kind in kinds.items()]
    for name, takes, _ in calls:
        arguments = "".join(f"(local.get {at})" for at in range(takes))
        parts.append(f'(func (export "{name}") {kinds[name]} (call ${name} {arguments}))')
    return " ".join(parts)


def type_of(array):
    return next(name for name, code in TYPES.items() if array.dtype == code)


class ComponentGuest:
    def __init__(self, host, version, without=(), wrapped=True):
        self.version, self.store = version, wasmtime.Store()
        wasm, linker = (
            bytes(wasmtime.wat2wasm(component_text(version, without))),
            component.Linker(self.store.engine),
        )
        host.add_to_linker(linker)
        compiled = (wasi_nn.load_component if wrapped else component.Component)(self.store.engine, wasm)
        self.instance = linker.instantiate(self.store, compiled)

    def call(self, name, *arguments):
        return self.instance.get_func(self.store, name)(self.store, *arguments)

    def put(self, data):
        words = np.frombuffer(data + bytes(-len(data) % 8), "<u8")
        return self.call("put", words.tolist()), len(data)

    def words(self, address, count):
        return struct.unpack(f"<{count}I", self.call("peek", address, 4 * count))

    def listed(self, name, handle, width=1):
        self.call(name, handle, RESULT)
        address, count = self.words(RESULT, 2)
        return self.call("peek", address, count * width)

    def checked(self, name, *arguments):
        self.call(name, *arguments, RESULT)
        failed, *payload = self.words(RESULT, 3)
        if failed & 255:
            code, message = self.call("code", payload[0]), self.listed("message", payload[0])
            self.call("drop-errors", payload[0])
            raise Refused(CODES[code], message.decode())
        return payload

    def load(self, *builders, encoding="onnx", target="cpu"):
        spans, _ = self.put(b"".join(struct.pack("<II", *self.put(data)) for data in builders))
        return self.checked("load", spans, len(builders), ENCODINGS.index(encoding), TARGETS.index(target))[0]

    def load_by_name(self, name):
        return self.checked("named", *self.put(name.encode()))[0]

    def context(self, graph):
        return self.checked("init", graph)[0]

    def tensor(self, shape, kind, data):
        sizes, _ = self.put(np.uint32(shape).tobytes())
        return self.call("new", sizes, len(shape), list(TYPES).index(kind), *self.put(data))

    def array(self, tensor):
        kind = TYPES[list(TYPES)[self.call("kind", tensor)]]
        shape = np.frombuffer(self.listed("shape", tensor, 4), "<u4")
        array = np.frombuffer(self.listed("data", tensor), kind).reshape(shape)
        self.call("drop-tensor", tensor)
        return array

    def compute(self, context, inputs, like):
        """`inputs` are (name, shape, type, bytes). `like` has an array like each output, by name."""
        if self.version != NEWEST:
            for name, *tensor in inputs:
                self.checked("set", context, *self.put(name.encode()), self.tensor(*tensor))
            self.checked("compute", context)
            return [self.array(self.checked("get", context, *self.put(name.encode()))[0]) for name in like]
        pairs = [
            struct.pack("<III", *self.put(name.encode()), self.tensor(*tensor)) for name, *tensor in inputs
        ]
        address, count = self.checked("compute", context, self.put(b"".join(pairs))[0], len(pairs))
        return list(map(self.array, self.words(address, 3 * count)[2::3]))


class CoreGuest:
    version = CORE
    CALLS = (
        ("load", 5),
        ("load_by_name", 3),
        ("init_execution_context", 2),
        ("set_input", 3),
        ("compute", 1),
        ("get_output", 5),
    )

    def __init__(self, host, memory=MEMORY):
        self.store = wasmtime.Store()
        text = f"(module {_passing_on('wasi_ephemeral_nn', [(*call, 1) for call in self.CALLS])} {memory})"
        linker = wasmtime.Linker(self.store.engine)
        host.add_to_linker(linker)
        self.exports = linker.instantiate(self.store, wasmtime.Module(self.store.engine, text)).exports(
            self.store
        )

    def put(self, data):
        address = self.exports["allocate"](self.store, 0, 0, 8, len(data))
        self.exports["memory"].write(self.store, data, address)
        return address, len(data)

    def checked(self, name, *arguments):
        if number := self.exports[name](self.store, *arguments):
            raise Refused(NUMBERS[number])
        return struct.unpack("<I", self.exports["memory"].read(self.store, RESULT, RESULT + 4))[0]

    def load(self, *builders, encoding="onnx", target="cpu"):
        spans, _ = self.put(b"".join(struct.pack("<II", *self.put(data)) for data in builders))
        number = [name for name in ENCODINGS if name != "ggml"].index(encoding)
        return self.checked("load", spans, len(builders), number, TARGETS.index(target), RESULT)

    def load_by_name(self, name):
        return self.checked("load_by_name", *self.put(name.encode()), RESULT)

    def context(self, graph):
        return self.checked("init_execution_context", graph, RESULT)

    def compute(self, context, inputs, like):
        """This form has no names, so "x" is input 0, "y" input 1, and so on."""
        for name, shape, kind, data in inputs:
            sizes, _ = self.put(np.uint32(shape).tobytes())
            number = [name for name in TYPES if name != "BF16"].index(kind)
            tensor, _ = self.put(struct.pack("<5I", sizes, len(shape), number, *self.put(data)))
            self.checked("set_input", context, ord(name[0]) - ord("x"), tensor)
        self.checked("compute", context)
        outputs = []
        for index, array in enumerate(like.values()):
            address, room = self.put(bytes(array.nbytes))
            size = self.checked("get_output", context, index, address, room, RESULT)
            data = self.exports["memory"].read(self.store, address, address + size)
            outputs.append(np.frombuffer(data, array.dtype).reshape(array.shape))
        return outputs


def start_guest(form, host):
    return CoreGuest(host) if form == CORE else ComponentGuest(host, form)


def given(**arrays):
    return [(name, array.shape, type_of(array), array.tobytes()) for name, array in arrays.items()]
