{#
A small convolution of each channel with its own filter, over one or two axes. A thread computes `rows` x 4
neighbouring results from one reading of their pixels, and a workgroup stays in one plane.
#}
{% from "indexing.wgsl" import unravel, offset %}
fn finish(product: f32{% for name in operands %}, {{ name }}: {{ name }}_type{% endfor %}) -> f32 {
  {{ statements }}
  return {{ formula }};
}

fn run(group: u32, lane: u32) {
  {{ unravel("g", "group", grid) }}
  let tile = g2 * {{ workgroup_size }}u + lane;
  let top = tile / u.across * {{ rows }}u;
  let left = tile % u.across * 4u;
  if (top >= u.height) { return; }
  {% for tap in range(kernel[0] * kernel[1]) %}
  let w{{ tap }} = load_w(u.w_offset + g1 * {{ w_strides[0] }} + {{ tap // kernel[1] }}u * {{ w_strides[1] }} + {{ tap % kernel[1] }}u * {{ w_strides[2] }});
  {% endfor %}
  {% for row in range(rows) %}
  var sum{{ row }} = vec4(0.0);
  {% endfor %}
  let plane = u.x_offset + {{ offset("g", x_strides[:2]) }};
  {% for down in range((rows - 1) * steps[0] + kernel[0]) %}
  {
    // A position in the leading padding wraps round to a large one.
    let line = top * {{ steps[0] }}u + {{ down }}u - {{ pads[0] }};
    let width = select(0u, {{ image_sizes[1] }}, line < {{ image_sizes[0] }});
    let start = plane + line * {{ x_strides[2] }};
    {% for along in range(3 * steps[1] + kernel[1]) %}
    let at{{ along }} = left * {{ steps[1] }}u + {{ along }}u - {{ pads[1] }};
    let x{{ along }} = select(0.0, load_x(select(plane, start + at{{ along }} * {{ x_strides[3] }}, at{{ along }} < width)), at{{ along }} < width);
    {% endfor %}
    {% for row in range(rows) if 0 <= down - row * steps[0] < kernel[0] %}
    {% for tap in range(kernel[1]) %}
    sum{{ row }} = fma(vec4({% for c in range(4) %}x{{ c * steps[1] + tap }}, {% endfor %}), vec4(w{{ (down - row * steps[0]) * kernel[1] + tap }}), sum{{ row }});
    {% endfor %}
    {% endfor %}
  }
  {% endfor %}
  // The sums shift through one register, so that the epilogue's code exists once.
  for (var g3 = top; g3 < min(top + {{ rows }}u, u.height); g3++) {
    {% for c in range(4) %}
    let column{{ c }} = min(left + {{ c }}u, u.width - 1u);
    let result{{ c }} = finish(sum0[{{ c }}]{% for name in operands %}{% set strides = lists[name ~ "_strides"] %}, load_{{ name }}(u.{{ name }}_offset + {{ offset("g", strides[:2]) }}{% if name != "bias" %} + g3 * {{ strides[2] }} + column{{ c }} * {{ strides[3] }}{% endif %}){% endfor %});
    {% endfor %}
    let at = ((g0 * {{ grid[1] }} + g1) * u.height + g3) * u.width + left;
    {% if y.aligned %}
    store4_y(at, vec4(result0, result1, result2, result3));
    {% else %}
    {% for c in range(4) %}
    if (left + {{ c }}u < u.width) { store_y(at + {{ c }}u, result{{ c }}); }
    {% endfor %}
    {% endif %}
    {% for row in range(1, rows) %}sum{{ row - 1 }} = sum{{ row }}; {% endfor +%}
  }
}
