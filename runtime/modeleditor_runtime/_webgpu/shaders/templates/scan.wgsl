{# A thread walks one block of one row. It `stores` the total "before" or "after" each element, or the block's "total". #}
{% from "indexing.wgsl" import unravel, offset %}
alias State = {{ state }};
fn lift(x: x_type) -> State { return {{ lift }}; }
fn combine(a: State, b: State) -> State { return {{ combine }}; }
fn finish(a: State) -> y_type { return {{ finish }}; }

fn run(job: u32) {
  let block = job / u.rows;
  let row = job - block * u.rows;
  {{ unravel("axis", "row", sizes) }}
  let x_row = u.x_offset + {{ offset("axis", x_strides) }};
  let y_row = u.y_offset + {{ offset("axis", y_strides) }};
  var total: State = {{ identity }};
  {% if carries is defined %}
  if (block > 0u) { total = load_carries(row * (u.blocks - 1u) + block - 1u); }
  {% endif %}
  let end = min((block + 1u) * {{ block }}u, u.length);
  for (var i = block * {{ block }}u; i < end; i++) {
    {% if segments is defined %}
    let label = u.segments_offset + i * u.segments_step;
    if (i > 0u && load_segments(label) != load_segments(label - u.segments_step)) { total = {{ identity }}; }
    {% endif %}
    {% if stores == "before" %}
    store_y(y_row + i * u.y_step, finish(total));
    {% endif %}
    total = combine(total, lift(load_x(x_row + i * u.x_step)));
    {% if stores == "after" %}
    store_y(y_row + i * u.y_step, finish(total));
    {% endif %}
  }
  {% if stores == "total" %}
  store_y(y_row + block * u.y_step, finish(total));
  {% endif %}
}
