{#
Reads both operands straight from their buffers. The left address is the same for a whole workgroup, which a
software adapter turns into one scalar load. With slices, threads share the inner dimension: matrix-vector.
#}
{% include "product/common.wgsl" %}
{% set rows, lanes, step, slices = layout.rows, layout.lanes, layout.step, layout.slices %}
{% set k_slices = slices // layout.tap_slices %}
{% if slices > 1 %}
var<workgroup> partial: array<Four, {{ rows * workgroup_size }}>;
{% endif %}

fn run(group: u32, lane: u32) {
  let job = job_of(group);
  let slice = {{ "lane / %du" % lanes if slices > 1 else "0u" }};
  let first_row = job.row_tile * {{ rows }}u;
  let first_column = (job.column_tile * {{ lanes }}u + lane % {{ lanes }}u) * 4u;
  let columns = columns_at(job.right, first_column);
  {% for r in range(rows) %}
  let row{{ r }} = left_row(job, first_row + {{ r }}u);
  var sum{{ r }} = Four();
  {% endfor %}

  for (var tap = job.first_tap + slice / {{ k_slices }}u; tap < job.end_tap; tap += {{ layout.tap_slices }}u) {
    let cursor = cursor_at(columns, tap);
    let end = min(job.end_k, depth_at(tap));
    var k = job.first_k + slice % {{ k_slices }}u * {{ step }}u;
    {% if step > 1 %}
    for (; k + {{ step }}u <= end; k += {{ step * k_slices }}u) {
      let fetched = fetch(cursor, k);
      {% for s in range(0, step, 4) %}
      {
        {% for c in range(4) %}
        let right{{ c }} = right_four(cursor, fetched, k + {{ s + c }}u);
        {% endfor %}
        let along = left_step(tap, k + {{ s }}u);
        {% for r in range(rows) %}
        let left{{ r }} = left_four(row{{ r }} + along);
        {% for c in range(4) %}
        sum{{ r }} = multiply_add(left{{ r }}[{{ c }}], right{{ c }}, sum{{ r }});
        {% endfor %}
        {% endfor %}
      }
      {% endfor %}
    }
    {% endif %}
    {% if step != 4 or not left.aligned or source == "blocks" %}
    for (; k < end; k += {{ k_slices if step == 1 else 1 }}u) {
      let right = right_four(cursor, fetch(cursor, k), k);
      let along = left_step(tap, k);
      {% for r in range(rows) %}
      sum{{ r }} = multiply_add(left_one(row{{ r }} + along), right, sum{{ r }});
      {% endfor %}
    }
    {% endif %}
  }

  {% if slices > 1 %}
  {% for r in range(rows) %}
  partial[{{ r * workgroup_size }}u + lane] = sum{{ r }};
  {% endfor %}
  {% for stride, end in ((4 * lanes, workgroup_size), (lanes, 4 * lanes)) %}
  workgroupBarrier();
  if (lane < {{ stride }}u) {
    for (var other = lane + {{ stride }}u; other < {{ end }}u; other += {{ stride }}u) {
      {% for r in range(rows) %}
      sum{{ r }} = add(sum{{ r }}, partial[{{ r * workgroup_size }}u + other]);
      {% endfor %}
    }
    {% for r in range(rows) if stride > lanes %}
    partial[{{ r * workgroup_size }}u + lane] = sum{{ r }};
    {% endfor %}
  }
  {% endfor %}
  if (slice != 0u) { return; }
  {% endif %}
  {% include "product/store.wgsl" %}
}
