;; Stands between a guest and one interface of wasi-nn, and carries its lists of bytes as crossing.py describes.
;; A Jinja template: `names` are what the guest imports of the interface, which is often not all of it.
{% set has_new = "[constructor]tensor" in names %}
{% set has_data = "[method]tensor.data" in names %}
{% set has_load = "load" in names %}
(component
  (import "bytes" (instance $bytes
    (export "begin" (func (param "size" u32) (result bool)))
    (export "put" (func (param "text" string)))
    (export "divert" (func))
    (export "size" (func (result u32)))
    (export "take" (func (result string)))))
  (import "inner" (instance $inner
    {% for name in resources if name in names %}
    (export "{{ name }}" (type ${{ name }} (sub resource)))
    {% endfor %}
    {% for name, cases in enums.items() if name in names %}
    (type $cases-{{ name }} (enum {% for case in cases %}"{{ case }}" {% endfor %}))
    (export "{{ name }}" (type ${{ name }} (eq $cases-{{ name }})))
    {% endfor %}
    {% for name, signature in functions.items() if name in names %}
    (export "{{ name }}" (func {{ signature }}))
    {% endfor %}))

  ;; A method may be exported only with a type that names the exported resource.
  {% for name in resources + enums|list if name in names %}
  (alias export $inner "{{ name }}" (type $inner-{{ name }}))
  (export ${{ name }} "{{ name }}" (type $inner-{{ name }}))
  {% endfor %}
  {% for name, definition in lists.items() if name in names %}
  (type $list-{{ name }} {{ definition }})
  (export "{{ name }}" (type $list-{{ name }}))
  {% endfor %}

  ;; 0: results of calls. 64: a chunk as text. From `$heap`: arguments, or the data that is returned.
  (core module $memory
    (memory (export "memory") {{ heap // 65536 + 1 }})
    (global $free (export "free") (mut i32) (i32.const {{ heap }}))
    (func (export "to-text") (param i32 i32 i32 i32) (result i32) (i32.const 64))
    (func (export "allocate") (param i32 i32 i32) (param $size i32) (result i32) (local $end i64) (local $more i32)
      ;; The last row of a chunk may reach 55 bytes past the end.
      (local.set $end (i64.add (i64.add (i64.extend_i32_u (global.get $free)) (i64.extend_i32_u (local.get $size)))
        (i64.const 64)))
      (local.set $more (i32.sub (i32.wrap_i64 (i64.shr_u (i64.add (local.get $end) (i64.const 65535)) (i64.const 16)))
        (memory.size)))
      (if (i32.gt_s (local.get $more) (i32.const 0))
        (then (if (i32.lt_s (memory.grow (local.get $more)) (i32.const 0)) (then unreachable))))
      (global.get $free)
      (global.set $free (i32.and (i32.wrap_i64 (local.get $end)) (i32.const -8)))))
  (core instance $memory (instantiate $memory))
  (alias core export $memory "memory" (core memory $mem))
  (alias core export $memory "allocate" (core func $allocate))
  (alias core export $memory "to-text" (core func $to-text))

  (core func $begin (canon lower (func $bytes "begin")))
  (core func $put (canon lower (func $bytes "put") (memory $mem)))
  (core func $divert (canon lower (func $bytes "divert")))
  (core func $size (canon lower (func $bytes "size")))
  (core func $take (canon lower (func $bytes "take") (memory $mem) (realloc $to-text)))
  {% if has_new %}
  (core func $new (canon lower (func $inner "[constructor]tensor") (memory $mem)))
  {% endif %}
  {% if has_data %}
  (core func $data (canon lower (func $inner "[method]tensor.data") (memory $mem) (realloc $to-text)))
  (core func $drop (canon resource.drop $tensor))
  {% endif %}
  {% if has_load %}
  (core func $load (canon lower (func $inner "load") (memory $mem)))
  {% endif %}

  (core module $carrier
    (import "own" "memory" (memory 0))
    (import "own" "free" (global $free (mut i32)))
    (import "own" "allocate" (func $allocate (param i32 i32 i32 i32) (result i32)))
    (import "host" "begin" (func $begin (param i32) (result i32)))
    (import "host" "put" (func $put (param i32 i32)))
    (import "host" "divert" (func $divert))
    (import "host" "size" (func $size (result i32)))
    (import "host" "take" (func $take (param i32)))
    {% if has_new %}
    (import "host" "new" (func $new (param i32 i32 i32 i32 i32) (result i32)))
    {% endif %}
    {% if has_data %}
    (import "host" "data" (func $data (param i32 i32)))
    (import "host" "drop" (func $drop (param i32)))
    {% endif %}
    {% if has_load %}
    (import "host" "load" (func $load (param i32 i32 i32 i32 i32)))
    {% endif %}

    {% macro at(start, row) -%}
    (i32.add (i32.add {{ start }} (local.get $column)) (i32.mul (local.get $width) (i32.const {{ row }})))
    {%- endmacro %}
    {% macro each_chunk() %}
      (block $done (loop $chunks
        (br_if $done (i32.eqz (local.get $left)))
        (local.set $length (select (local.get $left) (i32.const {{ chunk }})
          (i32.lt_u (local.get $left) (i32.const {{ chunk }}))))
        (local.set $width (i32.shl (i32.div_u (i32.add (local.get $length) (i32.const 55)) (i32.const 56)) (i32.const 3)))
        (local.set $column (i32.const 0))
        {{ caller() }}
        (local.set $start (i32.add (local.get $start) (local.get $length)))
        (local.set $left (i32.sub (local.get $left) (local.get $length)))
        (br $chunks)))
    {% endmacro %}
    {% set locals = "(local $length i32) (local $width i32) (local $column i32) (local $word i64) (local $tops i64)" %}
    {% set next_column = "(br_if $columns (i32.lt_u (local.tee $column (i32.add (local.get $column) (i32.const 8))) (local.get $width)))" %}

    (func $send (param $start i32) (param $left i32) {{ locals }}
      (if (i32.eqz (call $begin (local.get $left))) (then return))
      {% call each_chunk() %}
        (loop $columns
          (local.set $tops (i64.const 0))
          {% for row in range(7) %}
          (local.set $word (i64.load {{ at("(local.get $start)", row) }}))
          (i64.store {{ at("(i32.const 64)", row) }} (i64.and (local.get $word) (i64.const 0x7f7f7f7f7f7f7f7f)))
          (local.set $tops (i64.or (local.get $tops)
            (i64.shr_u (i64.and (local.get $word) (i64.const 0x8080808080808080)) (i64.const {{ 7 - row }}))))
          {% endfor %}
          (i64.store {{ at("(i32.const 64)", 7) }} (local.get $tops))
          {{ next_column }})
        (call $put (i32.const 64) (i32.shl (local.get $width) (i32.const 3)))
      {% endcall %})

    (func $receive (param $start i32) (param $left i32) {{ locals }}
      {% call each_chunk() %}
        (call $take (i32.const 16))
        (loop $columns
          (local.set $tops (i64.load {{ at("(i32.const 64)", 7) }}))
          {% for row in range(7) %}
          (i64.store {{ at("(local.get $start)", row) }} (i64.or (i64.load {{ at("(i32.const 64)", row) }})
            (i64.and (i64.shl (local.get $tops) (i64.const {{ 7 - row }})) (i64.const 0x8080808080808080))))
          {% endfor %}
          {{ next_column }})
      {% endcall %})

    {% if has_new %}
    (func (export "[constructor]tensor")
      (param $sizes i32) (param $rank i32) (param $type i32) (param $bytes i32) (param $length i32) (result i32)
      (call $send (local.get $bytes) (local.get $length))
      ;; One more than the host takes, as a long list would trap there.
      (call $new (local.get $sizes) (select (local.get $rank) (i32.const {{ most_axes + 1 }})
        (i32.le_u (local.get $rank) (i32.const {{ most_axes }}))) (local.get $type) (i32.const 0) (i32.const 0))
      (global.set $free (i32.const {{ heap }})))
    {% endif %}
    {% if has_data %}
    (func (export "[method]tensor.data") (param $tensor i32) (result i32)
      (call $divert)
      (call $data (local.get $tensor) (i32.const 0))
      (call $drop (local.get $tensor))
      (i32.store (i32.const 4) (call $size))
      (i32.store (i32.const 0) (call $allocate (i32.const 0) (i32.const 0) (i32.const 1) (i32.load (i32.const 4))))
      (call $receive (i32.load (i32.const 0)) (i32.load (i32.const 4)))
      (global.set $free (i32.const {{ heap }}))
      (i32.const 0))
    {% endif %}
    {% if has_load %}
    (func (export "load") (param $list i32) (param $count i32) (param $encoding i32) (param $target i32) (result i32)
      ;; ONNX takes one builder, so of several only their number matters.
      (if (i32.eq (local.get $count) (i32.const 1))
        (then (call $send (i32.load (local.get $list)) (i32.load offset=4 (local.get $list)))
          (local.set $count (i32.const 0))))
      (local.set $count (select (local.get $count) (i32.const 1024) (i32.le_u (local.get $count) (i32.const 1024))))
      (memory.fill (i32.const 64) (i32.const 0) (i32.const 8192))
      (call $load (i32.const 64) (local.get $count) (local.get $encoding) (local.get $target) (i32.const 0))
      (global.set $free (i32.const {{ heap }}))
      (i32.const 0))
    {% endif %})

  (core instance $carrier (instantiate $carrier
    (with "own" (instance $memory))
    (with "host" (instance
      {% for name in ["begin", "put", "divert", "size", "take"] + ["new"] * has_new + ["data", "drop"] * has_data
        + ["load"] * has_load %}
      (export "{{ name }}" (func ${{ name }}))
      {% endfor %}))))

  {% for name, signature in functions.items() if name in names %}
  {% if name in carried %}
  (func $f{{ loop.index }} {{ signature }}
    (canon lift (core func $carrier "{{ name }}") (memory $mem) (realloc $allocate)))
  {% else %}
  (alias export $inner "{{ name }}" (func $f{{ loop.index }}))
  {% endif %}
  (export "{{ name }}" (func $f{{ loop.index }}) (func {{ signature }}))
  {% endfor %})
