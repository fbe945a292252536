{# Turns query-key products into attention weights, in place. `shown` takes one `stage` on the way. #}
{% from "indexing.wgsl" import unravel, offset %}
{% include "team.wgsl" %}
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
    var score = -infinity();
    if (key >= visible.x && key < visible.y) { score = biased(capped(scaled), g0, g1, query, key); }
    store_scores(base + key, score);
    peak = max(peak, score);
    {% if stage and stage != "weights" %}
    if (key < u.shown_keys) {
      store_shown(shown_row + key, {{ {"scaled": "scaled", "capped": "capped(scaled)", "masked": "score", "visible": "select(score, 0.0, is_hidden(score))"}[stage] }});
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
