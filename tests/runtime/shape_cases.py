"""Cases for the shape property: those of the generators, bent at random and declared in several ways.

Only shapes are judged, so a case need not have a defined result. It counts if the kernels run it.
"""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from modeleditor_conformance._generators import labels, sample

CHOICES = {
    "auto_pad": ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "direction": ["forward", "bidirectional"],
}
FRACTIONS = (0.1, 0.3, 0.7, 0.9, 1.1, 1.3, 1 / 3, 2.5)


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from graphs(attribute.g)


def model_of(nodes, feeds, constants, outputs, opset):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(
        nodes, "g", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def computed_shapes(random):
    """Sizes that are read, rearranged and calculated with, and then decide another shape."""
    sizes = [random.choice((0, 0, 1, 2, 3, 4, 6)) for _ in range(random.randint(1, 3))]
    feeds = {"x": np.ones(sizes, np.float32), "z": np.ones(random.sample(sizes, len(sizes)), np.float32)}
    nodes, constants = [], {}

    def node(op_type, *operands, **attributes):
        names = [
            operand if isinstance(operand, str) else f"c{len(nodes)}_{i}"
            for i, operand in enumerate(operands)
        ]
        constants.update(
            (n, np.array(o, np.int64)) for n, o in zip(names, operands, strict=True) if n is not o
        )
        nodes.append(helper.make_node(op_type, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def size():
        shape, axis = node("Shape", random.choice("xz")), random.randrange(-len(sizes), len(sizes))
        entry = random.choice(
            [
                lambda: node("Gather", shape, [axis]),
                lambda: node("Slice", shape, [random.choice((axis, -9))], [-9], [0], [-9]),
                lambda: node("Unsqueeze", node("Size", random.choice("xz")), [0]),
            ]
        )()
        return random.choice(
            [
                *[lambda: entry] * 5,
                lambda: node(random.choice(("Add", "Sub", "Mul", "Div")), entry, [random.randint(1, 3)]),
                lambda: node(random.choice(("Add", "Sub", "Mul")), entry, size()),
                lambda: node("Where", node("Equal", entry, random.choice(([-1], [0], size()))), [1], entry),
                lambda: node("Cast", node("Cast", entry, to=random.choice((6, 9))), to=7),
            ]
        )()

    def vector(length, *numbers):
        parts = [size() if random.random() < 0.7 else [random.choice(numbers)] for _ in range(length)]
        return node("Concat", *parts, axis=0)

    rank = len(sizes)
    result = random.choice(
        [
            lambda: node("Reshape", "x", node("Shape", "z"), allowzero=random.randrange(2)),
            lambda: node("Reshape", "x", node("Concat", *random.sample([size(), [-1]], 2), axis=0)),
            lambda: node(
                "Reshape", "x", vector(random.randint(1, 3), -1, 0, 1), allowzero=random.randrange(2)
            ),
            lambda: node("Expand", "x", vector(random.randint(1, 3), 1)),
            lambda: node("ConstantOfShape", vector(2, 0, 2)),
            lambda: node("Tile", "x", vector(rank, 0, 1, 2)),
            lambda: node("Pad", "x", vector(2 * rank, 0, -1)),
            lambda: node(
                "Slice", "x", vector(1, 0, 0, -9), vector(1, 2**63 - 1), [-1], [random.choice((1, -1, 2))]
            ),
            lambda: node("Range", 0, node("Squeeze", size()), 1),
            lambda: node("SequenceAt", node("SplitToSequence", "x", 2, axis=-1), -1),
            lambda: node("SequenceAt", node("SequenceInsert", node("SequenceConstruct", "x"), "z"), -1),
        ]
    )()
    return model_of(nodes, feeds, constants, [node("Flatten", result)], 21)


def random_numbers(random):
    """The operators that have no generator, as their values cannot be judged."""
    x = np.full([random.randint(0, 3), random.randint(1, 3)], 0.5, np.float32)
    op_type, inputs, attributes = random.choice(
        [
            *((name, ["x"], {}) for name in ("Bernoulli", "RandomNormalLike", "RandomUniformLike")),
            *((name, [], {"shape": x.shape}) for name in ("RandomNormal", "RandomUniform")),
            ("Multinomial", ["x"], {"sample_size": random.randint(1, 3)}),
        ]
    )
    node = helper.make_node(op_type, inputs, ["y"], **attributes)
    return model_of([node], {"x": x}, {}, ["y"], random.choice((15, 22)))


OWN = {"computed shapes": computed_shapes, "random numbers": random_numbers}
# Where sizes are rounded, padded or computed, there are more ways to go wrong.
FAVOURED = [
    *("MaxPool", "AveragePool", "LpPool", "Conv", "ConvTranspose", "Resize", "Resize", "Upsample", "Range"),
    *("Slice", "Split", "Pad", "Reshape", "Squeeze", "SplitToSequence", "If", "Loop", "Loop", "Scan", "Scan"),
    *["computed shapes"] * 8,
]
KINDS = [*labels(), *OWN, *FAVOURED * 2]


def nudged(random, number):
    return random.choice((0, 1, -1, 2, number + 1, number - 1, number + 2, -number))


def bend_operands(random, arrays):
    """Other sizes, another rank, or another number in an operand that may decide a shape."""
    name = random.choice(sorted(arrays))
    array, way = arrays[name], random.randrange(6)
    shape = list(array.shape)
    if way < 3 and shape:
        axis = random.randrange(len(shape))
        old, shape[axis] = shape[axis], abs(nudged(random, shape[axis]))
        for other in [name] if way == 0 else arrays:
            sizes = (
                shape if way == 0 else [shape[axis] if size == old else size for size in arrays[other].shape]
            )
            if arrays[other].size and np.prod(sizes) < 50_000:
                arrays[other] = np.resize(arrays[other], sizes)
    elif way == 3:
        arrays[name] = array.reshape(shape[1:] if shape[:1] == [1] else [1, *shape])
    elif 0 < array.size <= 12 and array.dtype in (np.int32, np.int64, np.float32):
        array = arrays[name] = array.copy()
        index = random.randrange(array.size)
        if -100 < (old := array.flat[index].item()) < 100:
            array.flat[index] = random.choice(FRACTIONS) if isinstance(old, float) else nudged(random, old)


def bend_attribute(random, model):
    node = random.choice(model.graph.node)
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 1)
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return
    known = onnx.defs.get_schema(node.op_type, opset).attributes
    name = random.choice(sorted(known) or [""])
    given = next((attribute for attribute in node.attribute if attribute.name == name), None)
    if name in CHOICES:
        new = helper.make_attribute(name, random.choice(CHOICES[name]))
    elif name and known[name].type == AttributeProto.INT:
        new = helper.make_attribute(name, nudged(random, given.i if given else 0))
    elif name and known[name].type == AttributeProto.INTS:
        numbers = list(given.ints) if given else [1] * random.randint(0, 4)
        if numbers:
            index = random.randrange(len(numbers))
            numbers[index] = nudged(random, numbers[index] % 100)
        new = helper.make_attribute(name, numbers, attr_type=AttributeProto.INTS)
    else:
        return
    if given is not None:
        node.attribute.remove(given)
    if given is None or random.randrange(5):
        node.attribute.append(new)


def bend(random, model, feeds):
    weights = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name not in feeds}
    arrays = {name: array for name, array in feeds.items() if isinstance(array, np.ndarray)}
    arrays |= {name: numpy_helper.to_array(tensor) for name, tensor in weights.items()}
    for _ in range(random.choice((1, 1, 2, 3))):
        way = random.randrange(10)
        if way < 6 and arrays:
            bend_operands(random, arrays)
        elif way < 9:
            bend_attribute(random, model)
        elif not model.opset_import[0].domain:
            model.opset_import[0].version = random.randint(
                1, random.choice((8, onnx.defs.onnx_opset_version()))
            )
    for name, array in arrays.items():
        if name in weights:
            weights[name].CopyFrom(numpy_helper.from_array(array, name))
        else:
            feeds[name] = array


def redeclare(random, model, feeds):
    """Declare only the inputs' shapes: fixed, named, unknown, or settled by making the input a weight."""
    for graph in graphs(model.graph):
        for value in (*graph.output, *graph.value_info, *(() if graph is model.graph else graph.input)):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
            else:
                value.ClearField("type")
    vagueness, stored = random.choice((0, 0, 0.3, 1)), random.choice((0, 0.5, 1))
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in list(model.graph.input):
        array = feeds.get(value.name)
        if not value.type.HasField("tensor_type") or array is None:
            continue
        if array.size <= 12 and value.name not in defaults and random.random() < stored:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
            model.graph.input.remove(value)
            continue
        dims = [
            random.choice((f"n{size}", f"n{size}", f"{value.name}_{axis}", None))
            if random.random() < vagueness
            else size
            for axis, size in enumerate(array.shape)
        ]
        shape = None if random.random() < vagueness / 8 else dims
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def draw(random, kind):
    """A model, its feeds, and whether it is as its generator made it, and so must run."""
    if kind in OWN:
        model, feeds = OWN[kind](random)
        redeclare(random, model, feeds)
        return model, feeds, False
    case = sample(kind, random.getrandbits(32), large=False)
    way = random.randrange(6)
    feeds = dict(random.choice((case.feeds, case.warmup_feeds or case.feeds)) if way == 0 else case.feeds)
    if way > 2:
        bend(random, case.model, feeds)
    if way > 0:
        redeclare(random, case.model, feeds)
    return case.model, feeds, way == 0
