import onnx

import modeleditor as me


def named_dims(graph):
    bodies = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    values = [*graph.input, *graph.output, *graph.value_info]
    own = {dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim if dim.dim_param}
    return own.union(*map(named_dims, bodies))


def exported():
    return me.load(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        g (float[s18, 4] x, float[s180, "s18 rows"] w, bool c) => (float["4*s18"] y, float["s18 + 1", 4] z)
        <int64[1] flat = {-1}, int64[4] pads = {1, 0, 0, 0}, float["floor(8*s18/2)"] r> {
            r = Reshape(x, flat)
            z = Pad(x, pads)
            y = If(c) <
                then_branch = a () => (float["4*s18"] p) { p = Neg(r) },
                else_branch = b () => (float["4*s18"] q) { q = Abs(r) }
            >
        }""")
    )


def test_a_name_changes_in_subgraphs_and_expressions():
    model = exported()
    model.rename_dimension("s18", "batch")
    expected = {"batch", "4*batch", "batch + 1", "floor(8*batch/2)", "s180", "s18 rows"}
    assert named_dims(model.to_proto().graph) == expected
    assert model.value("z").shape == ("batch + 1", 4)
    model.check()


def test_an_unknown_name_lists_the_known_ones(refuses):
    model = exported()
    refuses(model, r"'floor'.*\['s18', 's18 rows', 's180'\]", lambda: model.rename_dimension("floor", "n"))
    refuses(model, "non-empty string", lambda: model.rename_dimension("s18", 3))
