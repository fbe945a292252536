// Runs in the page: opens and runs onnxruntime-web sessions for backend.py.

const STORAGE = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int4: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint4: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

// Any other error may have been thrown through the WebAssembly module, as when a JavaScript kernel
// rejects its attributes. Later runs would then fail or hang, so they repeat it until the page is reloaded.
const ORDERLY_FAILURE = /^(failed to call Ort|\[WebGPU\] Kernel)/;

let ort;
let onWebnn = false; // where a run after any failed run hangs
const sessions = new Map();
let sessionCount = 0;
let device = null;
let gpuErrors = [];
let usedPipelines = new Set();
const firstErrors = new WeakMap();
let log = [];
let escaped = null;
let fatal = null;
let interrupt = () => {};

function die(reason) {
  fatal ??= reason;
  interrupt(new Error(reason));
}

// An error outside the awaited call leaves that call pending for ever.
addEventListener("error", (event) => die(`uncaught ${event.error ?? event.message}`));
addEventListener("unhandledrejection", (event) => die(`uncaught ${event.reason}`));

// The log is the only place that tells where nodes ran. Kept here, it costs no trip to Playwright.
for (const level of ["debug", "log", "info", "warn", "error"]) {
  console[level] = (...parts) => log.push(parts.join(" "));
}

// A shader that fails to compile gives zeros and throws nothing, so listen to the device itself.
function watchDevices() {
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    device = await requestDevice.call(this, descriptor);
    device.addEventListener("uncapturederror", (event) => gpuErrors.push(event.error.message));
    device.lost.then((info) => info.reason === "destroyed" || die(`the GPU device was lost: ${info.message}`));
    return device;
  };
  const setPipeline = GPUComputePassEncoder.prototype.setPipeline;
  GPUComputePassEncoder.prototype.setPipeline = function (pipeline) {
    usedPipelines.add(pipeline);
    setPipeline.call(this, pipeline);
  };
}

// A bad pipeline is cached, and only its first use says what is wrong with it. Later cases get that too.
function gpuError() {
  const [message] = gpuErrors;
  const label = message?.match(/^\[Invalid ComputePipeline "(.*)"\]/)?.[1];
  const earlier = [...usedPipelines].filter((used) => used.label === label).map((used) => firstErrors.get(used));
  for (const pipeline of usedPipelines) {
    if (!firstErrors.has(pipeline)) firstErrors.set(pipeline, message);
  }
  return earlier.find(Boolean) ?? message;
}

// A browser may accept a request for a GPU or an NPU, and run it on the CPU.
async function webnnDevice(deviceType) {
  const context = await navigator.ml?.createContext({ deviceType }).catch(() => null);
  if (!context) throw new Error("the browser has no WebNN: install Chrome or Edge, or set MODELEDITOR_CHROMIUM");
  const builder = new MLGraphBuilder(context);
  const x = builder.input("x", { dataType: "float32", shape: [4, 4] });
  const { devices } = await builder.build({ y: builder.matmul(x, x) });
  context.destroy();
  return devices?.join(" and ") ?? "not told by the browser";
}

const download = async () => (await fetch("payload")).arrayBuffer();

const commands = {
  async start({ bundle, webgpu, deviceType }) {
    const facts = {};
    if (webgpu) {
      const adapter = await navigator.gpu?.requestAdapter();
      if (!adapter) throw new Error("the browser offers no WebGPU adapter");
      const { vendor, architecture, description } = adapter.info;
      facts.adapter = [vendor, architecture, description].filter(Boolean).join(" ");
      facts["shader-f16"] = adapter.features.has("shader-f16") ? "yes" : "no";
      watchDevices();
    }
    onWebnn = Boolean(deviceType);
    if (onWebnn) facts.device = await webnnDevice(deviceType);
    ort = await import(`./${bundle}`);
    ort.env.wasm.numThreads = 1;
    return { "onnxruntime-web": ort.env.versions.web, ...facts };
  },

  async open({ options, modelSize, weightsFile }) {
    if (escaped) throw escaped;
    const bytes = new Uint8Array(await download());
    if (weightsFile) options.externalData = [{ path: weightsFile, data: bytes.subarray(modelSize) }];
    const session = await ort.InferenceSession.create(bytes.subarray(0, modelSize), options);
    sessions.set(++sessionCount, session);
    return { id: sessionCount, log: log.filter((line) => line.includes("VerifyEachNodeIsAssignedToAnEp")) };
  },

  async run({ id, inputs }) {
    if (escaped) throw escaped;
    const session = sessions.get(id);
    const bytes = await download();
    let offset = 0;
    const feeds = inputs.map(({ name, type, dims, size, strings }) => {
      const data = strings ?? new STORAGE[type](bytes.slice(offset, (offset += size)));
      return [name, new ort.Tensor(type, data, dims)];
    });
    gpuErrors = [];
    usedPipelines = new Set();
    let results, failure;
    try {
      results = await session.run(Object.fromEntries(feeds), { logSeverityLevel: 3 });
    } catch (error) {
      if (onWebnn || !ORDERLY_FAILURE.test(error.message)) throw (escaped = error);
      failure = error;
    }
    await device?.queue.onSubmittedWorkDone();
    const broken = gpuError();
    if (failure || broken) throw failure ?? new Error(broken);
    const outputs = session.outputNames.map((name) => results[name]);
    const body = new Blob(outputs.filter(({ type }) => type !== "string").map(({ data }) => data));
    await fetch("payload", { method: "POST", body });
    return outputs.map(({ type, dims, data }) =>
      type === "string" ? { type, dims, strings: data } : { type, dims, size: data.byteLength },
    );
  },

  async close({ id }) {
    if (!escaped) await sessions.get(id).release();
    sessions.delete(id);
  },
};

export async function call(name, argument) {
  if (fatal) return { error: fatal, fatal: true };
  log = [];
  try {
    const value = await new Promise((resolve, reject) => {
      interrupt = reject;
      commands[name](argument).then(resolve, reject);
    });
    return { value };
  } catch (error) {
    // A trap, or a C++ exception that escaped, unwinds the module with its state half changed.
    if (error instanceof WebAssembly.RuntimeError || !(error instanceof Error)) fatal ??= `WebAssembly: ${error}`;
    return { error: fatal ?? error.message, fatal: fatal !== null };
  }
}
