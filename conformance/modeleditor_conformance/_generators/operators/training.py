"""The optimiser steps of ai.onnx.preview.training."""

from __future__ import annotations

import numpy as np

from . import Draft, generator


@generator("Adagrad", "Adam", "Momentum", domain="ai.onnx.preview.training")
def optimiser_step(case: Draft) -> None:
    dtype = case.type("T3")
    shapes = [case.shape(0, 3, budget=200) for _ in range(case.between(1, 2))]
    if case.op_type == "Momentum":  # whose attributes are all required
        case.attributes = {
            "alpha": case.pick((0.9, 0.5)),
            "beta": case.pick((1.0, 0.25)),
            "mode": case.pick(("standard", "nesterov")),
            "norm_coefficient": case.pick((0.0, 0.125)),
        }
    else:
        for name in ("alpha", "beta", "epsilon", "decay_factor", "norm_coefficient", "norm_coefficient_post"):
            case.attribute(name, 0.5, 0.125)
    # The tensors and their gradients, then the velocities, then the sums of squares.
    signed = 2 + (case.op_type != "Adagrad")
    operands = [case.weights(shape, dtype) for _ in range(signed) for shape in shapes]
    if case.op_type != "Momentum":
        operands += [case.uniform(shape, 0.01, 4, dtype) for shape in shapes]
    rate, count = np.asarray(case.pick((0.1, 0.001, 2)), dtype), np.asarray(case.pick((0, 1, 2, 50)))
    case.emit(rate, count, *operands, outputs=len(operands) - len(shapes))
