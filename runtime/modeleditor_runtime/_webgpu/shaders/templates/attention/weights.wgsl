{# Turns query-key products into attention weights, in place. `shown` takes one `stage` on the way. #}
{% from "indexing.wgsl" import unravel, offset %}
{% include "rows/team.wgsl" %}
{% include "attention/scoring.wgsl" %}

fn run_row(row: u32, lane: u32) {
  {{ unravel("g", "row", grid) }}
  let query = u.first_query + g2;
  let base = row * u.keys;
  let visible = visible_keys(g0, query);
  {% if stage %}
  let shown_row = {{ offset("g", shown_strides[:3]) }} + u.shown_offset;
  {% endif %}
  var peak = sink(g1);
  for (var key = lane; key < u.keys; key += {{ team }}u) {
    let scaled = load_scores(base + key) * u.scale;
    let in_band = key >= visible.x && key < visible.y;
    var mask = vec2(0.0);
    var score = HIDDEN;
    if (in_band) {
      mask = mask_at(g0, g1, query, key);
      score = biased(capped(scaled), mask);
    }
    store_scores(base + key, score);
    peak = max(peak, score);
    {% if stage and stage != "weights" %}
    if (key < u.shown_keys) {
      {% if stage == "masked" %}
      let sum = select(capped(scaled) + mask.x, -infinity(), is_masked(capped(scaled), mask));
      store_shown(shown_row + key, select(u.shown_outside, sum, in_band));
      {% else %}
      store_shown(shown_row + key, {{ "capped(scaled)" if stage == "capped" else "scaled" }});
      {% endif %}
    }
    {% endif %}
  }
  peak = team_max(peak, lane);
  var total = 0.0;
  for (var key = lane; key < u.keys; key += {{ team }}u) { total += weight(load_scores(base + key), peak); }
  let factor = reciprocal_total(team_sum(total, lane) + weight(sink(g1), peak));
  for (var key = lane; key < u.keys; key += {{ team }}u) {
    let share = weight(load_scores(base + key), peak) * factor;
    store_scores(base + key, share);
    {% if stage == "weights" %}
    if (key < u.shown_keys) { store_shown(shown_row + key, share); }
    {% endif %}
  }
}
