{# Merges neighbouring sorted runs of x into y, and keeps the first `kept` of each pair. A missing run counts as last. #}
fn item_at(row: u32, run_number: u32, i: u32) -> vec4<u32> {
  if (run_number >= u.runs) { return vec4(0xffffffffu); }
  return load_x((row * u.runs + run_number) * u.length + i);
}

fn run(thread: u32) {
  let slot = thread / u.length;
  let i = thread - slot * u.length;
  let row = slot / (2u * u.pairs);
  let own = slot - row * 2u * u.pairs;
  let item = item_at(row, own, i);
  var low = 0u;
  var high = u.length;
  while (low < high) {
    let middle = (low + high) >> 1u;
    let other = item_at(row, own ^ 1u, middle).xy;
    // Among equal keys, the left run goes first.
    if (less_u64(other, item.xy) | (all(other == item.xy) & ((own & 1u) == 1u))) { low = middle + 1u; } else { high = middle; }
  }
  if (i + low < u.kept) { store_y((slot >> 1u) * u.kept + i + low, item); }
}
