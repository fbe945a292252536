import gc
import json
import os

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import modeleditor as me
from modeleditor._files import saving as _saving
from modeleditor._files.loading import read_ir

MARKER = "*/_ORT_MEM_ADDR_/*"
W = np.arange(1024, dtype=np.float32)


def weighted(weight=W):
    model = me.Model()
    model.output(model.input("x", np.float32, [1]) * model.initializer(weight, "w"), "y")
    return model


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    weighted().save(tmp_path / "model/m.onnx", external_data="w.bin")
    return tmp_path / "model/m.onnx"


def set_entries(tensor, **entries):
    entries = {**{entry.key: entry.value for entry in tensor.external_data}, **entries}
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def rewrite(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    set_entries(proto.graph.initializer[0], **entries)
    path.write_bytes(proto.SerializeToString())


def test_external_data_is_read_by_onnxruntime(run, path):
    assert_array_equal(run(path, x=np.ones(1, np.float32))[0], W)


def test_saving_over_the_mapped_files(path):
    model = me.load(path)
    model.insert_after("w", lambda w: w + W[::-1])
    model.save(path, external_data="w.bin")
    for loaded in (model, me.load(path)):
        assert [value.numpy()[0] for value in loaded.initializers] == [0, 1023]
    assert sorted(file.name for file in path.parent.iterdir()) == ["m.onnx", "w.bin"]
    assert path.with_name("w.bin").stat().st_nlink == 1


def test_saving_keeps_permissions(path):
    path.chmod(0o600)
    weighted().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_weights_go_external_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(_saving, "MAX_PROTO_BYTES", W.nbytes + 1)
    weighted().save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == W.nbytes
    with pytest.raises(me.ModelFileError, match="2 GB"):
        weighted().save(tmp_path / "m.onnx", external_data=False)


@pytest.mark.parametrize(
    "location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "C:\\w.bin", "", "link", "up/w.bin", None]
)
def test_data_cannot_leave_the_folder(path, location):
    outside = path.with_name("w.bin").replace(path.parent.parent / "w.bin")
    path.with_name("link").symlink_to(outside)
    path.with_name("up").symlink_to(outside.parent)
    rewrite(path, location=str(outside) if location is None else location)
    with pytest.raises(me.UnsafePathError, match="'w'"):
        me.load(path)


@pytest.mark.parametrize("location", ["../w.bin", "up/w.bin", "m.onnx"])
def test_saved_data_cannot_leave_the_folder_or_be_the_model(path, location):
    path.with_name("up").symlink_to(path.parent.parent)
    with pytest.raises(me.ModelFileError):
        weighted(-W).save(path, external_data=location)
    assert not me.diff(me.load(path), weighted()) and not (path.parent.parent / "w.bin").exists()


def test_the_hugging_face_layout_loads_and_its_blobs_are_not_overwritten(path, tmp_path):
    snapshot = tmp_path / "snapshots/abc"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "11"), ("w.bin", "22")):
        (snapshot / name).symlink_to(path.with_name(name).replace(path.with_name(blob)))
    assert_array_equal(me.load(snapshot / "m.onnx").value("w").numpy(), W)
    weighted(-W).save(snapshot / "m.onnx", external_data="w.bin")
    assert path.with_name("22").read_bytes() == W.tobytes()


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n"


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("m.onnx.*truncated", lambda p: p.write_bytes(p.read_bytes()[:60])),
        ("m.onnx is empty", lambda p: p.write_bytes(b"")),
        ("m.onnx is a Git LFS pointer", lambda p: p.write_bytes(LFS)),
        ("w.bin is a Git LFS pointer", lambda p: p.with_name("w.bin").write_bytes(LFS)),
        (".ort format", lambda p: p.write_bytes(b"\x14\0\0\0ORTM" + bytes(40))),
        ("ONNX in a text format", lambda p: p.write_text(onnx.printer.to_text(weighted().to_proto()))),
        ("web page", lambda p: p.write_bytes(b"<!DOCTYPE html><html>")),
        ("safetensors", lambda p: p.write_bytes(safetensors.numpy.save({"w": W}))),
        ("'w.bin' is missing", lambda p: p.with_name("w.bin").unlink()),
        ("has only 100; the data file is truncated", lambda p: os.truncate(p.with_name("w.bin"), 100)),
        ("needs bytes 4 to 4100", lambda p: rewrite(p, offset=4)),
        ("offset '-4'", lambda p: rewrite(p, offset=-4)),
        ("needs 4096 bytes.*length of 8", lambda p: rewrite(p, length=8)),
        ("not a regular file", lambda p: rewrite(p, location=".")),
    ],
)
def test_damaged_files_name_the_cause(path, message, damage):
    damage(path)
    with pytest.raises(me.ModelFileError, match=message):
        me.load(path)


def test_every_truncation_is_refused():
    data = weighted(W[:4]).to_proto().SerializeToString()
    for length in range(len(data)):
        with pytest.raises(me.ModelFileError):
            me.load(data[:length])


@pytest.mark.parametrize(
    "fields",
    [
        {"dims": [2**40], "raw_data": bytes(4)},
        {"dims": [2**40], "float_data": [1]},
        {"dims": [2**40, 2**40]},
        {"dims": [-1], "float_data": [1]},
        {"dims": [1] * 65, "float_data": [1]},
        {"dims": [2**40], "data_type": TensorProto.INT4, "int32_data": [1]},
        {"dims": [2**40], "data_type": TensorProto.STRING},
        {"dims": [1], "data_type": 99},
    ],
)
def test_sizes_that_the_data_cannot_back(fields):
    proto = weighted().to_proto()
    proto.graph.initializer[0].CopyFrom(TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields}))
    with pytest.raises(me.ModelFileError, match="Tensor 'w'"):
        me.load(proto.SerializeToString())


def parsed(body):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (bool x) => (bool y) {{ {body} }}'
    )


def test_a_cycle_is_named_and_disorder_is_sorted():
    assert [node.op_type for node in me.load(parsed("y = And(a, a)  a = Not(x)")).nodes] == ["Not", "And"]
    with pytest.raises(me.ModelError, match=r"cycle: .*'a'"):
        me.load(parsed("a = Not(y)  y = And(a, x)"))
    branch = "b () => (bool r) { r = Not(y) }"
    with pytest.raises(me.ModelError, match=r"cycle: .*If"):
        me.load(parsed(f"y = If <then_branch = {branch}, else_branch = {branch}> (x)"))


def test_data_from_bytes_needs_a_folder_or_a_mount(path):
    data = path.read_bytes()
    with pytest.raises(me.ModelFileError, match="name the folder"):
        me.load(data)
    assert_array_equal(me.load(data, base_dir=path.parent).value("w").numpy(), W)
    assert np.shares_memory(me.load(data, mounts={"./w.bin": memoryview(W)}).value("w").numpy(), W)
    assert np.shares_memory(
        read_ir(data, replacements={"w": W}).graph.initializers["w"].const_value.numpy(), W
    )
    with pytest.raises(me.ModelError, match=r"replacement is float64\[1024\]"):
        read_ir(data, replacements={"w": W.astype(np.float64)})


def test_misaligned_data_is_read_aligned(path):
    path.with_name("w.bin").write_bytes(b"!" + W.tobytes())
    rewrite(path, offset=1)
    weight = me.load(path).value("w").numpy()
    assert weight.flags.aligned and np.array_equal(weight, W)


def test_by_reference_shares_from_128_bytes(tmp_path):
    model = weighted(W[:32])
    model.initializer(W[:31], "small")
    proto = model.to_proto(by_reference=True)
    big, small = proto.graph.initializer
    assert [entry.value for entry in big.external_data] == [MARKER, str(W.ctypes.data), "128"]
    assert not big.raw_data and len(small.raw_data) == 124
    loaded = me.load(proto)
    assert np.shares_memory(loaded.value("w").numpy(), W)
    loaded.save(tmp_path / "m.onnx", external_data=True)
    assert b"_ADDR_" not in (tmp_path / "m.onnx").read_bytes()


def test_an_address_resolves_only_through_a_live_buffer():
    model = weighted(W.copy())
    for entries in ({"offset": 4096}, {"length": 128}):
        proto = model.to_proto(by_reference=True)
        set_entries(proto.graph.initializer[0], **entries)
        with pytest.raises(me.ModelError, match="matches no live buffer"):
            me.load(proto)
    proto = model.to_proto(by_reference=True)
    proto.graph.initializer[0].dims[0] = 2048
    with pytest.raises(me.ModelError, match="needs 8192 bytes"):
        me.load(proto)
    proto = model.to_proto(by_reference=True)
    del model
    gc.collect()
    with pytest.raises(me.ModelError, match="matches no live buffer"):
        me.load(proto)


@pytest.mark.parametrize("marker", [MARKER, "*/_ORT_NATIVE_ENDIAN_MEM_ADDR_/*"])
@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph", "sparse", "function", "training"])
def test_a_marker_in_a_file_or_bytes_is_refused(tmp_path, marker, place):
    live = weighted()
    tensor = live.to_proto(by_reference=True).graph.initializer[0]
    tensor.name = "secret"
    set_entries(tensor, location=marker)
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    holder = helper.make_graph([], "holder", [], [], [tensor])
    proto = weighted().to_proto()
    if place == "initializer":
        proto.graph.initializer.append(tensor)
    elif place == "constant":
        proto.graph.node.append(constant)
    elif place == "subgraph":
        proto.graph.node.append(helper.make_node("If", ["x"], ["c"], then_branch=holder))
    elif place == "sparse":
        proto.graph.sparse_initializer.add(values=tensor)
    elif place == "function":
        proto.functions.add(name="f", node=[constant])
    else:
        proto.training_info.add(algorithm=holder)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for source in (tmp_path / "m.onnx", proto.SerializeToString()):
        with pytest.raises(me.ModelFileError, match=r"'secret'.*address marker.*forbidden"):
            me.load(source)


def test_safetensors_are_mapped(tmp_path):
    arrays = {
        "a": W.reshape(4, -1),
        "half": W.astype(ml_dtypes.bfloat16),
        "scalar": np.array(3),
        "none": W[:0],
    }
    path = tmp_path / "w.safetensors"
    safetensors.numpy.save_file(arrays, path, metadata={"format": "pt"})
    loaded = me.load_safetensors(path)
    assert loaded.keys() == arrays.keys()
    for name, array in loaded.items():
        assert_array_equal(array, arrays[name], strict=True)
        assert not array.flags.owndata and not array.flags.writeable
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(me.ModelFileError, match="truncated"):
        me.load_safetensors(tmp_path / "cut")


def test_a_safetensors_file_with_4_bit_and_6_bit_tensors(tmp_path):
    layout = {"four": ("F4", [4], [0, 2]), "six": ("F6_E2M3", [4], [2, 5]), "byte": ("U8", [1], [5, 6])}
    header = json.dumps(
        {k: dict(zip(("dtype", "shape", "data_offsets"), v, strict=True)) for k, v in layout.items()}
    )
    (tmp_path / "t").write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\x21\xf7...\x09")
    with pytest.warns(UserWarning, match="'six'.*F6_E2M3"):
        loaded = me.load_safetensors(tmp_path / "t")
    assert {name: array.tolist() for name, array in loaded.items()} == {"four": [0.5, 1, 6, -6], "byte": [9]}


def test_a_freed_address_never_resolves_to_other_weights():
    memory = W.copy()
    stale = weighted(memory).to_proto(by_reference=True)
    gc.collect()
    memory[:] = 7  # as when the allocator hands the block to another array
    other = weighted(memory)
    fresh = other.to_proto(by_reference=True)
    assert stale.graph.initializer[0].external_data == fresh.graph.initializer[0].external_data
    with pytest.raises(me.ModelError, match="matches no live buffer"):
        me.load(stale)
    assert me.load(fresh).to_proto() == other.to_proto()


def test_a_misspelt_mount_is_reported(path):
    with pytest.warns(UserWarning, match="w.bim"):
        me.load(path, mounts={"w.bim": W})


def test_a_file_for_each_weight_takes_few_descriptors(tmp_path):
    model = weighted()
    for number in range(200):
        model.initializer(np.full(1 << 14, number, np.float32), f"w{number}")
    onnx.save(
        model.to_proto(), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    before = psutil.Process().num_fds()
    loaded = me.load(tmp_path / "m.onnx")
    assert psutil.Process().num_fds() - before <= 64
    assert [value.numpy()[-1] for value in loaded.initializers[1:]] == list(range(200))
    os.truncate(tmp_path / "w199", 0)
    with pytest.raises(me.ModelFileError, match="w199"):
        loaded.value("w199").numpy()


def test_an_output_of_unknown_rank_is_reported(tmp_path):
    model = me.Model()
    model.output(model.op.Squeeze(model.input("x", np.float32, ["n", 1])), "y")
    with pytest.warns(UserWarning, match="rank of 'y'"):
        model.save(tmp_path / "m.onnx")
    with pytest.raises(me.ModelError, match="rank of 'y'"):
        model.check()
