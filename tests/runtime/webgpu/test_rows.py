import numpy as np
import pytest

LENGTHS = pytest.mark.parametrize("length", [333, 70_001], ids=["one dispatch", "reduction tree"])


@LENGTHS
def test_softmax_of_large_and_masked_values(run_graph, family, normal, length):
    x = normal(2, length) + np.float32([[1000], [-1000]])
    x[:, ::7] = -np.inf
    exponentials = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    got = run_graph(lambda m, x: m.op.Softmax(x), x, kernel_family=family)
    np.testing.assert_allclose(got, exponentials / exponentials.sum(1, keepdims=True), rtol=1e-5)


@LENGTHS
def test_layer_norm_neither_overflows_nor_cancels(run_graph, family, normal, length):
    noise = normal(length)
    x = np.stack([noise, noise * np.float32(1e37), noise + np.float32(1e6), np.full_like(noise, 3e33)])
    exact = x.astype(np.float64)
    mean = exact[:, :1] + (exact - exact[:, :1]).mean(1, keepdims=True)
    inverse = (((exact - mean) ** 2).mean(1, keepdims=True) + 1e-5) ** -0.5

    def graph(model, x, scale):
        return model.op.LayerNormalization(x, scale, outputs=3)

    y, got_mean, got_inverse = run_graph(graph, x, np.ones_like(noise), kernel_family=family)
    np.testing.assert_allclose(y, (exact - mean) * inverse, atol=2e-5)
    assert (np.abs(got_mean - mean) <= 1e-6 * np.abs(exact).max(1, keepdims=True)).all()
    np.testing.assert_allclose(got_inverse, inverse, rtol=1e-5)


def test_a_team_without_subgroups(agrees_with_cpu, normal):
    def graph(model, x, scale):
        return model.op.RMSNormalization(x, scale), model.op.LogSoftmax(x)

    agrees_with_cpu(graph, normal(3, 200), normal(200), kernel_family="hardware", core_only=True)
