{# x is [outer, length, inner] and y is [outer, picks, inner]. A thread copies `width` neighbours. #}
fn run(thread: u32) {
  let i = thread * {{ width }}u;
  let row = i / u.inner;
  let outer = row / u.picks;
  let given = load_indices(row - outer * u.picks);
  let index = {{ "i32_from_i64_clamped(given)" if indices.category == "int64" else "given" }};
  let wrapped = u32(index) + select(0u, u.length, index < 0);
  if (wrapped >= u.length) {
    fault();
    return;
  }
  let source = (outer * u.length + wrapped) * u.inner + i - row * u.inner;
  store{{ 4 if width == 4 }}_y(i, load{{ 4 if width == 4 }}_x(source));
}
