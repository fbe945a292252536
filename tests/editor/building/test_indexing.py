import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

import modeleditor as me

DATA = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def agrees_with_numpy(run, key, shape, opset=21):
    model = me.Model(opset)
    result = model.output(model.input("x", np.float32, shape)[key], "y")
    assert_array_equal(run(model, x=DATA)[0], DATA[key], strict=True)
    assert all(not isinstance(a, int) or a == b for a, b in zip(result.shape, DATA[key].shape, strict=True))


@settings(max_examples=60)
@given(
    basic_indices(DATA.shape, allow_newaxis=True),
    st.sampled_from([DATA.shape, "abcd"]),
    st.sampled_from([11, 21]),
)
def test_basic_indexing(run, key, shape, opset):
    agrees_with_numpy(run, key, list(shape), opset)


@pytest.mark.parametrize("shape", [DATA.shape, "abcd"])
@pytest.mark.parametrize(
    "key",
    [
        np.s_[:, -9::-1],
        np.s_[..., 9:-9:-2],
        np.s_[[1, 0, -1]],
        np.s_[:, [[0], [2]], 1:],
        np.s_[:, [0, 2], [1, -1]],
        np.s_[[[0], [1]], :, [1, 2, 3]],
        np.s_[1, :, [1, 2]],
        np.s_[:, 1, [1, 2]],
        np.s_[:, [0], ..., [1], 0],
        np.s_[:, [0, 1], None, [1, 2]],
        np.s_[:, [True, False, True]],
        np.s_[:, DATA[0, :, :, 0] % 10 == 0],
        np.s_[:, []],
    ],
    ids=str,
)
def test_arrays_and_masks(run, key, shape):
    agrees_with_numpy(run, key, list(shape))


def test_values_as_indices(run):
    model = me.Model()
    x, i = model.input("x", np.float32, DATA.shape), model.input("i", np.int32, [])
    for result in (x[:, i], x[:, i:, : i + 1], x[x > 100], x[:, i::-1]):
        model.output(result)
    expected = (DATA[:, -2], DATA[:, -2:, :-1], DATA[DATA > 100], DATA[:, -2::-1])
    for found, wanted in zip(run(model, x=DATA, i=np.array(-2, np.int32)), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    ("message", "key"),
    [
        ("out of range", np.s_[:1, 3]),
        ("too many", np.s_[0, 0, 0]),
        ("one ellipsis", np.s_[..., 0, ...]),
        ("zero", np.s_[::0]),
        ("An index is", 1.5),
        ("must be an integer", np.s_[:1.5]),
        ("does not match", [True, False, True]),
    ],
)
def test_bad_indices(refuses, message, key):
    model = me.Model()
    x = model.input("x", np.float32, [2, 3])
    refuses(model, message, lambda: x[key])
