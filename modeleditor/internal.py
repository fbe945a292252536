"""What the sibling packages use beyond the public names. It promises users nothing."""

from modeleditor._editing.forms.registry import Form, all_forms, forms_for
from modeleditor._files.file_sets import Companion, files_named_by
from modeleditor._files.files import atomic_write, real_place, require_writable_place, resolve_inside
from modeleditor._files.loading import read_ir
from modeleditor._files.saving import named_tensors, write_ir
from modeleditor._formulas.terms import Declined
from modeleditor._graph.dlpack import from_dlpack, to_dlpack
from modeleditor._graph.expansion import require_densifiable, require_expandable, tensors_in_use
from modeleditor._graph.graphs import (
    Copier,
    all_graphs,
    fed_inputs,
    is_used,
    node_label,
    reads,
    release_graph,
    release_weights,
    subgraphs,
    walk,
    with_header,
)
from modeleditor._graph.guards import Watch, in_users_memory
from modeleditor._graph.mapping import map_file
from modeleditor._graph.schemas import find_schema, latest_version
from modeleditor._graph.sizes import (
    common_scale,
    onnx_slice,
    proportional_length,
    range_length,
    scaled_length,
    window_count,
)
from modeleditor._graph.specs import (
    Spec,
    either,
    ir_shape,
    kind_of,
    refine,
    set_spec,
    spec_of,
    type_string,
    write_type,
)
from modeleditor._graph.storage import (
    SparseTensor,
    as_tensor,
    guard_of,
    own_copy,
    shared_tensor,
    weight_label,
)
from modeleditor._inference.bodies import has_body, has_formula, schema_function
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, Elements, constant_attribute, constant_of
from modeleditor._inference.engine import Inference, infer_graph
from modeleditor._inference.tracing import FORMULA_OPSETS
from modeleditor._model.model import editable, simplify_with, snapshot
from modeleditor._model.reforming import Patch, Survey, name_nodes, restore_names
from modeleditor._rewrites.budget import Budget
from modeleditor._rewrites.folding import Folder, drop_identity
from modeleditor._rewrites.matching import FUSED_TYPES, Matcher, operands, other_operand, permutation, scalar
from modeleditor._rewrites.precision import Retyping, reads_any_type, retyped, retyping
from modeleditor._rewrites.rewriter import OPSET, Rewriter, UniqueNames, detach, remove_if_unused
from modeleditor._rewrites.rules.duplicates import merge_duplicates
from modeleditor._rewrites.rules.gelu import gelu
from modeleditor._rewrites.rules.normalisation import layer_norm, rms_norm
from modeleditor._rewrites.rules.padding import filler_of, with_pads_added
from modeleditor._rewrites.rules.transposes import transpose_merging
from modeleditor._rewrites.rules.weights import conv_batch_norm
from modeleditor._rewrites.shapes import ShapeTracker, entries_of, user_dimension
from modeleditor._rewrites.simplifying.rounds import SIMPLIFY_RULES
from modeleditor._rewrites.values import (
    array_of,
    as_text,
    constant_array,
    is_random,
    numpy_type,
    static_shape,
)
from modeleditor._terminal import printable
