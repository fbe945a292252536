{#
All that a decoding step does before it attends: it finds each sequence's extent, turns queries and keys, and
writes keys and values into their caches. g0 to g3 are batch, head, position and channel, and the heads are
those of the values, the keys and any turned queries. Nothing is written of a sequence that does not fit.
#}
{% from "indexing.wgsl" import unravel %}
{% macro line(name, head) -%}
{% set strides = lists[name ~ "_strides"] -%}
u.{{ name }}_offset + g0 * {{ strides[0] }} + ({{ head }}) * {{ strides[1] }} + g2 * {{ strides[2] }}
{%- endmacro %}
{% for name in ("k", "q") if turned is defined %}
fn turn_{{ name }}(line: u32, channel: u32, row: u32) -> f32 {
  let own = load_{{ name }}(line + channel);
  if (channel >= 2u * u.pairs) { return own; }
  {% if interleaved %}
  let is_first = channel % 2u == 0u;
  let pair = channel / 2u;
  let other = load_{{ name }}(line + (channel ^ 1u));
  {% else %}
  let is_first = channel < u.pairs;
  let pair = select(channel - u.pairs, channel, is_first);
  let other = load_{{ name }}(line + select(pair, pair + u.pairs, is_first));
  {% endif %}
  let sin_value = load_sin(u.sin_offset + row * {{ sin_strides[0] }} + pair * {{ sin_strides[1] }});
  return own * load_cos(u.cos_offset + row * {{ cos_strides[0] }} + pair * {{ cos_strides[1] }}) + select(other, -other, is_first) * sin_value;
}
{% endfor %}
{% macro four_turned(name, head) -%}
vec4({% for c in range(4) %}turn_{{ name }}({{ line(name, head) }}, g3 + {{ c }}u, row), {% endfor %})
{%- endmacro %}

fn run(thread: u32) {
  {{ unravel("g", "thread * 4u", grid) }}
  var end = u32(load_last(g0) + 1);
  var start = end - min({{ grid[2] }}, end);
  if (end > u.longest || start > u.latest{{ " || end > u.cache_rows" if turned is defined }}) {
    fault();
    start = 0u;
    end = 0u;
  }
  if ((g1 | g2 | g3) == 0u) {
    store_extents(2u * g0, i32(start));
    store_extents(2u * g0 + 1u, i32(end));
  }
  let position = start + g2;
  let at = ((g0 * u.heads + g1 % u.heads) * u.capacity + position) * {{ grid[3] }} + g3;
  {% if turned is defined %}
  let row = select(0u, position, position < u.cache_rows);
  if (g1 >= 2u * u.heads) {
    let head = g1 - 2u * u.heads;
    store4_turned(((g0 * ({{ grid[1] }} - 2u * u.heads) + head) * {{ grid[2] }} + g2) * {{ grid[3] }} + g3, {{ four_turned("q", "head") }});
    return;
  }
  {% endif %}
  if (position >= end) { return; }
  if (g1 < u.heads) {
    store4_values(at, load4_v({{ line("v", "g1") }} + g3));
  } else {
    store4_keys(at, {{ four_turned("k", "g1 - u.heads") if turned is defined else "load4_k(%s + g3)" % line("k", "g1 - u.heads") }});
  }
}
