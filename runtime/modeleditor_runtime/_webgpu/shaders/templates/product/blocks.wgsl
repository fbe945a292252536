{# Weights of `bits` bits, [column, block, k], each block with its own scale and zero point. #}
{% set per_word = 32 // bits %}
struct Cursor { word: vec4<u32>, scale: vec4<f32>, zero: vec4<f32> }

fn columns_at(batch: u32, first: u32) -> vec4<u32> { return clamped_columns(first); }

fn cursor_at(columns: vec4<u32>, tap: u32) -> Cursor {
  let block = columns * u.taps + tap;
  {% if zeros is defined %}
  let at = columns * u.zeros_per_column + tap;
  let zero = vec4({% for c in range(4) %}f32(load_zeros(at[{{ c }}])), {% endfor %});
  {% else %}
  let zero = vec4({{ 2 ** (bits - 1) }}.0);
  {% endif %}
  return Cursor(block * (u.depth / {{ per_word }}u), vec4({% for c in range(4) %}load_scales(block[{{ c }}]), {% endfor %}), zero);
}

fn depth_at(tap: u32) -> u32 { return min(u.depth, u.inner - tap * u.depth); }

fn fetch(cursor: Cursor, k: u32) -> vec4<u32> {
  let at = cursor.word + k / {{ per_word }}u;
  return vec4({% for c in range(4) %}load_right(at[{{ c }}]), {% endfor %});
}

fn right_four(cursor: Cursor, fetched: vec4<u32>, k: u32) -> Four {
  let fields = (fetched >> vec4(k % {{ per_word }}u * {{ bits }}u)) & vec4({{ 2 ** bits - 1 }}u);
  return (vec4<f32>(vec4<i32>(fields)) - cursor.zero) * cursor.scale;
}
