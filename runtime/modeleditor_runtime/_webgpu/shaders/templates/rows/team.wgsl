{#
A row's threads: one, or a whole workgroup of `team`. Defines team_sum and team_max, which every thread of
the team must call, and calls the kernel's `run_row(row, lane)`.
#}
{% if team > 1 %}
var<workgroup> shares: array<f32, {{ team }}>;
{% endif %}
{% for name, combine, by_subgroup in [("sum", "%s + %s", "subgroupAdd"), ("max", "max(%s, %s)", "subgroupMax")] %}
fn team_{{ name }}(value: f32, lane: u32) -> f32 {
  {% if team == 1 %}
  return value;
  {% else %}
  workgroupBarrier();
  shares[lane] = value;
  workgroupBarrier();
  {% if subgroups %}
  // Each subgroup sums all shares for itself, so it does not matter which lanes form one.
  let place = subgroupExclusiveAdd(1u);
  let width = subgroupAdd(1u);
  var total = shares[place];
  for (var other = place + width; other < {{ team }}u; other += width) { total = {{ combine % ("total", "shares[other]") }}; }
  return {{ by_subgroup }}(total);
  {% else %}
  if (lane < 8u) {
    var total = shares[lane];
    for (var other = lane + 8u; other < {{ team }}u; other += 8u) { total = {{ combine % ("total", "shares[other]") }}; }
    shares[lane] = total;
  }
  workgroupBarrier();
  var total = shares[0];
  for (var other = 1u; other < 8u; other++) { total = {{ combine % ("total", "shares[other]") }}; }
  return total;
  {% endif %}
  {% endif %}
}
{% endfor %}

{% if team > 1 %}
fn run(row: u32, lane: u32) { run_row(row, lane); }
{% else %}
fn run(row: u32) { run_row(row, 0u); }
{% endif %}
