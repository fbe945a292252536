{# Declares PREFIX0, PREFIX1, ...: the coordinates of row-major position `index` in a box of `sizes`. #}
{% macro unravel(prefix, index, sizes) %}
  var {{ prefix }}_rest = {{ index }};
  {% for axis in range(sizes | length - 1, 0, -1) %}
  let {{ prefix }}_above{{ axis }} = {{ prefix }}_rest / {{ sizes[axis] }};
  let {{ prefix }}{{ axis }} = {{ prefix }}_rest - {{ prefix }}_above{{ axis }} * {{ sizes[axis] }};
  {{ prefix }}_rest = {{ prefix }}_above{{ axis }};
  {% endfor %}
  let {{ prefix }}0 = {{ prefix }}_rest;
{% endmacro %}

{# The offset of those coordinates under `strides`. A negative stride wraps round to the right place. #}
{% macro offset(prefix, strides) -%}
  (0u{% for stride in strides %} + {{ prefix }}{{ loop.index0 }} * {{ stride }}{% endfor %})
{%- endmacro %}
