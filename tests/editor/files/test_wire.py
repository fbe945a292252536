import numpy as np
import onnx
import pytest

import modeleditor as me
from modeleditor._files.wire import detach_weights


def serialised():
    model = me.Model()
    for size in (3, 20_000, 5, 70_000):
        model.output(model.op.Neg(model.initializer(np.arange(size, dtype=np.float32) + size)))
    return model.to_proto().SerializeToString()


def test_large_weights_are_taken_out_and_nothing_else_changes():
    rest, weights = detach_weights(memoryview(serialised()))
    proto = onnx.ModelProto.FromString(rest)
    assert weights.keys() == {1, 3} and len(rest) < 1000
    for position, data in weights.items():
        proto.graph.initializer[position].raw_data = data.tobytes()
    assert proto == onnx.ModelProto.FromString(serialised())
    assert me.load(serialised()).to_proto() == proto


def test_a_message_in_two_parts_is_left_to_protobuf():
    data = serialised() + onnx.ModelProto(graph=onnx.GraphProto(doc_string="late")).SerializeToString()
    assert detach_weights(memoryview(data))[1] == {}
    assert me.load(data).to_proto().graph.doc_string == "late"


@pytest.mark.parametrize("length", [70_000, 100_000, 360_000])
def test_a_truncated_model_is_refused(length):
    with pytest.raises(me.ModelFileError, match="truncated"):
        me.load(serialised()[:length])
