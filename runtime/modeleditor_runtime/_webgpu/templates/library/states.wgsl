// Partial results of reductions that would overflow, underflow or lose their place as plain numbers.

// A sum, beside a scaled copy that stands in if the first overflows.
fn sum_state(x: f32) -> vec2<f32> { return vec2(x, scale_by(x, -32)); }

fn mean_of_sum(a: vec2<f32>, count: f32) -> f32 {
  return select(scale_by(a.y / count, 32), divide_exactly(a.x, count), is_finite(a.x));
}

// (mantissa, exponent).
fn product_state(x: f32) -> vec2<f32> {
  let exponent = select(0, i32(exponent_field(x)) - 127, is_finite(x) & nonzero_f32(x));
  let mantissa = copy_sign(f32(significand(x)) * 0x1p-23f, x);
  return vec2(select(x, mantissa, is_finite(x)), f32(exponent));
}

fn merge_products(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> { return product_state(a.x * b.x) + vec2(0.0, a.y + b.y); }

fn value_of_product(a: vec2<f32>) -> f32 { return scale_by(a.x, index_f32(a.y)); }

// (s, e) stands for s * 4^e.
fn square_state(x: f32) -> vec2<f32> {
  let parts = product_state(x);
  return vec2(parts.x * parts.x, select(-200.0, parts.y, nonzero_f32(x)));
}

fn merge_squares(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
  let top = max(a.y, b.y);
  return vec2(a.x * power_of_two(max(2 * i32(a.y - top), -80)) + b.x * power_of_two(max(2 * i32(b.y - top), -80)), top);
}

fn root_of_squares(a: vec2<f32>) -> f32 { return scale_by(square_root(a.x), i32(a.y)); }

// (peak, s) stands for s * peak^p.
fn merge_powers(a: vec2<f32>, b: vec2<f32>, p: f32) -> vec2<f32> {
  let swap = magnitude_bits(b.x) > magnitude_bits(a.x);
  let high = select(a, b, swap);
  let low = select(b, a, swap);
  let share = select(0.0, power(divide_exactly(low.x, high.x), p), is_finite(high.x) & (high.x > 0.0));
  return vec2(high.x, high.y + low.y * share);
}

// (peak, s) stands for s * exp(peak).
fn merge_exponentials(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
  let swap = less_f32(a.x, b.x) | is_nan(b.x);
  let high = select(a, b, swap);
  let low = select(b, a, swap);
  return vec2(high.x, high.y + select(0.0, low.y * exponential(low.x - high.x), is_finite(high.x)));
}

fn log_of_exponentials(a: vec2<f32>) -> f32 { return select(a.x, a.x + logarithm(a.y), is_finite(a.x)); }

// A 96-bit integer, as (low, middle, high, unused).
fn wide_state(x: vec2<u32>, is_signed: bool) -> vec4<u32> { return vec4(x, select(0u, u32(i32(x.y) >> 31u), is_signed), 0u); }

fn add96(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
  let low = add64(a.xy, b.xy);
  return vec4(low, a.z + b.z + u32(less_u64(low, a.xy)), 0u);
}

fn mean_of_wide(a: vec4<u32>, count: u32, floors: bool) -> vec2<u32> {
  let negative = i32(a.z) < 0;
  let size = select(a, add96(~a, vec4(1u, 0u, 0u, 0u)), negative);
  let upper = divide64(size.yz, vec2(max(count, 1u), 0u));
  let lower = divide64(vec2(size.x, upper.z), vec2(max(count, 1u), 0u));
  return negate64_if(add64(vec2(lower.x, upper.x), vec2(u32(floors & negative & (lower.z != 0u)), 0u)), negative);
}

// A candidate is (key, tie-breaker, anything). The highest key wins, and then the highest tie-breaker.
fn better_candidate(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
  return select(a, b, less_u64(a.xy, b.xy) | (all(a.xy == b.xy) & (a.z < b.z)));
}
