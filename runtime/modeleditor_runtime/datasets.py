"""onnxruntime's example models, which its tutorials load."""

from ._environment import real_onnxruntime_folder


def get_example(name: str) -> str:
    """The path of that file in the installed onnxruntime."""
    folder = real_onnxruntime_folder()
    if folder is None:
        raise FileNotFoundError(f"the example {name!r} comes with onnxruntime, which is not installed")
    path = folder / "datasets" / name
    if not path.is_file():
        raise FileNotFoundError(f"onnxruntime has no example {name!r}")
    return str(path)
