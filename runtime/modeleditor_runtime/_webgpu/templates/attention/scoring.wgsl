{# From a query-key product to a score, and which keys a query sees. #}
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

fn capped(scaled: f32) -> f32 { return {{ "u.softcap * stable_tanh(scaled / u.softcap)" if softcap else "scaled" }}; }

fn biased(score: f32, batch: u32, head: u32, query: u32, key: u32) -> f32 {
  {% if bias is defined %}
  let strides = vec4({{ bias_strides | join(", ") }});
  return score + load_bias(u.bias_offset + batch * strides.x + head * strides.y + query * strides.z + key * strides.w);
  {% else %}
  return score;
  {% endif %}
}

// A sink is one more score, which has no value.
fn sink(head: u32) -> f32 { return {{ "load_sinks(head)" if sinks is defined else "-infinity()" }}; }

fn is_hidden(score: f32) -> bool { return bitcast<u32>(score) == 0xff800000u; }

fn weight(score: f32, peak: f32) -> f32 { return select(exponential(score - peak), 0.0, is_hidden(score)); }

fn reciprocal_total(total: f32) -> f32 {
  return select(1.0 / total, {{ "0.0" if zero_when_masked else "not_a_number()" }}, bitcast<u32>(total) == 0u);
}
