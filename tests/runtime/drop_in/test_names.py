"""Walks the installed onnxruntime: each of its public names is here with its parameters, or is refused."""

import importlib
import inspect
import re
import types

import pytest

import modeleditor_runtime as rt
from modeleditor_runtime._refusals import REASONS

ort = pytest.importorskip("onnxruntime")

MODULES = [
    "",
    ".backend",
    ".datasets",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
]
ABSENT = {
    "import_capi_exception": "a variable that its import leaves behind",
    "check_and_normalize_provider_args": "a helper of its constructor",
    "make_get_initializer_location_func_wrapper": "a helper of its ModelCompiler",
    "get_session_initializer": "a marker argument of its compiled session",
    "SessionObjectInitializer": "the type of that marker",
}
# Their constructors wrap an object of its compiled layer. Programs use the class methods.
WRAPPERS = {"OrtValue", "SparseTensor", "Session"}
# These have no attributes until they are made.
INSTANCES = {
    "OrtEpContextDataBuffer": lambda: rt.OrtEpContextDataBuffer(1),
}


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def is_its_own(name, member):
    """Not an import of its module."""
    if isinstance(member, types.ModuleType):
        return name in REASONS
    return not callable(member) or (getattr(member, "__module__", None) or "").startswith("onnxruntime")


def pairs():
    for suffix in MODULES:
        theirs = importlib.import_module(f"onnxruntime{suffix}")
        for name, member in public(theirs).items():
            # A compiled class that a Python class wraps is held to the wrapper's members.
            member = getattr(ort, name, member) if isinstance(member, type) else member
            if is_its_own(name, member) and name != "annotations":
                yield suffix, name, member


def forms_of(function):
    """The parameters of each overload, as (name or None if it is positional only, has a default)."""
    if inspect.isfunction(function) or inspect.ismethod(function):
        parameters = inspect.signature(function).parameters.values()
        named = [
            p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name != "self"
        ]
        return [[(p.name, p.kind, p.default is not p.empty) for p in named]]
    forms = []
    for text in re.findall(r"^(?:\d\. )?\w+\((.*)\) -> ", function.__doc__ or "", re.M):
        if "*args" not in text:
            found = re.findall(r"(?:^|, )(\w+): (.*?)(?=, \w+: |$)", text)
            kinds = {True: inspect.Parameter.POSITIONAL_ONLY, False: inspect.Parameter.POSITIONAL_OR_KEYWORD}
            forms.append([(n, kinds[n.startswith("arg")], " = " in rest) for n, rest in found if n != "self"])
    return forms


def call_faults(label, theirs, ours, takes_self):
    """Every call that theirs takes must bind to ours: shortest, in order, and by keywords."""
    for form in forms_of(theirs):
        in_order = [name for name, kind, _ in form if kind != inspect.Parameter.KEYWORD_ONLY]
        only_in_order = [name for name, kind, _ in form if kind == inspect.Parameter.POSITIONAL_ONLY]
        calls = [
            ([name for name, _, has_default in form if not has_default], []),
            (in_order, []),
            (only_in_order, [name for name, _, _ in form if name not in only_in_order]),
        ]
        for positional, keywords in calls:
            try:
                bound = inspect.signature(ours).bind(
                    *["self"] * takes_self, *positional, **{name: name for name in keywords}
                )
            except TypeError as error:
                yield f"{label}: {error}"
                continue
            for name in {*positional, *keywords} - {*only_in_order}:
                if bound.arguments.get(name) != name:
                    yield f"{label}: {name} is not in its place"


def class_faults(name, theirs, ours):
    if issubclass(theirs, Exception):
        yield from [] if issubclass(ours, rt.Error) else [f"{name} is no error of ours"]
    elif hasattr(theirs, "__members__"):
        numbers = [{key: int(value) for key, value in cls.__members__.items()} for cls in (theirs, ours)]
        yield from [] if numbers[0] == numbers[1] else [f"{name}: {numbers}"]
    else:
        if name not in WRAPPERS:
            yield from call_faults(name, theirs.__init__, ours, False)
        has = {*dir(INSTANCES[name]() if name in INSTANCES else ours), *getattr(ours, "__annotations__", ())}
        for member, function in public(theirs).items():
            if member not in has:
                yield f"{name}.{member} is missing"
            elif callable(function) and member not in REASONS:
                takes_self = inspect.isfunction(inspect.getattr_static(ours, member))
                yield from call_faults(f"{name}.{member}", function, getattr(ours, member), takes_self)


def test_every_name_is_here_with_its_parameters():
    faults = set()
    for suffix, name, theirs in pairs():
        ours = getattr(importlib.import_module(f"modeleditor_runtime{suffix}"), name, None)
        if (ours is None) != (name in ABSENT):
            faults.add(
                f"{name} in onnxruntime{suffix} is {'missing' if ours is None else 'no longer absent'}"
            )
        elif isinstance(theirs, type) and name not in {*ABSENT, *REASONS}:
            faults.update(class_faults(name, theirs, ours))
        elif callable(theirs) and name not in {*ABSENT, *REASONS}:
            faults.update(call_faults(name, theirs, ours, False))
    assert sorted(faults) == []


def test_the_walk_notices_a_difference():
    def renamed(self, names, input_feed, run_options=None): ...

    assert list(call_faults("run", ort.InferenceSession.run, renamed, True))
    assert list(call_faults("seed", ort.set_seed, lambda: None, False))
    assert "SessionOptions.add_provider is missing" in class_faults(
        "SessionOptions", ort.SessionOptions, rt.RunOptions
    )


def test_each_refusal_is_of_a_name_of_theirs_and_says_why():
    owners = [rt, rt.capi.onnxruntime_pybind11_state, rt.SessionOptions, rt.SparseTensor, rt.OrtEpDevice]
    theirs = {name for _, name, _ in pairs()}
    theirs |= {name for _, _, cls in pairs() if isinstance(cls, type) for name in public(cls)}
    assert {*REASONS, *ABSENT} <= theirs
    for name, reason in REASONS.items():
        found = [getattr(owner, name) for owner in owners if hasattr(owner, name)]
        assert found
        for refused in found:
            with pytest.raises(NotImplementedError, match=re.escape(reason)):
                refused("anything")
    with pytest.raises(rt.Unsupported, match="model packages"):
        rt.ModelPackage.open("folder")
