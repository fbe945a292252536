{% from "indexing.wgsl" import unravel, offset %}
{% set four = "4" if width == 4 else "" %}
fn run(thread: u32) {
  let i = thread * {{ width }}u;
  {{ unravel("g", "i", grid) }}
  let start = u32(load_extents(2u * g0 + u.is_shared));
  var value = {{ "vec4(0.0)" if four else "0.0" }};
  if (g2 < start) {
    {% if past is defined %}
    value = load{{ four }}_past(u.past_offset + {{ offset("g", past_strides) }});
    {% endif %}
  } else if ({{ "g2 < u32(load_extents(2u * g0 + 1u))" if drops_padding else "g2 - start < u.count" }}) {
    value = load{{ four }}_fresh(u.fresh_offset + {{ offset("g", fresh_strides) }} - start * {{ fresh_strides[2] }});
  }
  store{{ four }}_present(i, value);
}
