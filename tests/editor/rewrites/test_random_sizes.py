"""Random shape arithmetic, written for one set of sizes and run at others, where its coincidences fail."""

import math
import random

import numpy as np
import pytest

import modeleditor as me

END = 2**63 - 1


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.model = me.Model(opset=self.random.choice([13, 18]))
        self.op, self.tensors, self.inputs = self.model.op, [], {}
        first = [self.random.choice([1, 2, 2, 3, 4, 6]) for _ in range(self.random.randint(2, 4))]
        for name, shape in (("a", first), ("b", [self.random.choice([1, n, n]) for n in first])):
            dims = [self.random.choice([size, f"n{size}", f"n{size}"]) for size in shape]
            self.inputs[name] = shape, dims
            self.tensors.append((self.model.input(name, np.float32, dims), shape))
        steps = [self.reshape] * 4 + [self.transpose] * 3 + [self.add, self.slice] * 2
        steps += [self.concat, self.unsqueeze, self.expand, self.matmul, self.pad, self.count, self.halves]
        for _ in range(self.random.randint(3, 10)):
            self.tensors.append(self.random.choice(steps)(*self.pick()))
        for index, (value, shape) in enumerate([self.tensors[-1], self.random.choice(self.tensors)]):
            self.model.output(self.op.Neg(value), f"y{index}", shape=[None] * len(shape))

    def pick(self):
        return self.tensors[-1] if self.random.random() < 0.8 else self.random.choice(self.tensors)

    def size(self, wanted, depth=0):
        """Any expression that has this value at the sizes that the program is written for."""
        axes = [(x, axis) for x, shape in self.tensors for axis, n in enumerate(shape) if n == wanted]
        draw = self.random.random()
        if axes and draw < 0.7:
            x, axis = self.random.choice(axes)
            return self.op.Unsqueeze(self.op.Gather(self.op.Shape(x), np.int64(axis)), [0])
        if depth < 2 and wanted > 0 and draw < 0.85:
            part = self.random.choice([n for n in range(1, wanted + 1) if wanted % n == 0])
            op, *operands = self.random.choice(
                [("Mul", part, wanted // part)] * 3
                + [
                    ("Add", wanted - 1, 1),
                    ("Sub", wanted + 1, 1),
                    ("Div", 2 * wanted, 2),
                    ("Min", wanted, 6 * wanted),
                ]
            )
            return getattr(self.op, op)(*(self.size(n, depth + 1) for n in operands))
        return self.model.initializer(np.array([wanted]))

    def sizes(self, shape):
        return self.op.Concat(*map(self.size, shape), axis=0)

    def reshape(self, x, shape):
        result, axis = list(shape), self.random.randrange(len(shape))
        if self.random.random() < 0.5 or len(shape) > 4:
            result[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        else:
            part = self.random.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
            result[axis : axis + 1] = [part, shape[axis] // part]
        if self.random.random() < 0.2:
            self.random.shuffle(result)
        target = list(result)
        if self.random.random() < 0.4:
            target[self.random.randrange(len(target))] = -1
        zero = {"allowzero": 1} if self.model.opset > 13 and self.random.random() < 0.5 else {}
        return self.op.Reshape(x, self.sizes(target), **zero), result

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.op.Transpose(x, perm=order), [shape[axis] for axis in order]

    def add(self, x, shape):
        fits = [
            y
            for y, dims in self.tensors
            if len(dims) == len(shape) and set(map(divmod, dims, shape)) <= {(1, 0), (0, 1)}
        ]
        return self.op.Add(x, self.random.choice(fits)), shape

    def slice(self, x, shape):
        axis = self.random.randrange(len(shape))
        start = self.random.choice([0, 0, 1, -1, -2, -END]) if shape[axis] > 1 else 0
        end = self.random.choice([shape[axis], shape[axis] + 1, END, 2])
        length = len(range(shape[axis])[start:end])
        if not length:
            return x, shape
        bound = self.size(end) if end < END else [END]
        return self.op.Slice(x, [start], bound, [axis]), [*shape[:axis], length, *shape[axis + 1 :]]

    def halves(self, x, shape):
        axis = self.random.randrange(len(shape))
        late, early = (self.op.Slice(x, [start], [end], [axis]) for start, end in ((1, END), (0, 1)))
        return self.op.Concat(self.op.Neg(late), early, axis=axis), shape

    def concat(self, x, shape):
        axis = self.random.randrange(len(shape))
        return self.op.Concat(x, self.op.Neg(x), axis=axis), [
            *shape[:axis],
            2 * shape[axis],
            *shape[axis + 1 :],
        ]

    def unsqueeze(self, x, shape):
        axis = self.random.randint(0, len(shape))
        return self.op.Unsqueeze(x, [axis]), [*shape[:axis], 1, *shape[axis:]]

    def expand(self, x, shape):
        result = [self.random.choice([1, 2]) if size == 1 else size for size in shape]
        return self.op.Expand(x, self.sizes(result)), result

    def matmul(self, x, shape):
        weights = np.linspace(-1, 1, shape[-1] * 2, dtype=np.float32).reshape(-1, 2)
        return (self.op.MatMul(x, weights) + np.float32([1, 2])) * 0.5, [*shape[:-1], 2]

    def pad(self, x, shape):
        amounts = [self.random.choice([0, 0, 1]) for _ in shape]
        return self.op.Pad(x, amounts + [0] * len(shape)), list(map(sum, zip(shape, amounts, strict=True)))

    def count(self, x, shape):
        steps = self.op.Range(np.int64(0), self.op.Squeeze(self.size(shape[-1]), [0]), np.int64(1))
        return x + self.op.Cast(steps, to=1), shape

    def feeds(self):
        for attempt in range(40):
            sizes = {
                f"n{n}": self.random.choice([n, n, 0, 1, 2, 5, 2 * n]) if attempt else n for n in range(7)
            }
            feed = {}
            for name, (_, dims) in self.inputs.items():
                # Nothing holds two dimensions of one name equal.
                differs = attempt and self.random.random() < 0.2
                shape = [
                    sizes.get(d, d) if not differs or d not in sizes else self.random.randint(0, 3)
                    for d in dims
                ]
                feed[name] = np.arange(math.prod(shape), dtype=np.float32).reshape(shape) % 17
            yield feed


@pytest.mark.parametrize("seed", [*range(100), 344, 423, 742, 2668])
def test_results_stay_at_every_size_that_the_original_accepts(seed, simplify, agrees):
    program = Program(seed)
    assert agrees(program.model, simplify(program.model)[0], program.feeds())
