"""Random graphs for one sample are made right for a batch, or refused. They are never wrong.

MODELEDITOR_TEST_CASES sets the number of graphs, and MODELEDITOR_TEST_SEED chooses others.
"""

import contextlib
import math
import os
import random

import numpy as np
import onnx
from numpy.testing import assert_allclose

import modeleditor as me

CASES = int(os.environ.get("MODELEDITOR_TEST_CASES", 200))
SEED = int(os.environ.get("MODELEDITOR_TEST_SEED", 0))
BATCH = 5


class Steps:
    """Each public method makes a value from another, with no regard for where the batch is."""

    def __init__(self, model, numbers):
        self.model, self.op, self.numbers, self.earlier = model, model.op, numbers, []

    def _array(self, *shape):
        return np.random.default_rng(self.numbers.getrandbits(32)).standard_normal(shape).astype(np.float32)

    def _axis(self, x):
        return self.numbers.randrange(-len(x.shape), len(x.shape))

    def _with(self, x, axis, size):
        return [size if at == axis % len(x.shape) else own for at, own in enumerate(x.shape)]

    def _flag(self):
        return self.numbers.randrange(2)

    def reshape(self, x):
        rest, target = math.prod(x.shape), []
        for _ in range(self.numbers.randrange(4)):
            target.append(self.numbers.choice([1, *(d for d in range(1, rest + 1) if rest % d == 0)]))
            rest //= target[-1]
        target.insert(self.numbers.randint(0, len(target)), rest)
        target = [0 if (n,) == x.shape[at : at + 1] and self._flag() else n for at, n in enumerate(target)]
        if self._flag():
            target[self.numbers.randrange(len(target))] = -1
        return self.op.Reshape(x, target)

    def reshape_like(self, x):
        alike = [other for other in self.earlier if math.prod(other.shape) == math.prod(x.shape)]
        other = self.numbers.choice([x, *alike])
        return self.op.Reshape(x, self.op.Shape(other) if self._flag() else list(other.shape)) + other

    def transpose(self, x):
        return self.op.Transpose(x, perm=self.numbers.sample(range(len(x.shape)), len(x.shape)))

    def squeeze(self, x):
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        return self.op.Squeeze(x, axes=[self.numbers.choice(ones)] if ones and self._flag() else None)

    def unsqueeze(self, x):
        return self.op.Unsqueeze(x, axes=[self.numbers.randint(0, len(x.shape))])

    def flatten(self, x):
        return self.op.Flatten(x, axis=self.numbers.randint(0, len(x.shape)))

    def bias(self, x):
        shape = [self.numbers.choice((1, size, size if size > 1 else 2)) for size in x.shape]
        return x * self._array(*shape[self._flag() :])

    def add(self, x):
        return x + self.op.Tanh(self.numbers.choice(self.earlier))

    def token(self, x):
        axis = self._axis(x)
        return self.op.Concat(self._array(*self._with(x, axis, 1)), x, axis=axis)

    def filled(self, x):
        fill = self.op.Expand(self._array(*x.shape[1:]), self.op.Shape(x))
        return self.op.Concat(x, fill, axis=self._axis(x))

    def join(self, x):
        other = self.numbers.choice([x, *(other for other in self.earlier if other.shape == x.shape)])
        return self.op.Concat(x, -other, axis=self._axis(x))

    def split(self, x):
        axis = self._axis(x)
        return self.op.Sub(*self.op.Split(x, split=[x.shape[axis] // 2] * 2, axis=axis))

    def product(self, x):
        if self._flag():
            return x @ self._array(x.shape[-1], 2)
        return self._array(*x.shape[:-2], 3, x.shape[-2:][0]) @ x

    def attend(self, x):
        keys = self.op.Transpose(x, perm=[*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2])
        return self.op.Softmax(x @ keys, axis=-1) @ x

    def einsum(self, x):
        letters, axis = "abcdefgh"[: len(x.shape)], self._axis(x)
        equation = f"{letters},{letters[axis]}z->{letters.replace(letters[axis], 'z')}"
        return self.op.Einsum(x, self._array(x.shape[axis], 2), equation=equation)

    def along(self, x):
        axis, name = self._axis(x), self.numbers.choice(["Softmax", "LogSoftmax", "CumSum", "TopK"])
        if name == "TopK":
            return self.op.TopK(x, [x.shape[axis]], axis=axis)[0]
        return self.op.CumSum(x, axis) if name == "CumSum" else getattr(self.op, name)(x, axis=axis)

    def reduce(self, x):
        axes = self.numbers.sample(range(len(x.shape)), self.numbers.randint(0, min(2, len(x.shape))))
        total = self.op.ReduceMean(x, axes=axes or None, keepdims=self._flag())
        return x - total if self._flag() or not total.shape else total

    def slice(self, x):
        axis = self._axis(x)
        size = x.shape[axis]
        start, end = self.numbers.choice([(0, size), (0, 1), (-1, 99), (size // 2, size), (0, 99)])
        return self.op.Slice(x, [start], [end], [axis])

    def gather(self, x):
        axis = self._axis(x)
        indices = [self.numbers.randrange(-x.shape[axis], x.shape[axis]) for _ in range(2)]
        return self.op.Gather(x, self.numbers.choice([indices[0], indices[:1], indices]), axis=axis)

    def coordinates(self, x):
        depth = self.numbers.randint(1, len(x.shape))
        indices = np.int64([[self.numbers.randrange(size) for size in x.shape[:depth]]])
        picked = self.op.GatherND(x, indices)
        return picked if self._flag() else self.op.ScatterND(x, indices, -picked)

    def select(self, x):
        axis = self._axis(x)
        best = self.op.ArgMax(x, axis=axis)
        if self._flag():
            return self.op.GatherElements(x, best, axis=axis)
        return self.op.Gather(x, self.op.Reshape(best, [-1])[:1], axis=axis)

    def repeat(self, x):
        counts = [self.numbers.choice((1, 1, 2)) for _ in x.shape]
        if self._flag():
            return self.op.Tile(x, counts)
        return self.op.Expand(x, [n if size == 1 else size for n, size in zip(counts, x.shape, strict=True)])

    def resize(self, x):
        axis = self._axis(x)
        if self._flag():
            return self.op.Resize(x, sizes=self._with(x, axis, 2 * x.shape[axis]))
        return self.op.Pad(x, [int(at == axis) for at in range(2 * len(x.shape))])

    def count(self, x):
        size = self.op.Shape(x)[self._axis(x)]
        if self._flag():
            return x / size.astype(np.float32)
        return x + self.op.ReduceSum(self.op.Range(0, size, 1).astype(np.float32), keepdims=0)

    def branch(self, x):
        condition = self.op.RandomUniform(shape=[1]) > self.numbers.choice((-1, 2))
        return self.op.If(
            condition, then_branch=lambda: self._kept(x), else_branch=lambda: self._array(*x.shape)
        )

    def loop(self, x):
        start = x if self._flag() else self._array(*x.shape)
        return self.op.Loop(2, True, start, body=lambda _, going, state: (going, self._kept(state) + x))

    def function(self, x):
        return self.model.function(self._kept, name=f"F{self.numbers.getrandbits(32)}")(x)

    def _kept(self, x):
        return self.op.Reshape(self.along(self.reshape(x)), list(x.shape))


NAMES = [name for name in vars(Steps) if not name.startswith("_")] + [
    "reshape",
    "reshape_like",
    "transpose",
] * 2


def generate(numbers):
    model = me.Model(opset=numbers.choice((13, 17, 20)))
    steps, axis = Steps(model, numbers), numbers.choice((0, 0, 1))
    shape = [numbers.choice((1, 2, 3, 4, 6)) for _ in range(numbers.randint(1, 3))]
    shape.insert(axis, 1)
    steps.earlier = [model.input(name, np.float32, shape) for name in "xz"[: numbers.randint(1, 2)]]
    for _ in range(numbers.randint(1, 7)):
        # A step that does not suit the shape is left out.
        with contextlib.suppress(me.ModelError), model.transaction():
            value = getattr(steps, numbers.choice(NAMES))(steps.earlier[-1])
            sizes = value.shape or [None]
            if (
                all(isinstance(size, int) for size in sizes)
                and 0 < math.prod(sizes) < 2000
                and len(sizes) < 7
            ):
                steps.earlier.append(value)
    last = steps.earlier[-1]
    model.output(model.op.Reshape(last, [1, -1]) if numbers.randrange(3) else model.op.Neg(last), "y")
    model.prune()
    return me.load(onnx.shape_inference.infer_shapes(model.to_proto())), axis


def compare(original, model, axis, run):
    generator = np.random.default_rng(0)
    samples = [
        {value.name: generator.standard_normal(value.shape, np.float32) for value in original.inputs}
        for _ in range(BATCH)
    ]
    alone = [run(original, checked=False, **sample)[0] for sample in samples]
    model.check()
    assert_allclose(run(model, **samples[0])[0], alone[0], atol=1e-4, rtol=1e-4, strict=True)
    (got,) = run(model, **{key: np.concatenate([s[key] for s in samples], axis) for key in samples[0]})
    named = [at for at, dim in enumerate(model.outputs[0].shape) if "batch" in str(dim)]
    for wanted in [np.concatenate(alone, *named)] if named else alone:
        assert_allclose(got, wanted, atol=1e-4, rtol=1e-4, strict=True)


def test_a_batch_is_right_or_refused(run):
    freed = 0
    for index in range(CASES):
        numbers = random.Random(f"{SEED}/{index}")
        original, axis = generate(numbers)
        model, axes = original.copy(), {(value.name, axis): "batch" for value in original.inputs}
        try:
            for part in [axes] if numbers.randrange(2) else [{key: "batch"} for key in axes]:
                before = model.to_proto()
                try:
                    model.free_dimensions(part)
                except me.ModelError as error:
                    assert "built in: " in str(error) and " node " in str(error)
                    assert model.to_proto() == before
                    break
            else:
                compare(original, model, axis, run)
                freed += 1
        except Exception as error:
            error.add_note(f"case {index}, axis {axis}:\n{onnx.printer.to_text(original.to_proto())}")
            raise
    assert freed > CASES / 2
