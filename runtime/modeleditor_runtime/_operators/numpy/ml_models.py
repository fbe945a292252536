"""The linear models and support vector machines of ai.onnx.ml, computed in float64."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from ..kernels import ML, narrow, operator
from ..operands import Array, Ints, choose, require_one_of, require_rank
from .activation import sigmoid
from .matmul import matmul
from .ml_features import FLOAT32, Floats, Strings
from .normalization import softmax

Classifier = Callable[[Array], tuple[Array, Array]]


def samples(x: Array) -> Array:
    require_rank(x, "X", 1, 2)
    return np.atleast_2d(x).astype(np.float64)


def class_labels(numbers: Ints, strings: Strings) -> Array:
    if bool(numbers) == bool(strings):
        raise ValueError("exactly one of the classlabels attributes must be set")
    return np.array(strings, object) if strings else np.array(numbers, np.int64)


def _softmax_of_nonzero(scores: Array) -> Array:
    return np.where(scores == 0, 0, softmax(np.where(scores == 0, -np.inf, scores)))


def _probit(scores: Array) -> Array:
    from scipy import special

    return special.ndtri(scores)


# In the order of TreeEnsemble's numbers for them.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": np.asarray,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Array, post_transform: str) -> Array:
    return narrow(choose("post_transform", post_transform, TRANSFORMS)(scores), FLOAT32)


def _rows(name: str, values: Floats, count: int) -> Array:
    if count < 1 or len(values) % count:
        raise ValueError(f"the {len(values)} numbers of {name} do not divide into {count} rows")
    return np.array(values, np.float64).reshape(count, -1)


def _linear(x: Array, weights: Array, offsets: Floats) -> Array:
    return matmul(samples(x), weights.T) + np.array(offsets or [0.0])


@operator("LinearRegressor", domain=ML, prepared=True)
def linear_regressor(
    *, coefficients: Floats = (), intercepts: Floats = (), post_transform: str = "NONE", targets: int = 1
) -> Callable[[Array], Array]:
    weights = _rows("coefficients", coefficients, targets)
    return lambda x: transformed(_linear(x, weights, intercepts), post_transform)


@operator("LinearClassifier", domain=ML, prepared=True)
def linear_classifier(
    *, coefficients: Floats, classlabels_ints: Ints = (), classlabels_strings: Strings = (),
    intercepts: Floats = (), multi_class: int = 0, post_transform: str = "NONE",
) -> Classifier:  # fmt: skip
    labels = class_labels(classlabels_ints, classlabels_strings)
    weights = _rows("coefficients", coefficients, len(intercepts) or len(labels))

    def classify(x: Array) -> tuple[Array, Array]:
        scores = _linear(x, weights, intercepts)
        if len(weights) == 1 and len(labels) == 2:
            scores = np.hstack([-scores, scores])
        return labels[scores.argmax(1)], transformed(scores, post_transform)

    return classify


def _similarities(x: Array, vectors: Array, kind: str, parameters: Floats) -> Array:
    require_one_of("kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = parameters or (0, 0, 0)
    products = matmul(x, vectors.T)
    if kind == "RBF":
        return np.exp(-gamma * (np.square(x).sum(1)[:, None] - 2 * products + np.square(vectors).sum(1)))
    if kind == "POLY":
        return (gamma * products + offset) ** degree
    return np.tanh(gamma * products + offset) if kind == "SIGMOID" else products


@operator("SVMRegressor", domain=ML, prepared=True)
def svm_regressor(
    *, coefficients: Floats = (), kernel_params: Floats = (), kernel_type: str = "LINEAR",
    n_supports: int = 0, one_class: int = 0, post_transform: str = "NONE", rho: Floats = (),
    support_vectors: Floats = (),
) -> Callable[[Array], Array]:  # fmt: skip
    weights = _rows("coefficients", coefficients, 1)
    vectors = _rows("support_vectors", support_vectors, n_supports) if n_supports else None

    def regress(x: Array) -> Array:
        features = x if vectors is None else _similarities(samples(x), vectors, kernel_type, kernel_params)
        scores = _linear(features, weights, rho[:1])
        return transformed(np.where(scores > 0, 1.0, -1.0) if one_class else scores, post_transform)

    return regress


def _couple(wins: Array) -> Array:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004)."""
    count = wins.shape[1]
    q = -wins * wins.mT + np.square(wins).sum(1)[:, None] * np.eye(count)
    p = np.full(wins.shape[:2], 1 / count)
    for _ in range(max(100, count)):
        gradient = np.einsum("nij,nj->ni", q, p)
        # LIBSVM's stopping rule, so that the result is what the model's trainer predicts.
        rows = np.flatnonzero(np.abs(gradient - (p * gradient).sum(1, keepdims=True)).max(1) >= 0.005 / count)
        if not rows.size:
            break
        for index in range(count):
            gradient = np.einsum("nij,nj->ni", q[rows], p[rows])
            p[rows, index] += ((p[rows] * gradient).sum(1) - gradient[:, index]) / q[rows, index, index]
            p[rows] /= p[rows].sum(1, keepdims=True)
    return p


@operator("SVMClassifier", domain=ML, prepared=True)
def svm_classifier(
    *, classlabels_ints: Ints = (), classlabels_strings: Strings = (), coefficients: Floats = (),
    kernel_params: Floats = (), kernel_type: str = "LINEAR", post_transform: str = "NONE",
    prob_a: Floats = (), prob_b: Floats = (), rho: Floats = (), support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> Classifier:  # fmt: skip
    labels = class_labels(classlabels_ints, classlabels_strings)
    if not sum(vectors_per_class):
        return linear_classifier(
            coefficients=coefficients, classlabels_ints=classlabels_ints,
            classlabels_strings=classlabels_strings, intercepts=list(rho[:1]) * len(labels),
            post_transform=post_transform,
        )  # fmt: skip
    vectors = _rows("support_vectors", support_vectors, sum(vectors_per_class))
    duals = _rows("coefficients", coefficients, len(labels) - 1)
    members = [
        slice(*ends) for ends in itertools.pairwise(itertools.accumulate(vectors_per_class, initial=0))
    ]
    pairs = len(labels) * (len(labels) - 1) // 2
    if len(rho) != pairs or len(members) != len(labels):
        raise ValueError(f"{len(labels)} classes need as many vectors_per_class, and {pairs} numbers in rho")
    firsts, seconds = np.triu_indices(len(labels), 1)

    def classify(x: Array) -> tuple[Array, Array]:
        similarities = _similarities(samples(x), vectors, kernel_type, kernel_params)
        # One classifier for each pair of classes, which adds the shares of their support vectors.
        shares = np.stack([matmul(similarities[:, own], duals[:, own].T) for own in members], 1)
        scores = shares[:, firsts, seconds - 1] + shares[:, seconds, firsts] + np.array(rho)
        votes = np.zeros((len(scores), len(labels)), np.int64)
        np.add.at(votes, (np.arange(len(scores))[:, None], np.where(scores > 0, firsts, seconds)), 1)
        if prob_a:
            chances = np.clip(sigmoid(-(scores * prob_a + prob_b)), 1e-7, 1 - 1e-7)
            wins = np.zeros((len(scores), len(labels), len(labels)))
            wins[:, firsts, seconds], wins[:, seconds, firsts] = chances, 1 - chances
            scores = _couple(wins)
        elif len(labels) == 2:
            scores = np.hstack([-scores, scores])
        return labels[votes.argmax(1)], transformed(scores, post_transform)

    return classify
