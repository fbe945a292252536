"""Runs one operator, with every input fed and fallback disabled."""

import numpy as np

import modeleditor as me
import modeleditor_runtime as rt


def open_operator(op_type, *inputs, provider="webgpu", opset=25, outputs=1, **attributes):
    """The session, and its feeds."""
    model = me.Model(opset=opset)
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    values = {name: model.input(name, x.dtype, x.shape) for name, x in feeds.items()}
    operands = [values.get(f"x{index}") for index in range(len(inputs))]
    results = getattr(model.op, op_type)(
        *operands, **attributes, **({"outputs": outputs} if outputs > 1 else {})
    )
    for result in results[:outputs] if isinstance(results, tuple | list) else [results]:
        model.output(result)
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(provider != "cpu")))
    return rt.InferenceSession(model, options, providers=[provider]), feeds


def run_operator(op_type, *inputs, **options):
    session, feeds = open_operator(op_type, *inputs, **options)
    with session:
        results = session.run(None, feeds)
    return results if len(results) > 1 else results[0]
