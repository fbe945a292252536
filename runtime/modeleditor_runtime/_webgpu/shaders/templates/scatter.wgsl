{# Writes each row of x to the row of y that `rows` names. #}
fn run(i: u32) {
  let row = i / u.inner;
  store_y(load_rows(row) * u.inner + i - row * u.inner, load_x(i));
}
