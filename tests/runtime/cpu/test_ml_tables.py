"""The tables of classical models grow no faster than their files."""

import tracemalloc

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt


def test_a_support_vector_machine_of_many_classes():
    classes, each, model = 150, 10, me.Model(opset=21)
    coefficients = [1.0] * (classes - 1) * classes * each
    labels, _ = model.domain("ai.onnx.ml").SVMClassifier(
        model.input("x", np.float32, [1, 1]), classlabels_ints=range(classes), coefficients=coefficients,
        rho=[0.0] * (classes * (classes - 1) // 2), support_vectors=[1.0] * classes * each,
        vectors_per_class=[each] * classes, kernel_params=[0, 0, 0],
    )  # fmt: skip
    model.output(labels, "label")
    tracemalloc.start()
    results = rt.InferenceSession(model).run(None, {"x": [[-1]]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results[0].tolist() == [classes - 1] and peak < 200 * len(coefficients)


def test_a_forest_with_one_huge_leaf_is_refused():
    count, model = 5000, me.Model(opset=21)
    zeros = [0] * count
    y = model.domain("ai.onnx.ml", 3).TreeEnsembleRegressor(
        model.input("x", np.float32, [1, 1]), n_targets=1, nodes_treeids=range(count), nodes_nodeids=zeros,
        nodes_featureids=zeros, nodes_modes=["LEAF"] * count, nodes_truenodeids=zeros, nodes_values=zeros,
        nodes_falsenodeids=zeros, target_treeids=zeros, target_nodeids=zeros, target_ids=zeros,
        target_weights=zeros,
    )  # fmt: skip
    model.output(y, "y")
    with pytest.raises(rt.InvalidGraph, match="one leaf has 5,000 votes"):
        rt.InferenceSession(model)
