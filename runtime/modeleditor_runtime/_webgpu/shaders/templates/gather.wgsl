{# x is [outer, length, inner] and y is [outer, picks, inner]. A thread copies `width` neighbours. #}
fn run(thread: u32) {
  let i = thread * {{ width }}u;
  let row = i / u.inner;
  let outer = row / u.picks;
  let given = load_indices(row - outer * u.picks);
  let source = (outer * u.length + {{ position }}) * u.inner + i - row * u.inner;
  store{{ 4 if width == 4 }}_y(i, load{{ 4 if width == 4 }}_x(source));
}
