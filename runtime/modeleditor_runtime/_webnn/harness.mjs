// Runs in the page: builds and dispatches WebNN graphs for context.py, which numbers everything that is held.

const BYTES = { float32: 4, float16: 2, int32: 4, uint32: 4, int64: 8, uint64: 8, int8: 1, uint8: 1 };
const held = new Map();
let lost = null;

const lengthOf = ({ dataType, shape }) => shape.reduce((length, size) => length * size, BYTES[dataType]);

// The payload's parts, one after the other.
async function receive(lengths) {
  const bytes = lengths.length ? await (await fetch("payload")).arrayBuffer() : null;
  let end = 0;
  return lengths.map((length) => new Uint8Array(bytes, (end += length) - length, length));
}

// Chromium takes a buffer only if it starts at a multiple of the element's size.
const aligned = (view) => (view.byteOffset % 8 ? view.slice() : view);

async function send(context, tensors) {
  if (!tensors.length) return;
  const buffers = await Promise.all(tensors.map((tensor) => context.readTensor(tensor)));
  await fetch("payload", { method: "POST", body: new Blob(buffers) });
}

const tensorFor = (context, descriptor) => context.createTensor({ ...descriptor, readable: true, writable: true });

// An operand is written as {operand: number of its step}.
function resolve(value, operands) {
  if (Array.isArray(value)) return value.map((item) => resolve(item, operands));
  if (typeof value !== "object") return value;
  if ("operand" in value) return operands[value.operand];
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, resolve(item, operands)]));
}

async function build(context, steps, outputs, parts) {
  const builder = new MLGraphBuilder(context);
  const operands = [];
  for (const { descriptor, input, weight, part, method, arguments: given } of steps) {
    let operand;
    if (method) operand = builder[method](...resolve(given, operands));
    else if (input !== undefined) operand = builder.input(`input${input}`, descriptor);
    else {
      const bytes = held.get(weight) ?? parts[part] ?? new Uint8Array(lengthOf(descriptor));
      operand = builder.constant(descriptor, aligned(bytes));
    }
    const [made, meant] = [operand, descriptor].map(({ dataType, shape }) => `${dataType}[${shape}]`);
    if (made !== meant) throw new Error(`${method} gives ${made}, not ${meant}`);
    operands.push(operand);
  }
  return builder.build(Object.fromEntries(outputs.map((step, at) => [`output${at}`, operands[step]])));
}

const commands = {
  async open({ id, options }) {
    if (!navigator.ml) throw new Error("navigator.ml is missing");
    const context = await navigator.ml.createContext(options);
    context.lost.then(({ message }) => held.has(id) && (lost ??= `the WebNN context was lost: ${message}`));
    held.set(id, context);
    return context.opSupportLimits();
  },

  async keep({ ids, lengths }) {
    (await receive(lengths)).forEach((bytes, at) => held.set(ids[at], ids.length > 1 ? bytes.slice() : bytes));
  },

  // Without an id, it only finds out whether the graph builds.
  async build({ id, context, steps, outputs, lengths }) {
    const graph = await build(held.get(context), steps, outputs, await receive(lengths));
    const devices = [...(graph.devices ?? [])];
    const staging = new Map();
    const destroy = () => [graph, ...staging.values()].forEach((resource) => resource.destroy());
    if (id) held.set(id, { graph, staging, destroy });
    else destroy();
    return devices;
  },

  // A port with an id is a tensor that is held, or is to be. The others travel in the payload.
  async run({ context: contextId, graph: graphId, inputs, outputs }) {
    const context = held.get(contextId);
    const { graph, staging } = held.get(graphId);
    const arriving = await receive(inputs.filter(({ id }) => !id).map(({ descriptor }) => lengthOf(descriptor)));
    if (inputs.some(({ id }) => id && !held.has(id))) throw new Error("an input has been disposed");
    const bind = async (ports, prefix) => {
      const tensors = {};
      for (const [at, { id, descriptor }] of ports.entries()) {
        const name = `${prefix}${at}`;
        const [store, key] = id ? [held, id] : [staging, name];
        if (!store.has(key)) store.set(key, await tensorFor(context, descriptor));
        tensors[name] = store.get(key);
      }
      return tensors;
    };
    const [read, written] = [await bind(inputs, "input"), await bind(outputs, "output")];
    inputs.forEach(({ id }, at) => id || context.writeTensor(read[`input${at}`], arriving.shift()));
    context.dispatch(graph, read, written);
    await send(context, Object.values(written).filter((_, at) => !outputs[at].id));
  },

  async write({ context: contextId, id, descriptor }) {
    const context = held.get(contextId);
    if (!held.has(id)) held.set(id, await tensorFor(context, descriptor));
    context.writeTensor(held.get(id), ...(await receive([lengthOf(descriptor)])));
  },

  read: ({ context, id }) => send(held.get(context), [held.get(id)]),

  // WebNN has no fence, but a context does its work in order.
  async wait({ context: id }) {
    const context = held.get(id);
    const marker = await tensorFor(context, { dataType: "float32", shape: [1] });
    await context.readTensor(marker).finally(() => marker.destroy());
  },

  async release(ids) {
    for (const id of ids) {
      const resource = held.get(id);
      held.delete(id);
      resource?.destroy?.();
    }
  },
};

export async function call(name, { request, released }) {
  let answer;
  try {
    await commands.release(released);
    answer = { value: lost ?? (await commands[name](request)) };
  } catch (error) {
    // A pending call is rejected a moment before the context says that it is lost.
    await new Promise((wake) => setTimeout(wake, error.name === "InvalidStateError" ? 100 : 0));
    answer = { error: `${error.name}: ${error.message}`, fatal: false };
  }
  return lost ? { error: lost, fatal: true } : answer;
}
