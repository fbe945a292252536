"""Writes the file that `SessionOptions.optimized_model_filepath` asks for."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor import ModelError
from modeleditor.internal import SIMPLIFY_RULES, editable, walk

from .._errors import Fail, InvalidArgument
from .._graph.placement import is_context
from .._options import SessionOptions
from .._simplifying import simplified
from .preparation import disabled_passes

DATA_FILE = "session.optimized_model_external_initializers_file_name"


def save_optimized(source: ir.Model, options: SessionOptions) -> None:
    """The model with the options' dimensions and weights. A session's own fusions are not portable."""
    path = options.optimized_model_filepath
    if any(map(is_context, walk(source.graph))):
        raise InvalidArgument(f"a compiled model, with EPContext nodes, cannot be saved to {path}")
    try:
        model = editable(source)
        if options.graph_optimization_level:
            model, _ = simplified(model, skip=disabled_passes(options).intersection(SIMPLIFY_RULES))
        model.save(path, external_data=options._config.get(DATA_FILE) or None)
    except (ModelError, OSError) as error:
        raise Fail(f"the optimized model cannot be saved to {path}: {error}") from None
