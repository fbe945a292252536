{# Gathers narrow elements into words, in ONNX's byte layout. #}
{% set bits = x.element.bits %}
fn run(i: u32) {
  var word = 0u;
  {% for field in range(32 // bits) %}
  if (i * {{ 32 // bits }}u + {{ field }}u < u.count) {
    let value = load_x(i * {{ 32 // bits }}u + {{ field }}u);
    word |= (({{ x.element.encode }}) & {{ 2 ** bits - 1 }}u) << {{ field * bits }}u;
  }
  {% endfor %}
  store_y(i, word);
}
