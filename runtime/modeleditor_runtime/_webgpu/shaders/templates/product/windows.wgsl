{# The windows of an image, never written out: a column is an output position, and k is a channel. #}
{% from "indexing.wgsl" import unravel %}
{% set axes = range(output_sizes | length) %}
struct Columns { image: u32, {% for axis in axes %}corner{{ axis }}: vec4<u32>, {% endfor %} }
struct Cursor { at: vec4<u32>, inside: vec4<bool> }

fn columns_at(batch: u32, first: u32) -> Columns {
  {{ unravel("output", "clamped_columns(first)", output_sizes) }}
  return Columns(u.right_offset + batch, {% for axis in axes %}output{{ axis }} * {{ window_strides[axis] }} - {{ pads[axis] }}, {% endfor %});
}

fn cursor_at(columns: Columns, tap: u32) -> Cursor {
  {{ unravel("tap", "tap", kernel_sizes) }}
  var at = vec4(0u);
  var inside = vec4(true);
  {% for axis in axes %}
  // A position in the leading padding wraps round to a large one.
  let position{{ axis }} = columns.corner{{ axis }} + tap{{ axis }} * {{ dilations[axis] }};
  inside &= position{{ axis }} < vec4({{ image_sizes[axis] }});
  at += position{{ axis }} * {{ image_strides[axis] }};
  {% endfor %}
  return Cursor(columns.image + select(vec4(0u), at, inside), inside);
}

fn depth_at(tap: u32) -> u32 { return u.depth; }

fn fetch(cursor: Cursor, k: u32) -> u32 { return 0u; }

fn right_four(cursor: Cursor, fetched: u32, k: u32) -> Four {
  let at = cursor.at + k * u.channel_stride;
  return select(Four(), Four({% for c in range(4) %}Number(load_right(at[{{ c }}])), {% endfor %}), cursor.inside);
}
