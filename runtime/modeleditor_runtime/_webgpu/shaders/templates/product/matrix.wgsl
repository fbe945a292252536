{# A strided matrix, or a weight packed in panels of `panel` columns. #}
alias Columns = vec4<u32>;

fn columns_at(batch: u32, first: u32) -> Columns {
  {% if panel %}
  let column = min(first, (u.columns - 1u) & ~3u);
  return vec4(column / {{ panel }}u * u.panel_size + column % {{ panel }}u);
  {% elif right.aligned %}
  return vec4(u.right_offset + batch + min(first, u.columns - 4u));
  {% else %}
  return u.right_offset + batch + clamped_columns(first) * u.right_column_stride;
  {% endif %}
}

fn cursor_at(columns: Columns, tap: u32) -> Columns { return columns; }

fn depth_at(tap: u32) -> u32 { return u.depth; }

fn fetch(cursor: Columns, k: u32) -> u32 { return 0u; }

fn right_four(cursor: Columns, fetched: u32, k: u32) -> Four {
  let along = k * {{ "%du" % panel if panel else "u.right_k_stride" }};
  {% if right.aligned %}
  return Four(load4_right(cursor.x + along));
  {% else %}
  return Four({% for c in range(4) %}Number(load_right(cursor[{{ c }}] + along)), {% endfor %});
  {% endif %}
}
