{# Joins the pieces that decode.wgsl leaves. g0 to g3 are batch, head, query and channel. #}
{% from "indexing.wgsl" import unravel, offset %}
{% include "attention/scoring.wgsl" %}
fn run(thread: u32) {
  {{ unravel("g", "thread", grid) }}
  let step = {{ grid[3] }} + 2u;
  let first = thread / {{ grid[3] }} * u.count * step;
  var peak = sink(g1);
  for (var piece = 0u; piece < u.count; piece++) { peak = max(peak, load_pieces(first + (piece + 1u) * step - 2u)); }
  var total = weight(sink(g1), peak);
  var sum = 0.0;
  for (var piece = 0u; piece < u.count; piece++) {
    let end = first + (piece + 1u) * step;
    let share = weight(load_pieces(end - 2u), peak);
    total += share * load_pieces(end - 1u);
    sum += share * load_pieces(end - step + g3);
  }
  store_y(u.y_offset + {{ offset("g", y_strides) }}, sum * reciprocal_total(total));
}
