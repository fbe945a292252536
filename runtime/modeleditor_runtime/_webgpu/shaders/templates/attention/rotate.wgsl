{% from "indexing.wgsl" import unravel, offset %}
{# g0 to g3 are batch, head, position and pair. Channels past the turned ones are copied. #}
fn run(thread: u32) {
  {{ unravel("g", "thread", grid) }}
  let source = u.x_offset + {{ offset("g", x_strides[:3]) }};
  let destination = u.y_offset + {{ offset("g", y_strides[:3]) }};
  let turned = g3 < u.pairs;
  {% if interleaved %}
  let channels = 2u * g3 + vec2(0u, 1u);
  {% else %}
  let channels = select(2u * g3 + vec2(0u, 1u), g3 + vec2(0u, u.pairs), turned);
  {% endif %}
  var pair = vec2(load_x(source + channels.x * {{ x_strides[3] }}), load_x(source + min(channels.y, u.size - 1u) * {{ x_strides[3] }}));
  if (turned) {
    {% if positions is defined %}
    let given = load_positions(u.positions_offset + g0 * {{ positions_strides[0] }} + g2 * {{ positions_strides[1] }});
    let position = {{ "i32_from_i64_clamped(given)" if positions.element.category == "int64" else "given" }};
    var row = u32(position) + g2 * u.counting{{ " + select(0u, u.cache_rows, position < 0)" if wrapping }};
    {% if extents is defined %}
    if (row >= u.cache_rows && load_extents(2u * g0) + i32(g2) >= load_extents(2u * g0 + 1u)) { row = 0u; }
    {% endif %}
    if (row >= u.cache_rows) {
      fault();
      return;
    }
    {% endif %}
    {% for name in ("cos", "sin") %}
    {% set strides = lists[name ~ "_strides"] %}
    let {{ name }}_value = load_{{ name }}(u.{{ name }}_offset + g3 * {{ strides[-1] }}
      + {{ "row * " ~ strides[0] if positions is defined else "g0 * %s + g2 * %s" % (strides[0], strides[1]) }});
    {% endfor %}
    pair = vec2(pair.x * cos_value - pair.y * sin_value, pair.x * sin_value + pair.y * cos_value);
  }
  store_y(destination + channels.x * {{ y_strides[3] }}, pair.x);
  if (channels.y < u.size) { store_y(destination + channels.y * {{ y_strides[3] }}, pair.y); }
}
