{% include "team.wgsl" %}

fn run_row(row: u32, lane: u32) {
  {% include "rows.wgsl" %}
  var peak = -infinity();
  for (var i = lane; i < u.length; i += {{ team }}u) { peak = max(peak, load_x(x_row + i * u.x_step)); }
  peak = team_max(peak, lane);
  var total = 0.0;
  for (var i = lane; i < u.length; i += {{ team }}u) { total += exponential(load_x(x_row + i * u.x_step) - peak); }
  total = team_sum(total, lane);
  for (var i = lane; i < u.length; i += {{ team }}u) {
    let shifted = load_x(x_row + i * u.x_step) - peak;
    store_y(y_row + i * u.y_step, {{ formula }});
  }
}
