"""Operators whose meaning only onnxruntime's behaviour settles."""

import numpy as np
import pytest
from onnx import helper

ort = pytest.importorskip("onnxruntime")


@pytest.fixture
def agree(compute):
    def agree(op, *inputs, outputs=1, version=21, **attributes):
        domain, _, op_type = op.rpartition(".")
        names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
        feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        results = [f"y{position}" for position in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op_type, names, results, domain=domain, **attributes)],
            "graph",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
        )
        opsets = [
            helper.make_opsetid(*pair) for pair in (("", version), ("com.microsoft", 1), ("ai.onnx.ml", 3))
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        expected = ort.InferenceSession(model.SerializeToString()).run(None, feeds)
        actual = compute(op, *inputs, outputs=outputs, version=version, **attributes)
        for ours, theirs in zip(actual if outputs > 1 else [actual], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)

    return agree


@pytest.fixture
def group_query(agree, normal):
    def group_query(fresh, past, totals, *extra, **attributes):
        batch = len(totals)
        projections = [normal(batch, fresh, heads * 16) for heads in (4, 2, 2)]
        caches = [normal(batch, 2, past, 16) for _ in range(2)]
        lengths = np.int32(totals) - 1, np.int32(max(totals))
        tables = normal(32, 8), normal(32, 8)
        attributes = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **attributes}
        agree(
            "com.microsoft.GroupQueryAttention",
            *projections,
            *caches,
            *lengths,
            *tables,
            *extra,
            **attributes,
        )

    return group_query


@pytest.mark.parametrize(
    ("fresh", "past", "totals"), [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7]), (1, 12, [5])]
)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"rotary_interleaved": 1},
        {"local_window_size": 2},
        {"softcap": 1.5, "scale": 0.7},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
)
def test_group_query_attention(group_query, fresh, past, totals, attributes):
    group_query(fresh, past, totals, **attributes)


def test_group_query_attention_with_its_rarer_inputs(group_query, normal):
    group_query(3, 4, [7], np.int64([[9, 2, 5]]), normal(1, 1, 3, 7), normal(4))
    group_query(3, 0, [3], np.int64([[4, 5, 6]]))
    group_query(3, 4, [7], outputs=4, qk_output=2)
    group_query(1, 4, [5], outputs=4, qk_output=1)


@pytest.mark.parametrize("mask", [None, np.int32([2, 7]), np.int32([[1, 0] * 3 + [1], [0] * 6 + [1]])])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(agree, normal, mask, unidirectional):
    if unidirectional and mask is not None:
        mask = np.int32([6, 7])
    projections = normal(2, 3, 8), normal(2, 3, 8), normal(2, 3, 8), normal(24)
    rest = mask, normal(1, 2, 3, 7), normal(2, 2, 4, 4), normal(2, 2, 4, 4)
    agree(
        "com.microsoft.MultiHeadAttention",
        *projections,
        *rest,
        outputs=3,
        num_heads=2,
        unidirectional=unidirectional,
    )


def test_multi_head_attention_over_cached_keys(agree, normal):
    agree(
        "com.microsoft.MultiHeadAttention",
        normal(2, 3, 8),
        normal(2, 2, 5, 4),
        normal(2, 2, 5, 4),
        normal(24),
        num_heads=2,
    )


@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[4, 0, 1], [2, 2, 3]])])
def test_rotary_embedding(agree, normal, positions):
    op = "com.microsoft.RotaryEmbedding"
    agree(op, normal(2, 3, 16), positions, normal(9, 4), normal(9, 4), interleaved=1)
    agree(op, normal(2, 2, 3, 8), positions, normal(9, 2), normal(9, 2), num_heads=2, rotary_embedding_dim=4)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_block_quantised_weights(agree, normal, bits):
    generator = np.random.default_rng(0)
    codes = generator.integers(256, size=(5, 3, 2 * bits), dtype=np.uint8)
    zero_points = generator.integers(256, size=(5, -(-3 * bits // 8)), dtype=np.uint8)
    for extra in ([], [zero_points]):
        agree(
            "com.microsoft.MatMulNBits",
            normal(2, 40),
            codes,
            normal(5, 3) / 2**bits,
            *extra,
            K=40,
            N=5,
            bits=bits,
            block_size=16,
        )
        rows = np.int64([[4, -2], [0, 4]])
        agree(
            "com.microsoft.GatherBlockQuantized",
            codes.reshape(5, -1),
            rows,
            normal(5, 3),
            *extra,
            bits=bits,
            block_size=16,
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_opset_10(agree, normal, mode):
    agree("Resize", normal(1, 1, 10, 7), np.float32([1, 1, 0.7, 2.5]), version=10, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(agree, normal, mode, padding):
    agree("GridSample", normal(1, 2, 4, 5), 2 * normal(1, 6, 6, 2), mode=mode, padding_mode=padding)


def test_lstm_with_every_option(agree, normal):
    weights = normal(2, 12, 4), normal(2, 12, 3), normal(2, 24)
    state = np.int32([5, 0, 2]), normal(2, 3, 3), normal(2, 3, 3), normal(2, 9)
    agree(
        "LSTM",
        normal(5, 3, 4),
        *weights,
        *state,
        outputs=3,
        direction="bidirectional",
        hidden_size=3,
        clip=0.8,
        input_forget=1,
    )


@pytest.mark.parametrize(("weights", "transform"), [((0.2, 0.9), "NONE"), ((-1.0, 0.3), "LOGISTIC")])
def test_binary_tree_classifier(agree, normal, weights, transform):
    agree(
        "ai.onnx.ml.TreeEnsembleClassifier", normal(9, 1), outputs=2, classlabels_int64s=(0, 1),
        nodes_treeids=(0, 0, 0), nodes_nodeids=(0, 1, 2), nodes_featureids=(0, 0, 0), nodes_values=(0.0,) * 3,
        nodes_modes=("BRANCH_LEQ", "LEAF", "LEAF"), nodes_truenodeids=(1, 0, 0), nodes_falsenodeids=(2, 0, 0),
        class_treeids=(0, 0), class_nodeids=(1, 2), class_ids=(0, 0), class_weights=weights,
        post_transform=transform,
    )  # fmt: skip


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_support_vector_classifier(agree, normal, classes, has_probabilities):
    def floats(count):
        return tuple(normal(count).tolist())

    pairs = classes * (classes - 1) // 2
    agree(
        "ai.onnx.ml.SVMClassifier", normal(20, 2), outputs=2, classlabels_ints=tuple(range(classes)),
        vectors_per_class=(2,) * classes, support_vectors=floats(4 * classes), rho=floats(pairs),
        coefficients=floats(2 * classes * (classes - 1)), kernel_type="RBF", kernel_params=(0.5, 0.0, 0.0),
        **({"prob_a": floats(pairs), "prob_b": floats(pairs)} if has_probabilities else {}),
    )  # fmt: skip
