{% from "indexing.wgsl" import unravel, offset %}
{% set operands = walks[:-1] %}
fn formula(index: u32{% for name, _, fetch in operands %}, {{ name }}: {{ "u32" if fetch == "ramp" else name ~ "_type" }}{% endfor %}) -> result_type {
  {{ statements }}
  return {{ formula }};
}

{% macro position(name, walk, lane) -%}
  {{ name }}_at + {{ 0 if walk == "fixed" else lane }}u{{ " * " ~ lists[name ~ "_strides"][-1] if walk == "strided" }}
{%- endmacro %}

fn run(thread: u32) {
  let first = thread * {{ width }}u;
  {% if "sizes" in lists %}
  {{ unravel("axis", "first", sizes) }}
  {% endif %}
  {% for name, walk, _ in walks %}
  let {{ name }}_at = u.{{ name }}_offset
    {{- " + first" if walk == "linear" else " + " ~ offset("axis", lists[name ~ "_strides"]) if walk == "strided" }};
  {% endfor %}
  {% for name, _, fetch in operands if fetch in ("once", "vec4") %}
  let {{ name }}_value = load{{ 4 if fetch == "vec4" }}_{{ name }}({{ name }}_at);
  {% endfor %}
  {% for lane in range(width) %}
  let result{{ lane }} = formula(first + {{ lane }}u
    {%- for name, walk, fetch in operands %}, {% if fetch == "each" -%}
      load_{{ name }}({{ position(name, walk, lane) }})
    {%- elif fetch == "ramp" -%}
      {{ position(name, walk, lane) }}
    {%- else -%}
      {{ name }}_value{{ "[%d]" % lane if fetch == "vec4" }}
    {%- endif %}{% endfor %});
  {% endfor %}
  {% if walks[-1][2] == "vec4" %}
  store4_result(result_at, vec4(result0, result1, result2, result3));
  {% else %}
  {% for lane in range(width) %}
  store_result({{ position("result", walks[-1][1], lane) }}, result{{ lane }});
  {% endfor %}
  {% endif %}
}
