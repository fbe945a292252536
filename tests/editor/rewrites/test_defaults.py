import numpy as np

import modeleditor as me
from modeleditor_runtime.internal import simplified


def test_a_folded_batch_norm_takes_its_default_epsilon_as_a_float32():
    model, one, zero = me.Model(opset=17), np.ones(1), np.zeros(1)
    y = model.op.Conv(model.input("x", np.float64, [1, 1, 1]), np.ones((1, 1, 1)))
    model.output(model.op.BatchNormalization(y, one, zero, zero, zero))
    (conv,) = simplified(model)[0].nodes
    assert conv.inputs[1].numpy().item() == 1 / np.sqrt(float(np.float32(1e-5)))
