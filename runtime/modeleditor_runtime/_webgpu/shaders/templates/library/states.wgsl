// Partial results of reductions that would overflow, underflow or lose their place as plain numbers.

// (s, t) stands for s + t * 2^32. Terms from 2^96 on go to t, so that neither sum overflows.
fn sum_state(x: f32) -> vec2<f32> { return select(vec2(x, 0.0), vec2(0.0, scale_by(x, -32)), exponent_field(x) >= 223u); }

// As (s, e), which stands for s * 2^e.
fn scaled_sum(a: vec2<f32>) -> vec2<f32> {
  return select(vec2(a.x, 0.0), vec2(a.y + scale_by(a.x, -32), 32.0), nonzero_f32(a.y));
}

fn mean_of_sum(a: vec2<f32>, count: f32) -> f32 {
  let sum = scaled_sum(a);
  return scale_by(divide_exactly(sum.x, count), i32(sum.y));
}

fn log_of_sum(a: vec2<f32>) -> f32 {
  let sum = scaled_sum(a);
  return logarithm(sum.x) + sum.y * 0.69314718;
}

// A float as an unsigned number in the same order, for a maximum that needs no infinity to start from.
// Every NaN has the highest. With `flip` as the sign bit, it serves for a minimum.
fn rank_state(x: f32, flip: u32) -> u32 {
  let bits = bitcast<u32>(x) ^ flip;
  return select(bits ^ (u32(i32(bits) >> 31u) | 0x80000000u), 0xffffffffu, is_nan(x));
}

fn value_of_rank(a: u32, flip: u32) -> f32 { return bitcast<f32>(a ^ (u32(i32(~a) >> 31u) | 0x80000000u) ^ flip); }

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

// x * (bias + weight * squares)^-beta, with a power of 4 taken out of a sum that would overflow.
fn damped(x: f32, squares: vec2<f32>, bias: f32, weight: f32, beta: f32) -> f32 {
  let shift = select(0, max(i32(squares.y) - 40, 0), nonzero_f32(weight));
  let base = scale_by(bias, -2 * shift) + scale_by(weight * squares.x, 2 * (i32(squares.y) - shift));
  return x * exp2(f32(-2 * shift) * beta) * power(base, -beta);
}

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
  return vec2(high.x, high.y + select(0.0, low.y * exp_below(low.x, high.x), is_finite(high.x)));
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
