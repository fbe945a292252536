{# What surrounds every kernel: its uniforms, an accessor for each tensor, and the entry point. #}
struct Uniforms {
{% for name, kind in key.uniforms %}
  {% if kind is string %}
  {{ name }}: {{ kind }},
  {% else %}
  {% for index in range(kind) %}{{ name }}_{{ index }}: u32, {% endfor +%}
  {% endif %}
{% endfor %}
}
@group(0) @binding(0) var<uniform> u: Uniforms;

{% set next = namespace(binding=1) %}
{% for t in key.bindings %}
{% set name, bits = t.name, t.element.bits %}
{% set stored = "u32" if t.packed else t.type %}
{% set item = "atomic<u32>" if t.access == "atomic" else "vec4<%s>" % stored if t.vec4 else stored %}
{% set per_part = key.part_size // (4 * t.element.words) %}
{% set fours = t.type in ("f32", "i32", "u32") %}
alias {{ name }}_type = {{ t.type }};
{% for part in range(t.parts) %}
@group(0) @binding({{ next.binding }})
var<storage, {{ "read" if t.access == "read" else "read_write" }}> {{ name }}_data{{ part or "" }}: array<{{ item }}>;
{% set next.binding = next.binding + 1 %}
{% endfor %}
{% if t.access != "atomic" %}
fn {{ name }}_stored(i: u32) -> {{ stored }} {
  {% if t.parts == 0 %}
  let first = u.{{ name }}_in_bundle + i * {{ t.element.words }}u;
  return bitcast<{{ stored }}>({{ "vec%d" % t.element.words if t.element.words > 1 }}(
    {% for word in range(t.element.words) %}load_bundle(first + {{ word }}u){{ ", " if not loop.last }}{% endfor %}));
  {% elif t.vec4 %}
  return {{ name }}_data[i >> 2u][i & 3u];
  {% else %}
  {% for part in range(t.parts - 1, 0, -1) %}
  if (i >= {{ part * per_part }}u) { return {{ name }}_data{{ part }}[i - {{ part * per_part }}u]; }
  {% endfor %}
  return {{ name }}_data[i];
  {% endif %}
}
{% if t.packed %}
fn decode_{{ name }}_field(word: u32) -> {{ t.type }} {
  let bits = word & {{ 2 ** bits - 1 }}u;
  return {{ t.element.decode }};
}
{% endif %}
fn load_{{ name }}(i: u32) -> {{ t.type }} {
  {% if t.packed %}
  return decode_{{ name }}_field({{ name }}_stored(i / {{ 32 // bits }}u) >> (i % {{ 32 // bits }}u * {{ bits }}u));
  {% else %}
  return {{ name }}_stored(i);
  {% endif %}
}
{% if fours %}
fn load4_{{ name }}(i: u32) -> vec4<{{ t.type }}> {
  {% if t.vec4 %}
  return {{ name }}_data[i >> 2u];
  {% elif t.packed and t.aligned %}
  {% for word in range((bits + 7) // 8) %}
  let word{{ word }} = {{ name }}_stored(i / {{ 32 // bits }}u + {{ word }}u) >> (i % {{ 32 // bits }}u * {{ bits }}u);
  {% endfor %}
  return vec4({% for c in range(4) %}decode_{{ name }}_field(word{{ c * bits // 32 }} >> {{ c * bits % 32 }}u), {% endfor %});
  {% else %}
  return vec4(load_{{ name }}(i), load_{{ name }}(i + 1u), load_{{ name }}(i + 2u), load_{{ name }}(i + 3u));
  {% endif %}
}
{% endif %}
{% endif %}
{% if t.access == "write" %}
fn round_{{ name }}(value: {{ t.type }}) -> {{ t.type }} {
  {% if bits < 32 %}
  let bits = ({{ t.element.encode }}) & {{ 2 ** bits - 1 }}u;
  return {{ t.element.decode }};
  {% else %}
  return value;
  {% endif %}
}
{% if t.packed %}
fn encode_{{ name }}_field(value: {{ t.type }}) -> u32 { return ({{ t.element.encode }}) & 0xffffu; }
fn store_{{ name }}_word(i: u32, word: u32) {
  {% for part in range(t.parts - 1, 0, -1) %}
  if (i >= {{ part * per_part }}u) { {{ name }}_data{{ part }}[i - {{ part * per_part }}u] = word; return; }
  {% endfor %}
  {{ name }}_data[i] = word;
}
{% elif not t.vec4 %}
fn store_{{ name }}(i: u32, value: {{ t.type }}) {
  {% for part in range(t.parts - 1, 0, -1) %}
  if (i >= {{ part * per_part }}u) { {{ name }}_data{{ part }}[i - {{ part * per_part }}u] = round_{{ name }}(value); return; }
  {% endfor %}
  {{ name }}_data[i] = round_{{ name }}(value);
}
{% endif %}
{% if fours %}
fn store4_{{ name }}(i: u32, v: vec4<{{ t.type }}>) {
  {% if t.packed %}
  store_{{ name }}_word(i >> 1u, encode_{{ name }}_field(v.x) | (encode_{{ name }}_field(v.y) << 16u));
  store_{{ name }}_word((i >> 1u) + 1u, encode_{{ name }}_field(v.z) | (encode_{{ name }}_field(v.w) << 16u));
  {% elif t.vec4 %}
  {{ name }}_data[i >> 2u] = vec4(round_{{ name }}(v.x), round_{{ name }}(v.y), round_{{ name }}(v.z), round_{{ name }}(v.w));
  {% else %}
  store_{{ name }}(i, v.x); store_{{ name }}(i + 1u, v.y); store_{{ name }}(i + 2u, v.z); store_{{ name }}(i + 3u, v.w);
  {% endif %}
}
{% endif %}
{% endif %}
{% if name == "status" %}
fn fault() { store_status(0u, u.fault_number); }
{% endif %}

{% endfor %}
{{ kernel }}

@compute @workgroup_size({{ key.workgroup_size }})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
  let place = id.y * u.grid_width + id.x;
  if (place >= u.grid_size) { return; }
  let group = u.grid_first + place;
  {% if key.per_thread %}
  let thread = group * {{ key.workgroup_size }}u + lane;
  if (thread < u.grid_count) { run(thread); }
  {% else %}
  run(group, lane);
  {% endif %}
}
