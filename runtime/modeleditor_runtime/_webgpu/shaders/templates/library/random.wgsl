// Philox-2x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"): 64 random bits for each counter.

fn random_bits(key: vec2<u32>, counter: u32) -> vec2<u32> {
  var state = vec2(counter, key.y);
  for (var turn = 0u; turn < 10u; turn++) {
    let product = mul_wide(0xd256d193u, state.x);
    state = vec2(product.y ^ (key.x + turn * 0x9e3779b9u) ^ state.y, product.x);
  }
  return state;
}

// In [0, 1).
fn random_uniform(key: vec2<u32>, counter: u32) -> f32 { return f32(random_bits(key, counter).x >> 8u) * 0x1p-24f; }

// By the Box-Muller transform.
fn random_normal(key: vec2<u32>, counter: u32) -> f32 {
  let bits = random_bits(key, counter);
  let radius = sqrt(abs(2.0 * logarithm((f32(bits.x) + 0.5) * 0x1p-32f)));
  return radius * sine_and_cosine(f32(bits.y) * 1.4629181e-9).y;
}
