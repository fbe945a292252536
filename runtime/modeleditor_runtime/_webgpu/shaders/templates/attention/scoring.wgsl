{# From a query-key product to a score, and which keys a query sees. #}
// The score of a key that does not count: the lowest float, which no other score is allowed to be.
const HIDDEN = -0x1.fffffep127f;

fn visible_keys(batch: u32, query: u32) -> vec2<u32> {
  {% if extents is defined %}
  let position = load_extents(2u * batch) + i32(query);
  let end = min(load_extents(2u * batch + 1u), i32(u.key_limit));
  {% else %}
  let position = i32(u.start + query);
  let end = i32(u.key_limit);
  {% endif %}
  return vec2<u32>(max(vec2(position - i32(u.behind), min(position + i32(u.ahead) + 1, end)), vec2(0)));
}

fn capped(scaled: f32) -> f32 {
  return {{ "u.softcap * stable_tanh(bounded_quotient(scaled, u.softcap))" if softcap else "scaled" }};
}

// What the masks add, and an eighth of it that stays finite: -1.4e38 stands for minus infinity.
fn mask_at(batch: u32, head: u32, query: u32, key: u32) -> vec2<f32> {
  var mask = vec2(0.0);
  {% for name in ("bias", "padding") if name in tensors %}
  {% set strides = lists[name ~ "_strides"] %}
  let {{ name }} = load_{{ name }}(u.{{ name }}_offset + batch * {{ strides[0] }} + head * {{ strides[1] }}
    + query * {{ strides[2] }} + key * {{ strides[3] }});
  {% if tensors[name].element.category == "bool" %}
  mask.y += select(-1.4e38, 0.0, {{ name }} != 0u);
  {% else %}
  mask += vec2({{ name }}, select(0.125 * {{ name }}, -1.4e38, is_minus_inf({{ name }})));
  {% endif %}
  {% endfor %}
  return mask;
}

// Whether the sum of the two would be minus infinity.
fn is_masked(score: f32, mask: vec2<f32>) -> bool { return 0.125 * score + mask.y < 0.125 * HIDDEN; }

fn biased(score: f32, mask: vec2<f32>) -> f32 {
  let sum = score + mask.x;
  return select(keep_nan(sum, max(sum, -0x1.fffffcp127f)), HIDDEN, is_masked(score, mask));
}

// A sink is one more score, which has no value.
fn sink(head: u32) -> f32 {
  {% if sinks is defined %}
  let given = load_sinks(head);
  return select(biased(given, vec2(0.0)), HIDDEN, is_minus_inf(given));
  {% else %}
  return HIDDEN;
  {% endif %}
}

fn weight(score: f32, peak: f32) -> f32 {
  return select(exp_of_difference(score, peak), 0.0, bitcast<u32>(score) == bitcast<u32>(HIDDEN));
}

fn reciprocal_total(total: f32) -> f32 {
  return select(1.0 / total, {{ "0.0" if zero_when_masked else "not_a_number()" }}, bitcast<u32>(total) == 0u);
}
