"""A save leaves every model whole, wherever it stops and whatever stands beside it."""

import contextlib
import functools
import io
import itertools
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import modeleditor as me
from modeleditor._files import tensor_reader as _tensor_reader


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", os.get_inheritable)  # a built-in, so that a save can be stopped at it


@functools.cache
def edition(number):
    """Editions differ in layout, so that one's graph on another's data shows."""
    model = me.Model()
    y = model.input("x", np.float32, [1])
    if number % 2:
        y = y + model.initializer(np.full(20_000, -1, np.float32), "first")
    model.output(y * model.initializer(np.full(20_000, number, np.float32), "w"), "y")
    return model


def edition_at(path):
    loaded = me.load(path)
    number = int(loaded.value("w").numpy()[0])
    assert not me.diff(loaded, edition(number)) and not me.diff(me.load(onnx.load(path)), loaded)
    return number


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def is_file_operation(function):
    if isinstance(getattr(function, "__self__", None), io.IOBase):
        return function.__name__ in ("write", "flush", "close", "__exit__")
    changing = ("open", "replace", "rename", "unlink", "link", "get_inheritable", "chmod", "mkdir", "flock")
    return function.__name__ in changing and function.__module__ in ("posix", "io", "_io", "fcntl")


def stopped_at(step, stop, save, events=("c_call",)):
    """Calls `stop` just before or after a file operation, by number. Tells whether there were that many."""
    steps = itertools.count()

    def watch(frame, event, function):
        if event in events and is_file_operation(function) and next(steps) == step:
            stop()

    sys.setprofile(watch)
    try:
        with contextlib.suppress(KeyboardInterrupt, OSError, me.ModelFileError):
            save()
    finally:
        sys.setprofile(None)
    return next(steps) > step


def raising(error, *events):
    def stop():
        raise error

    return lambda step, save: stopped_at(step, stop, save, events)


def killed(step, save):
    if (child := os.fork()) == 0:
        try:
            stopped_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), save)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.parametrize(
    "interrupt",
    [
        raising(KeyboardInterrupt(), "c_return"),
        raising(OSError(28, "No space left on device"), "c_call"),
        killed,
    ],
    ids=["ctrl-c", "full disk", "kill"],
)
@pytest.mark.parametrize(
    ("before", "after"),
    [(None, True), (False, True), (True, True), (True, False), ("w/data.bin", "w/data.bin")],
)
def test_a_save_stopped_at_any_file_operation(tmp_path, interrupt, before, after):
    old, new, last = map(edition, (2, 3, 4))
    data_files = [] if after is False else ["m.onnx.data" if after is True else after]
    outcomes = []
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        path = folder / "m.onnx"
        if before is not None:
            old.save(path, external_data=before)
        was_stopped = interrupt(step, lambda path=path: new.save(path, external_data=after))
        outcomes.append(edition_at(path) if before is not None or path.exists() else 2)
        last.save(path, external_data=after)
        assert listing(folder) == ["m.onnx", *data_files] and edition_at(path) == 4
        shutil.rmtree(folder)
        if not was_stopped:
            break
    assert step > 10 and set(outcomes) == {2, 3} and outcomes[-1] == 3


NAMES = st.sampled_from(["a.onnx", "b.onnx", "a.onnx.bak"])


class Folder(RuleBasedStateMachine):
    """Saves, backups and strangers in one folder. Each file must stay what it was last made."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.models, self.strangers, self.numbers = {}, set(), itertools.count()

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(name=NAMES, data=st.sampled_from([True, True, False, "w.bin", "a.onnx.data"]))
    def save(self, name, data):
        number = next(self.numbers)
        try:
            edition(number).save(self.folder / name, external_data=data)
        except me.ModelFileError:
            assert (self.folder / data).exists()
        else:
            self.models[name] = number

    @rule(name=NAMES, step=st.integers(0, 60))
    def interrupted_save(self, name, step):
        number, path = next(self.numbers), self.folder / name
        killed(step, lambda: edition(number).save(path, external_data=True))
        if path.exists() and edition_at(path) == number:
            self.models[name] = number

    @rule(source=NAMES, copy=NAMES, keep=st.booleans())
    def back_up(self, source, copy, keep):
        if source in self.models and source != copy:
            (shutil.copy if keep else os.replace)(self.folder / source, self.folder / copy)
            self.models[copy] = self.models[source] if keep else self.models.pop(source)

    @rule(name=st.sampled_from(["w.bin", "a.onnx.data", "a.onnx.1.data", "b.onnx.data"]))
    def stranger(self, name):
        if not (self.folder / name).exists():
            (self.folder / name).write_text("mine")
            self.strangers.add(name)

    @invariant()
    def all_is_whole(self):
        assert {name: edition_at(self.folder / name) for name in self.models} == self.models
        assert all((self.folder / name).read_bytes() == b"mine" for name in self.strangers)


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=20, stateful_step_count=20)


@pytest.mark.parametrize("backup", ["old.onnx", "m.onnx~", "old.json"])
def test_a_backup_keeps_its_data(tmp_path, backup):
    edition(2).save(tmp_path / "m.onnx", external_data=True)
    onnx.save(onnx.load(tmp_path / "m.onnx", load_external_data=False), tmp_path / backup)
    edition(3).save(tmp_path / "m.onnx", external_data=True)
    assert listing(tmp_path) == sorted([backup, "m.onnx", "m.onnx.1.data", "m.onnx.data"])
    assert (edition_at(tmp_path / backup), edition_at(tmp_path / "m.onnx")) == (2, 3)
    with pytest.raises(me.ModelFileError, match=f"{backup} keeps its data there"):
        edition(4).save(tmp_path / "m.onnx", external_data="m.onnx.data")


def test_a_text_backup_and_a_model_above_keep_their_data(tmp_path):
    (tmp_path / "sub").mkdir()
    edition(2).save(path := tmp_path / "sub/m.json", external_data=True)
    shutil.copy(path, tmp_path / "sub/m.json.bak")
    edition(3).save(path, external_data=True)
    (tmp_path / "top.json").write_text(path.read_text().replace("m.json.1.data", "sub/m.json.1.data"))
    edition(4).save(path, external_data=True)
    restored = (tmp_path / "sub/m.json.bak").replace(tmp_path / "sub/old.json")
    assert [edition_at(model) for model in (restored, tmp_path / "top.json", path)] == [2, 3, 4]


def test_data_under_another_name_of_the_users_stays(tmp_path):
    for name in ("w.1.bin", "w.bin"):
        edition(2).save(tmp_path / "m.onnx", external_data=name)
    assert listing(tmp_path) == ["m.onnx", "w.1.bin", "w.bin"]


def test_a_link_to_the_model_is_no_other_model(tmp_path):
    (tmp_path / "latest.onnx").symlink_to("m.onnx")
    for number in (2, 3):
        edition(number).save(tmp_path / "m.onnx", external_data=True)
    assert listing(tmp_path) == ["latest.onnx", "m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("data", [True, "w.bin"])
def test_a_save_during_a_load_gives_one_edition(tmp_path, monkeypatch, data):
    path, pending, map_file = tmp_path / "m.onnx", [3, 4], _tensor_reader.map_file
    edition(2).save(path, external_data=data)

    def map_after_a_save(file):
        if pending:
            edition(pending.pop(0)).save(path, external_data=data)
        return map_file(file)

    monkeypatch.setattr(_tensor_reader, "map_file", map_after_a_save)
    assert not me.diff(me.load(path), edition(4))


def test_saves_of_one_path_take_turns(tmp_path):
    path, errors = tmp_path / "m.onnx", []

    def save(model):
        try:
            for _ in range(8):
                model.save(path, external_data=True)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=save, args=[edition(number)]) for number in (2, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors and edition_at(path) in (2, 3, 4) and listing(tmp_path) == ["m.onnx", "m.onnx.data"]


@pytest.fixture
def in_use(monkeypatch):
    """Windows' rule: the files in this set can be neither replaced nor removed."""
    files = set()

    def guarded(call):
        def attempt(*paths, **options):
            if files.intersection(map(Path, paths)):
                raise PermissionError(13, "Access is denied")
            return call(*paths, **options)

        return attempt

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return files


def test_data_that_is_in_use_is_removed_by_a_later_save(tmp_path, in_use):
    path = tmp_path / "m.onnx"
    edition(2).save(path, external_data=True)
    in_use.add(tmp_path / "m.onnx.data")
    edition(3).save(path, external_data=True)
    assert edition_at(path) == 3
    in_use.clear()
    edition(4).save(path, external_data=True)
    assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_a_named_file_that_is_in_use_is_refused(tmp_path, in_use):
    edition(2).save(tmp_path / "m.onnx", external_data="w.bin")
    in_use.add(tmp_path / "w.bin")
    with pytest.raises(me.ModelFileError, match="in use"):
        edition(3).save(tmp_path / "m.onnx", external_data="w.bin")
    assert edition_at(tmp_path / "m.onnx") == 2 and listing(tmp_path) == ["m.onnx", "w.bin"]


HEAD = '<ir_version: 10, opset_import: ["": %d, "local": 1]> g (float[5000] x, bool c) => (float[5000] y)'
FUNCTION = '<domain: "local", opset_import: ["": 21]> F'
SPLIT = "p = SplitToSequence(%s) %s = ConcatFromSequence<axis=0>(p)"
ONES = ",".join("1" * 5000)
BRANCH = f"t () => (float[5000] r) <float[5000] k = {{{ONES}}}> {{ r = Add(a, k) }}"
PLACES = {
    "int32 sizes": f"{HEAD % 21} <int32[5000] s = {{{ONES}}}> {{ {SPLIT % ('x, s', 'y')} }}",
    "constant sizes": f"""{HEAD % 21}
        {{ s = Constant<value = int64[5000] {{{ONES}}}>() {SPLIT % ("x, s", "y")} }}""",
    "sizes as an argument": f"""{HEAD % 21} <int64[5000] s = {{{ONES}}}> {{ y = local.F(x, s) }}
        {FUNCTION} (a, n) => (b) {{ {SPLIT % ("a, n", "b")} }}""",
    "one-hot indices": f"""{HEAD % 10} <int64[5000] i = {{{ONES}}}, int64 d = {{2}}, float[2] v = {{0, 1}}>
        {{ h = OneHot(i, d, v) y = ReduceSum<axes=[1], keepdims=0>(h) }}""",
    "function default": f"""{HEAD % 21} {{ y = local.F(x) }} {FUNCTION} <t: tensor = float[5000] {{{ONES}}}>
        (a) => (b) {{ w = Constant<value: tensor = @t>() b = Add(a, w) }}""",
    "function constant": f"""{HEAD % 21} {{ y = local.F(x) }}
        {FUNCTION} (a) => (b) {{ w = Constant<value = float[5000] {{{ONES}}}>() b = Add(a, w) }}""",
    "initializer in a function": f"""{HEAD % 21} {{ y = local.F(x, c) }} {FUNCTION} (a, c) => (b)
        {{ b = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c) }}""",
}


@pytest.mark.parametrize("place", PLACES)
def test_onnx_and_onnxruntime_load_what_is_saved(tmp_path, run, place):
    proto = onnx.parser.parse_model(PLACES[place])
    feeds = {"x": np.arange(5000, dtype=np.float32), "c": np.array(True)}
    model = me.load(proto)
    model.check()
    model.save(tmp_path / "m.onnx", external_data=True)
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", **feeds), run(proto, **feeds))
    assert me.load(onnx.load(tmp_path / "m.onnx")).to_proto() == model.to_proto()


@pytest.mark.parametrize("name", ["a..b.onnx", "#1.onnx", "modèle 1.onnx", ".hidden", "m", "m" * 240])
def test_any_ordinary_file_name(tmp_path, run, name):
    for number in (2, 3):
        edition(number).save(tmp_path / name, external_data=True)
    assert edition_at(tmp_path / name) == 3 and run(tmp_path / name, x=np.float32([2]))[0][0] == 3


@pytest.mark.parametrize(("name", "data"), [("m.ort", None), ("m\udce9.onnx", True), ("m.onnx", ".../w")])
def test_names_that_others_could_not_load_are_refused(tmp_path, name, data):
    with pytest.raises(me.ModelFileError):
        edition(2).save(tmp_path / name, external_data=data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("type_name", ["FLOAT4E2M1", "FLOAT8E8M0", "INT2", "FLOAT6E2M3"])
@pytest.mark.parametrize("route", ["input", "initializer", "set_initializer"])
def test_the_ir_version_rises_with_the_types(type_name, route):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, type_name))
    model, array = me.Model(opset=21), np.ones(4, dtype)
    model.output(-model.input("x", np.float32, [1]), "y")
    if route == "input":
        model.input("z", dtype, [4])
    else:
        model.initializer(array if route == "initializer" else [1.0], "z")
    if route == "set_initializer":
        model.set_initializer("z", array)
    onnx.checker.check_model(model.to_proto(), full_check=True)
