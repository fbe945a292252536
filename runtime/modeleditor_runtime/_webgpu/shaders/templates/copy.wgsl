fn run(i: u32) {
  store_y(u.offset + i, load_x(i));
}
