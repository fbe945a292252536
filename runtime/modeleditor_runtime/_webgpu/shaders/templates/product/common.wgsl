{# What both product kernels share: arithmetic, the left operand, the place of a workgroup, and the epilogue. #}
{% from "indexing.wgsl" import unravel, offset %}
{% set wide = y.type == "vec2<u32>" %}
alias Number = y_type;
alias Four = {{ "array<Number, 4>" if wide else "vec4<Number>" }};

fn add(a: Four, b: Four) -> Four {
  return {% if wide %}Four({% for c in range(4) %}add64(a[{{ c }}], b[{{ c }}]), {% endfor %}){% else %}a + b{% endif %};
}

fn multiply_add(a: Number, b: Four, sum: Four) -> Four {
  {% if wide %}
  return add(sum, Four({% for c in range(4) %}mul64(a, b[{{ c }}]), {% endfor %}));
  {% elif y.type == "f32" %}
  return fma(Four(a), b, sum);
  {% else %}
  return a * b + sum;
  {% endif %}
}

struct Job {
  piece: u32, row_tile: u32, column_tile: u32,
  first_tap: u32, end_tap: u32, first_k: u32, end_k: u32,
  left: u32, right: u32, y: u32,
  {% for name, _ in operands %}{{ name }}: u32, {% endfor +%}
}

fn job_of(group: u32) -> Job {
  {{ unravel("g", "group", grid) }}
  {{ unravel("batch", "g2", batch_sizes) }}
  let piece = g0 * {{ grid[1] }} + g1;
  return Job(
    piece, g4, g3,
    g0 * u.tap_piece, min((g0 + 1u) * u.tap_piece, u.taps),
    g1 * u.depth_piece, min((g1 + 1u) * u.depth_piece, u.depth),
    u.left_offset + {{ offset("batch", left_strides[:-3]) }},
    {{ offset("batch", right_batch_strides) }},
    u.y_offset + piece * u.piece_size + {{ offset("batch", y_strides[:-2]) }},
    {% for name, _ in operands %}
    u.{{ name }}_offset + {{ offset("batch", lists[name ~ "_strides"][:-2]) }},
    {% endfor %}
  );
}

// Rows and columns past the edge repeat the last one, and are not stored.
fn left_row(job: Job, row: u32) -> u32 { return job.left + min(row, u.rows - 1u) * {{ left_strides[-3] }}; }

fn left_step(tap: u32, k: u32) -> u32 { return tap * {{ left_strides[-2] }} + k * {{ left_strides[-1] }}; }

fn left_one(at: u32) -> Number { return Number(load_left(at)); }

fn left_four(at: u32) -> Four {
  {% if left.aligned %}
  return Four(load4_left(at));
  {% else %}
  return Four({% for c in range(4) %}left_one(at + {{ c }}u * {{ left_strides[-1] }}), {% endfor %});
  {% endif %}
}

fn clamped_columns(first: u32) -> vec4<u32> { return min(first + vec4(0u, 1u, 2u, 3u), vec4(u.columns - 1u)); }

{#
A source defines:
  columns_at(batch_offset, first_column) -> Columns     once per thread
  cursor_at(Columns, tap) -> Cursor                     once per tap
  depth_at(tap) -> u32
  fetch(Cursor, k) -> u32 or a vector, shared by the steps that follow k
  right_four(Cursor, fetched, k) -> Four
#}
{% include "product/" ~ source ~ ".wgsl" %}

fn finish(product: Number{% for name, _ in operands %}, {{ name }}: {{ name }}_type{% endfor %}) -> Number {
  {{ statements }}
  return {{ formula }};
}

fn store_row(job: Job, row: u32, first: u32, sums: Four) {
  let columns = clamped_columns(first);
  {% for name, varies in operands %}
  let {{ name }}_row = job.{{ name }} + row * {{ lists[name ~ "_strides"][-2] }};
  {% if not varies %}
  let {{ name }} = load_{{ name }}({{ name }}_row);
  {% endif %}
  {% endfor %}
  {% for c in range(4) %}
  let result{{ c }} = finish(sums[{{ c }}]{% for name, varies in operands %}, {% if varies -%}
    load_{{ name }}({{ name }}_row + columns[{{ c }}] * {{ lists[name ~ "_strides"][-1] }})
  {%- else %}{{ name }}{% endif %}{% endfor %});
  {% endfor %}
  let at = job.y + row * {{ y_strides[-2] }};
  {% if y.aligned %}
  if (first < u.columns) { store4_y(at + first, vec4(result0, result1, result2, result3)); }
  {% else %}
  {% for c in range(4) %}
  if (first + {{ c }}u < u.columns) { store_y(at + columns[{{ c }}] * {{ y_strides[-1] }}, result{{ c }}); }
  {% endfor %}
  {% endif %}
}
