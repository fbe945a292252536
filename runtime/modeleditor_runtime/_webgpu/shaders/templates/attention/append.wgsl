{#
Writes new keys and values into their caches, where they belong. g0 to g3 are batch, head, position and
channel. A sequence whose length does not fit has none, so nothing of it is overwritten.
#}
{% from "indexing.wgsl" import unravel, offset %}
fn run(thread: u32) {
  {{ unravel("g", "thread * 4u", grid) }}
  let position = u32(load_extents(2u * g0)) + g2;
  if (position >= u32(load_extents(2u * g0 + 1u))) { return; }
  let at = ((g0 * {{ grid[1] }} + g1) * u.capacity + position) * {{ grid[3] }} + g3;
  store4_keys(at, load4_k(u.k_offset + {{ offset("g", k_strides) }}));
  store4_values(at, load4_v(u.v_offset + {{ offset("g", v_strides) }}));
}
