// Conversions that WGSL lacks, or whose rounding it leaves open. With `to_odd`, an inexact result gets an odd last
// bit, so that rounding it again to a narrower float gives what a single rounding would.

fn shift_right_rounding(x: vec2<u32>, count: u32, to_odd: bool) -> vec2<u32> {
  let kept = shift_right64(x, count);
  let lost = sub64(x, shift_left64(kept, count));
  let half = shift_left64(vec2(1u, 0u), count - 1u);
  let up = nonzero_u64(half) & less_u64(half, add64(lost, kept & vec2(1u, 0u)));
  return select(add64(kept, vec2(u32(up), 0u)), kept | vec2(u32(nonzero_u64(lost)), 0u), to_odd);
}

// The float nearest to size * 2^exponent.
fn assemble_f32(negative: bool, size: vec2<u32>, exponent: i32, to_odd: bool) -> f32 {
  let field = max(i32(bit_length64(size)) + exponent + 126, 1);
  let excess = field - 150 - exponent;
  let digits = select(shift_right_rounding(size, u32(excess), to_odd), shift_left64(size, u32(-excess)), excess <= 0);
  let overflow = select(0x7f800000u, 0x7f7fffffu, to_odd);
  let bits = select((u32(field - 1) << 23u) + digits.x, overflow, field > 254);
  return bitcast<f32>(select(0u, bits, nonzero_u64(size)) | (u32(negative) << 31u));
}

// For results that are neither subnormal nor infinite.
fn assemble_f64(negative: bool, size: vec2<u32>, exponent: i32) -> vec2<u32> {
  let excess = i32(bit_length64(size)) - 53;
  let digits = select(shift_right_rounding(size, u32(excess), false), shift_left64(size, u32(-excess)), excess <= 0);
  let bits = digits + vec2(0u, u32(excess + exponent + 1074) << 20u);
  return select(vec2(0u), bits, nonzero_u64(size)) | vec2(0u, u32(negative) << 31u);
}

// Truncates, and wraps modulo 2^64.
fn assemble_i64(negative: bool, size: vec2<u32>, exponent: i32) -> vec2<u32> {
  return negate64_if(select(shift_left64(size, u32(exponent)), shift_right64(size, u32(-exponent)), exponent < 0), negative);
}

fn exponent_field64(x: vec2<u32>) -> u32 { return max(abs_f64(x).y >> 20u, 1u); }

fn significand64(x: vec2<u32>) -> vec2<u32> { return abs_f64(x) - vec2(0u, (exponent_field64(x) - 1u) << 20u); }

fn f32_from_u64(x: vec2<u32>, to_odd: bool) -> f32 { return assemble_f32(false, x, 0, to_odd); }

fn f32_from_i64(x: vec2<u32>, to_odd: bool) -> f32 { return assemble_f32(i32(x.y) < 0, abs_i64(x), 0, to_odd); }

fn f32_from_f64(x: vec2<u32>, to_odd: bool) -> f32 {
  let number = assemble_f32(i32(x.y) < 0, significand64(x), i32(exponent_field64(x)) - 1075, to_odd & !is_inf_f64(x));
  return select(number, bitcast<f32>(x.y | 0x7fc00000u), is_nan_f64(x));
}

fn f64_from_u64(x: vec2<u32>) -> vec2<u32> { return assemble_f64(false, x, 0); }

fn f64_from_i64(x: vec2<u32>) -> vec2<u32> { return assemble_f64(i32(x.y) < 0, abs_i64(x), 0); }

fn f64_from_f32(x: f32) -> vec2<u32> {
  let special = vec2(0u, (sign_bit(x) << 31u) | 0x7ff00000u | (u32(is_nan(x)) << 19u));
  let number = assemble_f64(sign_bit(x) != 0u, vec2(significand(x), 0u), i32(exponent_field(x)) - 150);
  return select(special, number, is_finite(x));
}

fn i64_from_f32(x: f32) -> vec2<u32> {
  return assemble_i64(sign_bit(x) != 0u, vec2(significand(x), 0u), i32(exponent_field(x)) - 150);
}

fn i64_from_f64(x: vec2<u32>) -> vec2<u32> {
  return assemble_i64(i32(x.y) < 0, significand64(x), i32(exponent_field64(x)) - 1075);
}

// A NaN becomes `low`.
fn saturated(x: f32, low: f32, high: f32) -> f32 { return select(clamp(x, low, high), low, is_nan(x)); }

// Zero, unless x truncates to a number in [low, high].
fn zero_outside(x: f32, low: f32, high: f32) -> f32 { return select(0.0, x, x > low - 1.0 && x < high + 1.0 && !is_nan(x)); }
