"""What each operator version changed. Importing a family registers its rules."""

from modeleditor._editing.opsets.families import (  # noqa: F401
    attention,
    control,
    element_types,
    elementwise,
    indexing,
    normalization,
    padding,
    pooling,
    products,
    quantization,
    reductions,
    resizing,
    sampling,
    shapes,
    signals,
)
