{#
Attention for a few queries, whose keys are shared among several workgroups. Each leaves its sums of weighted
values, then their peak and their total weight. Only the keys that the query sees are read.
#}
{% from "indexing.wgsl" import unravel %}
{% include "attention/scoring.wgsl" %}
{% set team = workgroup_size %}
{% set each = (value_size + team - 1) // team %}
var<workgroup> query: array<vec4<f32>, {{ key_size // 4 }}>;
var<workgroup> scores: array<f32, {{ team }}>;
var<workgroup> weights: array<f32, {{ team }}>;
var<workgroup> span: vec2<u32>;

// g0 to g3 are batch, head, query and piece.
fn run(group: u32, lane: u32) {
  {{ unravel("g", "group", grid) }}
  if (lane == 0u) {
    let visible = visible_keys(g0, g2);
    let share = (max(visible.y, visible.x) - visible.x + {{ grid[3] }} - 1u) / {{ grid[3] }};
    span = min(visible.x + vec2(g3, g3 + 1u) * share, vec2(visible.y));
  }
  let own = u.q_offset + g0 * {{ q_strides[0] }} + g1 * {{ q_strides[1] }} + g2 * {{ q_strides[2] }};
  for (var c = lane; c < {{ key_size // 4 }}u; c += {{ team }}u) { query[c] = load4_q(own + 4u * c) * u.scale; }
  let keys = workgroupUniformLoad(&span);
  let k = u.k_offset + g0 * {{ k_strides[0] }} + g1 / u.heads_per_key * {{ k_strides[1] }};
  let v = u.v_offset + g0 * {{ v_strides[0] }} + g1 / u.heads_per_key * {{ v_strides[1] }};
  var peak = HIDDEN;
  var total = 0.0;
  var sums = array<f32, {{ each }}>();

  for (var start = keys.x; start < keys.y; start += {{ team }}u) {
    let count = min(keys.y - start, {{ team }}u);
    var score = HIDDEN;
    if (lane < count) {
      var products = vec4(0.0);
      for (var c = 0u; c < {{ key_size // 4 }}u; c++) {
        products = fma(query[c], load4_k(k + (start + lane) * {{ k_strides[2] }} + 4u * c), products);
      }
      score = biased(capped(products.x + products.y + products.z + products.w), mask_at(g0, g1, g2, start + lane));
    }
    scores[lane] = score;
    workgroupBarrier();
    var higher = peak;
    for (var key = 0u; key < count; key++) { higher = max(higher, scores[key]); }
    weights[lane] = weight(score, higher);
    workgroupBarrier();
    let kept = weight(peak, higher);
    peak = higher;
    total *= kept;
    {% for part in range(each) %}sums[{{ part }}] *= kept; {% endfor +%}
    for (var key = 0u; key < count; key++) {
      total += weights[key];
      {% for part in range(each) %}
      sums[{{ part }}] += weights[key] * load_v(v + (start + key) * {{ v_strides[2] }} + min(lane + {{ part * team }}u, {{ value_size - 1 }}u));
      {% endfor %}
    }
  }

  let first = group * {{ value_size + 2 }}u;
  {% for part in range(each) %}
  if (lane + {{ part * team }}u < {{ value_size }}u) { store_pieces(first + lane + {{ part * team }}u, sums[{{ part }}]); }
  {% endfor %}
  if (lane == 0u) {
    store_pieces(first + {{ value_size }}u, peak);
    store_pieces(first + {{ value_size + 1 }}u, total);
  }
}
