{#
Attention in one pass, without a matrix of scores. `parts` threads share the channels of a query and
its running result, so that these fit their registers. Their workgroup stages `tile` keys and values at a
time. Head sizes count vec4s.
#}
{% from "indexing.wgsl" import unravel %}
{% include "attention/scoring.wgsl" %}
var<workgroup> k_tile: array<vec4<f32>, {{ tile * key_size }}>;
var<workgroup> v_tile: array<vec4<f32>, {{ tile * value_size }}>;
{% set queries, own_keys, own_values = workgroup_size // parts, key_size // parts, value_size // parts %}
{% if parts > 1 %}
var<workgroup> shares: array<f32, {{ tile * workgroup_size }}>;
{% endif %}
var<workgroup> span: vec2<u32>;

{% macro at(name, head, position) -%}
{% set strides = lists[name ~ "_strides"] -%}
u.{{ name }}_offset + g0 * {{ strides[0] }} + {{ head }} * {{ strides[1] }} + {{ position }} * {{ strides[2] }}
{%- endmacro %}

fn run(group: u32, lane: u32) {
  {{ unravel("g", "group", grid) }}
  let first_query = g2 * {{ queries }}u;
  let member = lane % {{ queries }}u;
  let part = lane / {{ queries }}u;
  let query = min(first_query + member, u.queries - 1u);
  let shared_head = g1 / u.heads_per_key;
  let visible = visible_keys(g0, query);
  if (lane == 0u) {
    span = vec2(visible.x, visible_keys(g0, min(first_query + {{ queries - 1 }}u, u.queries - 1u)).y);
  }
  let keys = workgroupUniformLoad(&span);
  {% for c in range(own_keys) %}
  let query{{ c }} = load4_q({{ at("q", "g1", "query") }} + part * {{ 4 * own_keys }}u + {{ 4 * c }}u) * u.scale;
  {% endfor %}
  {% for c in range(own_values) %}
  var sum{{ c }} = vec4(0.0);
  {% endfor %}
  var peak = sink(g1);
  var total = weight(peak, peak);

  for (var start = keys.x; start < keys.y; start += {{ tile }}u) {
    {% for name, size in (("k", key_size), ("v", value_size)) %}
    {% for first in range(0, tile * size, workgroup_size) %}
    if (lane + {{ first }}u < {{ tile * size }}u) {
      let slot = lane + {{ first }}u;
      let key = min(start + slot / {{ size }}u, keys.y - 1u);
      {{ name }}_tile[slot] = load4_{{ name }}({{ at(name, "shared_head", "key") }} + slot % {{ size }}u * 4u);
    }
    {% endfor %}
    {% endfor %}
    workgroupBarrier();
    for (var key = max(start, visible.x); key < min(start + {{ tile }}u, visible.y); key++) {
      let slot = key - start;
      var products = vec4(0.0);
      {% for c in range(own_keys) %}
      products = fma(query{{ c }}, k_tile[slot * {{ key_size }}u + part * {{ own_keys }}u + {{ c }}u], products);
      {% endfor %}
      {% if parts > 1 %}
      shares[slot * {{ workgroup_size }}u + lane] = products.x + products.y + products.z + products.w;
    }
    workgroupBarrier();
    for (var key = max(start, visible.x); key < min(start + {{ tile }}u, visible.y); key++) {
      let slot = key - start;
      let product = {% for other in range(parts) %}shares[slot * {{ workgroup_size }}u + {{ other * queries }}u + member]{{ " + " if not loop.last }}{% endfor %};
      {% else %}
      let product = products.x + products.y + products.z + products.w;
      {% endif %}
      let score = biased(capped(product), mask_at(g0, g1, query, key));
      let higher = max(peak, score);
      let kept = weight(peak, higher);
      let added = weight(score, higher);
      peak = higher;
      total = total * kept + added;
      {% for c in range(own_values) %}
      sum{{ c }} = sum{{ c }} * kept + added * v_tile[slot * {{ value_size }}u + part * {{ own_values }}u + {{ c }}u];
      {% endfor %}
    }
    workgroupBarrier();
  }

  if (first_query + member < u.queries) {
    let factor = reciprocal_total(total);
    {% for c in range(own_values) %}
    store4_y({{ at("y", "g1", "query") }} + part * {{ 4 * own_values }}u + {{ 4 * c }}u, sum{{ c }} * factor);
    {% endfor %}
  }
}
