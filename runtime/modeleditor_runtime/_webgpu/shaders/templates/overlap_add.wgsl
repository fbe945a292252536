{# The second half of ConvTranspose. `spread` is [image, filter, *tap, *input position]. #}
{% from "indexing.wgsl" import unravel %}
{% set axes = range(sizes | length) %}
fn run(i: u32) {
  {{ unravel("g", "i", grid) }}
  {% for axis in axes %}
  let target{{ axis }} = i32(g{{ axis + 3 }} + {{ pads[axis] }});
  let last{{ axis }} = min(target{{ axis }} / i32({{ strides[axis] }}), i32({{ sizes[axis] }}) - 1);
  {% endfor %}
  var total = {{ "select(0.0, load_bias(g2), g0 == 0u)" if bias is defined else "0.0" }};
  for (var n = g0 * u.piece_length; n < min((g0 + 1u) * u.piece_length, u.candidates); n++) {
    {{ unravel("back", "n", reach) }}
    var tap = g1 * {{ grid[2] }} + g2;
    var position = 0u;
    var lands = true;
    {% for axis in axes %}
    {
      let source = last{{ axis }} - i32(back{{ axis }});
      let distance = u32(target{{ axis }} - source * i32({{ strides[axis] }}));
      let along = distance{{ " / " ~ dilations[axis] if dilated }};
      lands &= source >= 0 && along < {{ kernel_sizes[axis] }} && along * {{ dilations[axis] }} == distance;
      tap = tap * {{ kernel_sizes[axis] }} + along;
      position = position * {{ sizes[axis] }} + u32(source);
    }
    {% endfor %}
    if (lands) { total += load_spread(tap * {{ sizes | join(" * ") }} + position); }
  }
  store_y(i, total);
}
