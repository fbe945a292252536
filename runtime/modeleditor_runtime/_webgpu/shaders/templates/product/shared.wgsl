{# For hardware: a workgroup stages a tile of each operand in workgroup memory, then multiplies from there. #}
{% include "product/common.wgsl" %}
{% set rows, lanes, stack, step = layout.rows, layout.lanes, layout.stack, layout.step %}
{% set quads = step // 4 %}
{% set left_count = rows * stack * quads %}
var<workgroup> left_tile: array<Four, {{ left_count }}>; // [row][k / 4]
var<workgroup> right_tile: array<Four, {{ step * lanes }}>; // [k][column / 4]

fn left_before(end: u32, row: u32, tap: u32, k: u32) -> Four {
  if (k + 4u <= end) { return left_four(row + left_step(tap, k)); }
  var tail = Four();
  {% for c in range(3) %}
  if (k + {{ c }}u < end) { tail[{{ c }}] = left_one(row + left_step(tap, k + {{ c }}u)); }
  {% endfor %}
  return tail;
}

fn run(group: u32, lane: u32) {
  let job = job_of(group);
  let across = lane % {{ lanes }}u;
  let down = lane / {{ lanes }}u;
  let tile_row = job.row_tile * {{ rows * stack }}u;
  let first_row = tile_row + down * {{ rows }}u;
  let first_column = (job.column_tile * {{ lanes }}u + across) * 4u;
  let columns = columns_at(job.right, first_column);
  {% for r in range(rows) %}
  var sum{{ r }} = Four();
  {% endfor %}

  for (var tap = job.first_tap; tap < job.end_tap; tap++) {
    let cursor = cursor_at(columns, tap);
    let end = min(job.end_k, depth_at(tap));
    for (var start = job.first_k; start < end; start += {{ step }}u) {
      {% for first in range(0, left_count, workgroup_size) %}
      if (lane + {{ first }}u < {{ left_count }}u) {
        let slot = lane + {{ first }}u;
        left_tile[slot] = left_before(end, left_row(job, tile_row + slot / {{ quads }}u), tap, start + slot % {{ quads }}u * 4u);
      }
      {% endfor %}
      {% for first in range(0, step, stack) %}
      {
        let k = start + down + {{ first }}u;
        var right = Four();
        if (k < end) { right = right_four(cursor, fetch(cursor, k), k); }
        right_tile[lane + {{ first * lanes }}u] = right;
      }
      {% endfor %}
      workgroupBarrier();
      {% for quad in range(quads) %}
      {
        {% for c in range(4) %}
        let right{{ c }} = right_tile[{{ (4 * quad + c) * lanes }}u + across];
        {% endfor %}
        {% for r in range(rows) %}
        let left{{ r }} = left_tile[down * {{ rows * quads }}u + {{ r * quads + quad }}u];
        {% for c in range(4) %}
        sum{{ r }} = multiply_add(left{{ r }}[{{ c }}], right{{ c }}, sum{{ r }});
        {% endfor %}
        {% endfor %}
      }
      {% endfor %}
      workgroupBarrier();
    }
  }
  {% include "product/store.wgsl" %}
}
