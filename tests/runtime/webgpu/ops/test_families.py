"""The reduce, scan, sort, loop and Fourier families, at the lengths where they split their work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_operator import open_operator, run_operator

import modeleditor_runtime as rt

LONG = 70_001
"""More than the 65,535 trips after which Mesa 22 stops a loop, and more than two levels of scan blocks."""


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_agrees_with_cpu(op_type, *inputs, tolerance=0.0, **options):
    results = (run_operator(op_type, *inputs, provider=provider, **options) for provider in ("webgpu", "cpu"))
    for actual, expected in zip(*(r if isinstance(r, list) else [r] for r in results), strict=True):
        if tolerance:
            assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("op_type", "x", "expected"),
    [
        ("ReduceMean", [3e38, 3e38, 3e38], 3e38),
        ("ReduceL2", [3e30, -4e30], 5e30),
        ("ReduceL2", [3e-30, 0, 4e-30], 5e-30),
        ("ReduceProd", [1e30, 1e30, -1e-30, 1e-30], -1),
        ("ReduceLogSum", [3e38, 3e38], np.log(6e38)),
        ("ReduceLogSumExp", [1000, -np.inf, 1000], 1000 + np.log(2)),
        ("ReduceLogSumExp", [-np.inf, -np.inf], -np.inf),
        ("ReduceMax", [1, np.nan, 2], np.nan),
    ],
)
def test_reductions_do_not_overflow_on_the_way(op_type, x, expected):
    assert_allclose(run_operator(op_type, np.float32(x), keepdims=0), expected, 1e-6)


def test_the_mean_of_int64_is_exact_when_the_sum_is_not_an_int64():
    x = np.int64([[2**63 - 1, 2**63 - 2, 2**63 - 6], [-(2**63), -(2**63), 0]])
    assert run_operator("ReduceMean", x, [1], keepdims=0).tolist() == [2**63 - 3, -(2**64 // 3)]


def test_l1_normalisation_takes_magnitudes():
    x = np.float32([[1, -1, 2], [0, 0, 0], [2e38, -2e38, 0]])
    assert run_operator("LpNormalization", x, p=1).tolist() == [[0.25, -0.25, 0.5], [0, 0, 0], [0.5, -0.5, 0]]


@pytest.mark.parametrize("last", [0, 1])
def test_argmax_breaks_ties_across_pieces(last):
    x = np.zeros(LONG, np.int64)
    x[[5, 40_000, LONG - 2]] = 2**40
    assert run_operator("ArgMax", x, keepdims=0, select_last_index=last) == (LONG - 2 if last else 5)


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1)])
def test_long_cumulative_sums(random, exclusive, reverse):
    x = random.integers(-(2**45), 2**45, (2, LONG, 2))
    assert_agrees_with_cpu("CumSum", x, np.int64(1), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(("k", "largest"), [(3, 1), (1000, 0), (LONG, 1)])
def test_top_k_is_stable(random, k, largest):
    x = random.integers(-50, 50, LONG).astype(np.float32)
    x[::9000] = np.nan
    assert_agrees_with_cpu("TopK", x, [k], largest=largest, outputs=2)


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
def test_scatter_with_every_update_on_a_few_rows(random, reduction):
    x, updates = random.integers(2**40, size=(5, 2)), random.integers(2**40, size=(LONG, 2)) | 1
    indices = random.choice([0, 1, -1], (LONG, 1), p=[0.97, 0.001, 0.029])
    assert_agrees_with_cpu("ScatterND", x, indices, updates, reduction=reduction)


def test_non_zero_follows_its_input_from_run_to_run(random):
    session, _ = open_operator("NonZero", np.zeros((3, LONG), bool))
    with session:
        for share in (0.5, 0, 1):
            x = random.random((3, LONG)) < share
            assert_array_equal(session.run(None, {"x0": x})[0], x.nonzero())


@pytest.mark.parametrize("attributes", [{}, {"axis": 0, "sorted": 0}])
def test_unique(random, attributes):
    assert_agrees_with_cpu("Unique", random.integers(-1, 2, (600, 5)) << 35, outputs=4, **attributes)


def test_windows_longer_than_a_loop_may_be(random):
    x = random.normal(size=(1, 1, LONG + 2)).astype(np.float32)
    assert_agrees_with_cpu("MaxPool", x, kernel_shape=[LONG], pads=[1, 0], outputs=2)
    assert_agrees_with_cpu("AveragePool", x + 1, kernel_shape=[LONG], tolerance=1e-5)
    assert_agrees_with_cpu(
        "Resize", x[0, 0, :3000] + 1, None, None, [2], mode="linear", antialias=1, tolerance=1e-5
    )


def test_regions_with_many_samples_in_a_bin(random):
    x = random.normal(size=(1, 2, 280, 280)).astype(np.float32)
    boxes = np.float32([[0, 0, 279, 279], [3, 4, 9, 7]])
    assert_agrees_with_cpu("RoiAlign", x + 1, boxes, [0, 0], tolerance=1e-4)
    assert_agrees_with_cpu("MaxRoiPool", x, np.pad(boxes, ((0, 0), (1, 0))), pooled_shape=[1, 1])


@pytest.mark.parametrize("length", [1, 127, 2 * 131, 4 * 3 * 5 * 7, LONG])
def test_fourier_transforms_of_any_length(random, length):
    x = random.normal(size=(1, length, 2)).astype(np.float32)
    expected = np.fft.fft(x.astype(np.float64).view(np.complex128), axis=1).view(np.float64)
    assert_allclose(run_operator("DFT", x), expected, atol=1e-5 * length**0.5)
    assert_allclose(run_operator("DFT", expected.astype(np.float32), inverse=1), x, atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("Gather", [np.float32([1, 2]), [2**32]]),
        ("GatherElements", [np.float32([1, 2]), [-3]]),
        ("GatherND", [np.eye(2, dtype=np.float32), [[0, 2]]]),
        ("ScatterElements", [np.float32([1, 2]), [2], np.float32([0])]),
    ],
)
def test_an_index_out_of_range_is_an_error(op_type, inputs):
    with pytest.raises(rt.InvalidArgument, match=f"{op_type}.*out of range"):
        run_operator(op_type, *inputs)


def draws(op_type, x, **attributes):
    session, feeds = open_operator(op_type, x, **attributes)
    with session:
        return np.array([session.run(None, feeds)[0] for _ in range(2)])


def test_a_seed_fixes_a_stream_that_goes_on_from_run_to_run():
    x = np.zeros(100, np.float32)
    first, again, other = (draws("RandomUniformLike", x, seed=seed) for seed in (1.0, 1.0, 2.0))
    assert_array_equal(first, again)
    assert not np.isin(first[0], [first[1], *other]).any()
    assert not np.array_equal(draws("RandomUniformLike", x), draws("RandomUniformLike", x))


def test_draws_follow_their_distributions():
    from scipy import stats

    x = np.full(20_000, 0.3, np.float32)
    normal = draws("RandomNormalLike", x, mean=1.0, scale=2.0, seed=0.0)
    assert stats.kstest(normal.ravel(), stats.norm(1, 2).cdf).statistic < 0.01
    assert abs(np.corrcoef(normal)[0, 1]) < 0.03
    uniform = draws("RandomUniformLike", x, low=-1.0, high=3.0, seed=0.0)
    assert stats.kstest(uniform.ravel(), stats.uniform(-1, 4).cdf).statistic < 0.01
    assert draws("Bernoulli", x, seed=0.0).mean() == pytest.approx(0.3, abs=0.01)
    classes = draws("Multinomial", np.float32([[0, -np.inf, np.log(3)]]), sample_size=20_000, seed=0.0)
    assert np.bincount(classes.ravel()) / classes.size == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_training_dropout_scales_what_it_keeps():
    y, mask = run_operator("Dropout", np.ones(20_000, np.float32), np.float32(0.75), True, outputs=2)
    assert_array_equal(y, 4 * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.03)


def test_short_frames_resolve_bins_far_below_the_largest():
    x = np.float32(np.sin(np.arange(400) / 300) - 0.1)
    window = np.float32(np.hanning(21)[:20])
    frames = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), 20)[::5]
    expected = np.fft.rfft(frames * window)[None, ..., None].view(np.float64)
    assert np.abs(expected).max(-1).min() < 1e-7
    assert_allclose(run_operator("STFT", x[None, :, None], np.int64(5), window), expected, 1e-7, 1e-14)


@pytest.mark.parametrize("length", [3, LONG])
def test_log_softmax_keeps_a_tiny_loss(length):
    x = np.float32([0, *[-40] * (length - 1)])
    assert_allclose(run_operator("LogSoftmax", x)[0], -(length - 1) * np.exp(-40), 1e-4)
