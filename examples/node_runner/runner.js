// Runs ONNX backend tests in onnxruntime-web, under Node.js. After `npm install` in this folder:
//
//   modeleditor conformance --target 'command:node examples/node_runner/runner.js' --op Relu --cases 20
//   modeleditor export --out cases && node examples/node_runner/runner.js cases/test_* && modeleditor judge cases
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";

const TensorProto = protobuf
  .parse(
    `syntax = "proto2";
    message TensorProto { repeated int64 dims = 1; optional int32 data_type = 2; optional bytes raw_data = 9; }`,
  )
  .root.lookupType("TensorProto");

// By their numbers in onnx.proto.
const TYPES = new Map([
  [1, ["float32", Float32Array]],
  [2, ["uint8", Uint8Array]],
  [3, ["int8", Int8Array]],
  [4, ["uint16", Uint16Array]],
  [5, ["int16", Int16Array]],
  [6, ["int32", Int32Array]],
  [7, ["int64", BigInt64Array]],
  [9, ["bool", Uint8Array]],
  [10, ["float16", Uint16Array]],
  [11, ["float64", Float64Array]],
  [12, ["uint32", Uint32Array]],
  [13, ["uint64", BigUint64Array]],
]);
const UNSUPPORTED = /not supported|unsupported|not implemented|could not find an implementation|ERROR_CODE: 9/i;

function readTensor(path) {
  const { dims, dataType, rawData } = TensorProto.decode(readFileSync(path));
  if (!TYPES.has(dataType)) throw new Error(`element type ${dataType} is not supported`);
  const [type, Elements] = TYPES.get(dataType);
  return new ort.Tensor(type, new Elements(Uint8Array.from(rawData).buffer), dims.map(Number));
}

function writeTensor(path, { type, dims, data }) {
  const dataType = [...TYPES.keys()].find((number) => TYPES.get(number)[0] === type);
  if (!dataType) throw new Error(`element type ${type} is not supported`);
  const rawData = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  writeFileSync(path, TensorProto.encode({ dims, dataType, rawData }).finish());
}

async function runCase(folder, data) {
  const session = await ort.InferenceSession.create(readFileSync(join(folder, "model.onnx")));
  try {
    if (![...session.inputMetadata, ...session.outputMetadata].every((value) => value.isTensor)) {
      throw new Error("sequences, maps and optionals are not supported");
    }
    const feeds = session.inputNames.map((name, number) => [name, readTensor(join(data, `input_${number}.pb`))]);
    const results = await session.run(Object.fromEntries(feeds));
    session.outputNames.forEach((name, number) => writeTensor(join(data, `actual_${number}.pb`), results[name]));
  } finally {
    await session.release();
  }
}

ort.env.wasm.numThreads = 1;
for (const folder of process.argv.slice(2)) {
  const data = join(folder, "test_data_set_0");
  const crash = join(data, "crash.txt");
  writeFileSync(crash, "the runner died in this case");
  try {
    await runCase(folder, data);
  } catch (error) {
    // After a trap the module's memory cannot be trusted.
    if (error instanceof WebAssembly.RuntimeError) throw error;
    writeFileSync(join(data, UNSUPPORTED.test(error) ? "unsupported.txt" : "error.txt"), String(error));
  }
  rmSync(crash);
}
