// One family of functions for each kind of number, so that a formula can name them with the suffix _T.
// Floats are compared by bit pattern, since a driver may flush subnormals and assume that there is no NaN.

fn zero_f32() -> f32 { return 0.0; }
fn zero_i32() -> i32 { return 0; }
fn zero_u32() -> u32 { return 0u; }
fn zero_i64() -> vec2<u32> { return vec2(0u); }
fn zero_u64() -> vec2<u32> { return vec2(0u); }
fn zero_f64() -> vec2<u32> { return vec2(0u); }

fn one_f32() -> f32 { return 1.0; }
fn one_i32() -> i32 { return 1; }
fn one_u32() -> u32 { return 1u; }
fn one_i64() -> vec2<u32> { return vec2(1u, 0u); }
fn one_u64() -> vec2<u32> { return vec2(1u, 0u); }
fn one_f64() -> vec2<u32> { return vec2(0u, 0x3ff00000u); }

fn add_f32(a: f32, b: f32) -> f32 { return a + b; }
fn add_i32(a: i32, b: i32) -> i32 { return a + b; }
fn add_u32(a: u32, b: u32) -> u32 { return a + b; }
fn add_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return add64(a, b); }
fn add_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return add64(a, b); }

fn sub_f32(a: f32, b: f32) -> f32 { return a - b; }
fn sub_i32(a: i32, b: i32) -> i32 { return a - b; }
fn sub_u32(a: u32, b: u32) -> u32 { return a - b; }
fn sub_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return sub64(a, b); }
fn sub_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return sub64(a, b); }

fn mul_f32(a: f32, b: f32) -> f32 { return a * b; }
fn mul_i32(a: i32, b: i32) -> i32 { return a * b; }
fn mul_u32(a: u32, b: u32) -> u32 { return a * b; }
fn mul_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return mul64(a, b); }
fn mul_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return mul64(a, b); }

fn div_f32(a: f32, b: f32) -> f32 { return divide_exactly(a, b); }
fn div_i32(a: i32, b: i32) -> i32 { return a / b; }
fn div_u32(a: u32, b: u32) -> u32 { return a / b; }
fn div_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return negate64_if(divide64(abs_i64(a), abs_i64(b)).xy, i32(a.y ^ b.y) < 0);
}
fn div_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return divide64(a, b).xy; }

// The remainder with the dividend's sign. Some drivers leave the signed % undefined for negative operands.
fn rem_f32(a: f32, b: f32) -> f32 { return remainder_exactly(a, b); }
fn rem_i32(a: i32, b: i32) -> i32 { return a - a / b * b; }
fn rem_u32(a: u32, b: u32) -> u32 { return a % b; }
fn rem_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return negate64_if(divide64(abs_i64(a), abs_i64(b)).zw, i32(a.y) < 0);
}
fn rem_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return divide64(a, b).zw; }

fn neg_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }
fn neg_i32(x: i32) -> i32 { return -x; }
fn neg_i64(x: vec2<u32>) -> vec2<u32> { return sub64(vec2(0u), x); }
fn neg_u32(x: u32) -> u32 { return 0u - x; }
fn neg_u64(x: vec2<u32>) -> vec2<u32> { return neg_i64(x); }
fn neg_f64(x: vec2<u32>) -> vec2<u32> { return x ^ vec2(0u, 0x80000000u); }

fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn abs_i32(x: i32) -> i32 { return abs(x); }
fn abs_u32(x: u32) -> u32 { return x; }
fn abs_i64(x: vec2<u32>) -> vec2<u32> { return negate64_if(x, i32(x.y) < 0); }
fn abs_u64(x: vec2<u32>) -> vec2<u32> { return x; }
fn abs_f64(x: vec2<u32>) -> vec2<u32> { return x & vec2(0xffffffffu, 0x7fffffffu); }

fn nonzero_f32(x: f32) -> bool { return magnitude_bits(x) != 0u; }
fn nonzero_i32(x: i32) -> bool { return x != 0; }
fn nonzero_u32(x: u32) -> bool { return x != 0u; }
fn nonzero_i64(x: vec2<u32>) -> bool { return (x.x | x.y) != 0u; }
fn nonzero_u64(x: vec2<u32>) -> bool { return (x.x | x.y) != 0u; }
fn nonzero_f64(x: vec2<u32>) -> bool { return nonzero_u64(abs_f64(x)); }

fn is_nan_f32(x: f32) -> bool { return is_nan(x); }
fn is_nan_i32(x: i32) -> bool { return false; }
fn is_nan_u32(x: u32) -> bool { return false; }
fn is_nan_i64(x: vec2<u32>) -> bool { return false; }
fn is_nan_u64(x: vec2<u32>) -> bool { return false; }
fn is_nan_f64(x: vec2<u32>) -> bool { return less_u64(vec2(0u, 0x7ff00000u), abs_f64(x)); }

fn is_inf_f32(x: f32) -> bool { return is_inf(x); }
fn is_inf_f64(x: vec2<u32>) -> bool { return all(abs_f64(x) == vec2(0u, 0x7ff00000u)); }

// Unsigned numbers in the values' order. The zeros share one, and every NaN has the highest.
fn key_f32(x: f32) -> vec2<u32> { return vec2(select(u32(ordinal(x)) ^ 0x80000000u, 0xffffffffu, is_nan(x)), 0u); }
fn key_i32(x: i32) -> vec2<u32> { return vec2(u32(x) ^ 0x80000000u, 0u); }
fn key_u32(x: u32) -> vec2<u32> { return vec2(x, 0u); }
fn key_i64(x: vec2<u32>) -> vec2<u32> { return x ^ vec2(0u, 0x80000000u); }
fn key_u64(x: vec2<u32>) -> vec2<u32> { return x; }
fn key_f64(x: vec2<u32>) -> vec2<u32> {
  return select(key_i64(negate64_if(abs_f64(x), i32(x.y) < 0)), vec2(0xffffffffu), is_nan_f64(x));
}

// less_i64 and less_u64 are in int64.wgsl.
fn less_f32(a: f32, b: f32) -> bool { return (ordinal(a) < ordinal(b)) & !is_nan(a) & !is_nan(b); }
fn less_i32(a: i32, b: i32) -> bool { return a < b; }
fn less_u32(a: u32, b: u32) -> bool { return a < b; }
fn less_f64(a: vec2<u32>, b: vec2<u32>) -> bool { return less_u64(key_f64(a), key_f64(b)) & !is_nan_f64(b); }

fn equal_f32(a: f32, b: f32) -> bool { return (ordinal(a) == ordinal(b)) & !is_nan(a); }
fn equal_i32(a: i32, b: i32) -> bool { return a == b; }
fn equal_u32(a: u32, b: u32) -> bool { return a == b; }
fn equal_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return all(a == b); }
fn equal_u64(a: vec2<u32>, b: vec2<u32>) -> bool { return all(a == b); }
fn equal_f64(a: vec2<u32>, b: vec2<u32>) -> bool { return all(key_f64(a) == key_f64(b)) & !is_nan_f64(a); }

fn max_f32(a: f32, b: f32) -> f32 { return select(a, b, less_f32(a, b) | is_nan(b)); }
fn max_i32(a: i32, b: i32) -> i32 { return max(a, b); }
fn max_u32(a: u32, b: u32) -> u32 { return max(a, b); }
fn max_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_i64(a, b)); }
fn max_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_u64(a, b)); }
fn max_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_f64(a, b) | is_nan_f64(b)); }

fn min_f32(a: f32, b: f32) -> f32 { return select(a, b, less_f32(b, a) | is_nan(b)); }
fn min_i32(a: i32, b: i32) -> i32 { return min(a, b); }
fn min_u32(a: u32, b: u32) -> u32 { return min(a, b); }
fn min_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_i64(b, a)); }
fn min_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_u64(b, a)); }
fn min_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_f64(b, a) | is_nan_f64(b)); }

// The value as an index. One that is far out of range stays out of range.
fn index_f32(x: f32) -> i32 { return select(i32(clamp(x, -2147483648.0, 2147483520.0)), 0x7fffffff, is_nan(x)); }
fn index_i32(x: i32) -> i32 { return x; }
fn index_u32(x: u32) -> i32 { return i32(min(x, 0x7fffffffu)); }
fn index_i64(x: vec2<u32>) -> i32 { return i32_from_i64_clamped(x); }
fn index_u64(x: vec2<u32>) -> i32 { return select(index_u32(x.x), 0x7fffffff, x.y != 0u); }
fn index_f64(x: vec2<u32>) -> i32 { return select(index_i64(i64_from_f64(x)), 0x7fffffff, abs_f64(x).y >= 0x41e00000u); }

// An index that must lie in [0, size). Callers declare a fault.
fn checked_position(index: i32, size: u32) -> u32 {
  if (u32(index) < size) { return u32(index); }
  fault();
  return 0u;
}

fn from_end_if_negative(index: i32, size: u32) -> i32 { return index + select(0, i32(size), index < 0); }

fn checked_index(index: i32, size: u32) -> u32 { return checked_position(from_end_if_negative(index, size), size); }
