{% include "rows/team.wgsl" %}

fn run_row(row: u32, lane: u32) {
  {% include "rows/start.wgsl" %}
  var rough = vec2(0.0);
  for (var i = lane; i < u.length; i += {{ team }}u) {
    rough = merge_rough(rough, rough_moments(load_x(x_row + i * u.x_step), u.mean_weight));
  }
  rough = vec2({{ "team_sum(rough.x, lane)" if center else "0.0" }}, team_max(rough.y, lane));
  let frame = moment_frame(rough, u.epsilon);
  var sums = vec2(0.0);
  for (var i = lane; i < u.length; i += {{ team }}u) { sums += fine_moments(load_x(x_row + i * u.x_step), frame); }
  sums = vec2({{ "team_sum(sums.x, lane)" if center else "0.0" }}, team_sum(sums.y, lane));
  let fit = moment_fit(sums / f32(u.length), frame, u.epsilon);
  for (var i = lane; i < u.length; i += {{ team }}u) {
    {% for name in operands if name != "y" %}
    let {{ name }} = load_{{ name }}({{ name }}_row + i * u.{{ name }}_step);
    {% endfor %}
    store_y(y_row + i * u.y_step, {{ formula }});
  }
  {% if mean is defined %}
  if (lane == 0u) {
    store_mean(row, fitted_mean(frame, fit));
    store_inverse_deviation(row, fitted_inverse_deviation(frame, fit, u.epsilon));
  }
  {% endif %}
}
