{% include "rows/team.wgsl" %}

fn run_row(row: u32, lane: u32) {
  {% include "rows/start.wgsl" %}
  var peak = lowest_float();
  for (var i = lane; i < u.length; i += {{ team }}u) { peak = max(peak, at_least_lowest(load_x(x_row + i * u.x_step))); }
  peak = team_max(peak, lane);
  var total = vec2(0.0);
  for (var i = lane; i < u.length; i += {{ team }}u) { total += {{ term }}(load_x(x_row + i * u.x_step), peak); }
  total = vec2(team_sum(total.x, lane), {{ "team_sum(total.y, lane)" if counts_peaks else "0.0" }});
  for (var i = lane; i < u.length; i += {{ team }}u) {
    store_y(y_row + i * u.y_step, {{ formula }}(load_x(x_row + i * u.x_step), peak, total));
  }
}
