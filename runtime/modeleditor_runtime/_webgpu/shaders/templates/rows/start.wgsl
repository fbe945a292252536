{# Declares NAME_row, the offset of row `row`, for each of the `operands`. #}
{% from "indexing.wgsl" import unravel, offset %}
  {{ unravel("outer", "row", row_sizes) }}
{% for name in operands %}
  let {{ name }}_row = u.{{ name }}_offset + {{ offset("outer", lists[name ~ "_strides"]) }};
{% endfor %}
