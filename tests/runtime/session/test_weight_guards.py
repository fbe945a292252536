"""A model and its sessions compute with the weights that they were given, or refuse to."""

import gc
import os
import shutil

import numpy as np
import psutil
import pytest
import safetensors.numpy
from small_models import linear

import modeleditor as me
import modeleditor_runtime as rt

SIZE = 256
ROW = {"x": np.ones((1, SIZE), np.float32)}


def ones(value=1):
    return np.full((SIZE, SIZE), value, np.float32)


def first(session):
    return session.run(None, ROW)[0][0, 0]


class Foreign:
    """Stands for a torch tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
        self.shape = array.shape


def replaced(weight):
    model = linear(ones(0))
    model.set_initializer("w", weight)
    return rt.InferenceSession(model)


def by_reference(weight):
    model = linear(weight)
    return rt.InferenceSession(model.to_proto(by_reference=True))


def added(weight):
    options = rt.SessionOptions()
    options.add_initializer("w", weight)
    return rt.InferenceSession(linear(ones(0)), options)


def mounted(weight):
    proto, options = linear(ones(0)).to_proto(), rt.SessionOptions()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    options.mount_external_data("w.bin", weight)
    return rt.InferenceSession(proto, options)


def built(use):
    def build(weight):
        model = me.Model()
        model.output(model.input("x", np.float32, ["n", SIZE]) @ use(model, weight), "y")
        return rt.InferenceSession(model)

    return build


ROUTES = {
    "initializer": built(lambda model, w: model.initializer(w)),
    "transposed": built(lambda model, w: model.initializer(w.T)),
    "buffer": built(lambda model, w: model.initializer(memoryview(w))),
    "operand": built(lambda model, w: w),
    "constant": built(lambda model, w: model.op.Constant(value=w)),
    "default": built(lambda model, w: model.input("w", np.float32, w.shape, default=w)),
    "set_initializer": replaced,
    "by reference": by_reference,
    "through onnx_ir": lambda w: rt.InferenceSession(me.from_ir(linear(w).to_ir())),
    "add_initializer": added,
    "mount": mounted,
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_array_is_read_only_while_it_is_a_weight(route):
    weight = ones()
    earlier_view = weight.ravel()
    session = ROUTES[route](weight)
    with pytest.raises(ValueError, match="read-only"):
        weight *= 2
    assert first(session) == SIZE
    earlier_view *= 2
    with pytest.raises(rt.Fail, match="written to after it was given"):
        first(session)
    session.close()
    gc.collect()
    weight *= 2


@pytest.mark.parametrize("part", [np.s_[...], np.s_[77], np.s_[:, 131]])
def test_a_write_through_another_library_is_noticed(provider, part):
    memory = ones()
    model = linear(Foreign(memory))
    assert np.shares_memory(model.value("w").numpy(), memory)
    session = rt.InferenceSession(model, providers=[provider])
    memory[part] = 3
    with pytest.raises(rt.Fail, match="'w'"):
        first(session)
    with pytest.raises(rt.Fail, match="'w'"):
        rt.InferenceSession(model)
    with pytest.raises(me.ModelError, match="written to"):
        model.to_proto()
    session.update_initializer("w", memory)
    model.set_initializer("w", Foreign(memory))
    assert first(session) == first(rt.InferenceSession(model)) == memory[:, 0].sum()


@pytest.mark.parametrize("when", range(4))
@pytest.mark.parametrize("layout", [np.s_[:], np.s_[::-1, ::2]])
def test_a_write_that_goes_unnoticed_has_one_effect_at_every_size(when, layout):
    memory = np.ones((2, 1024, 2048), np.float32)
    weight = memory[0][layout]
    session = rt.InferenceSession(linear(weight))

    def result(rows):
        return session.run(["y"], {"x": np.ones((rows, 1024), np.float32)})[0][0, 5]

    for rows in (64, 1, 64)[:when]:
        assert result(rows) == 1024
    memory[0][layout][700, 5] = 3
    assert len({result(rows) for rows in (64, 1, 64, 1, 20)}) == 1


def test_a_model_lets_go_without_the_collector(tmp_path):
    weight = ones()
    gc.disable()
    try:
        for _ in range(2):
            model = linear(weight)
            model.output(model.op.Constant(value=weight), "c")
            model.check()
            model.save(tmp_path / "m.onnx", external_data=True)
            value = model.value("w")
            del model
            assert value.numpy()[0, 0] == weight[0, 0] and not weight.flags.writeable
            del value
            weight -= 0.1
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_a_writable_mapping_whose_file_is_shortened(tmp_path, mode):
    np.save(tmp_path / "w.npy", ones())
    session = rt.InferenceSession(linear(np.load(tmp_path / "w.npy", mode)))
    np.save(tmp_path / "w.npy", np.ones(3))
    with pytest.raises(rt.Fail, match="'w'"):
        first(session)


def test_the_rest_of_a_buffer_may_still_be_filled():
    stack, model = np.empty((3, 40), np.float32), me.Model()
    for number, row in enumerate(stack):
        row[:] = number
        model.initializer(row)
    assert [value.numpy()[0] for value in model.initializers] == [0, 1, 2]


def test_an_array_is_writable_once_its_last_user_is_gone():
    weight = ones()
    part = weight[:8]
    models = [linear(part), linear(weight), linear(weight)]
    while models:
        assert not weight.flags.writeable and not part.flags.writeable
        del models[0]
        gc.collect()
    assert weight.flags.writeable and part.flags.writeable


def test_update_initializer_copies():
    session, new = rt.InferenceSession(linear(ones())), ones(2)
    session.update_initializer("w", new)
    new *= 5
    assert first(session) == 2 * SIZE


def external(path, value):
    linear(ones(value)).save(path.with_suffix(".onnx"), external_data=path.name)
    return me.load(path.with_suffix(".onnx"))


def from_safetensors(path, value):
    safetensors.numpy.save_file({"w": ones(value)}, path)
    return linear(me.load_safetensors(path)["w"])


def from_memmap(path, value):
    ones(value).tofile(path)
    return linear(np.memmap(path, np.float32, "r", shape=(SIZE, SIZE)))


def copy_keeping_the_time(source, target):
    before = target.stat()
    shutil.copy(source, target)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


SOURCES = pytest.mark.parametrize("source", [external, from_safetensors, from_memmap])


@SOURCES
@pytest.mark.parametrize(
    "damage",
    [
        shutil.copy,
        copy_keeping_the_time,
        lambda other, path: os.truncate(path, 0),
        lambda other, path: shutil.copy(other, path.replace(path.with_name("moved"))),
    ],
    ids=["copy", "same time", "truncate", "renamed first"],
)
def test_a_mapped_file_that_is_rewritten_is_noticed(tmp_path, source, damage):
    source(tmp_path / "other.bin", 5)
    model = source(tmp_path / "w.bin", 1)
    session = rt.InferenceSession(model)
    assert first(session) == SIZE
    damage(tmp_path / "other.bin", tmp_path / "w.bin")
    for use in (lambda: first(session), lambda: rt.InferenceSession(model)):
        with pytest.raises(rt.Fail, match=r"w\.bin.*'w'.*rewritten"):
            use()
    for use in (model.value("w").numpy, model.to_proto, lambda: model.save(tmp_path / "new.onnx")):
        with pytest.raises(me.ModelFileError, match="rewritten"):
            use()


@SOURCES
def test_a_mapped_file_may_be_replaced_moved_or_deleted(tmp_path, source):
    path = tmp_path / "w.bin"
    source(tmp_path / "other.bin", 5)
    session = rt.InferenceSession(source(path, 1))
    for change in (
        lambda: path.chmod(0o400),
        lambda: os.link(path, tmp_path / "link"),
        lambda: (tmp_path / "other.bin").replace(path),
        (tmp_path / "link").unlink,
    ):
        change()
        assert first(session) == SIZE


@pytest.mark.parametrize("compiled", [False, True])
def test_closing_unmaps_the_files_without_the_collector(tmp_path, provider, compiled):
    linear(ones()).save(path := tmp_path / "m.onnx", external_data=True)
    gc.disable()
    try:
        if compiled:
            options = rt.SessionOptions()
            options.add_session_config_entry("ep.context_enable", "1")
            rt.InferenceSession(path, options, [provider := "webgpu"]).close()
        with rt.InferenceSession(
            tmp_path / "m_ctx.onnx" if compiled else path, providers=[provider]
        ) as session:
            assert first(session) == first(session) == SIZE
        process = psutil.Process()
        assert [
            f.path for f in (*process.memory_maps(), *process.open_files()) if str(tmp_path) in f.path
        ] == []
    finally:
        gc.enable()
