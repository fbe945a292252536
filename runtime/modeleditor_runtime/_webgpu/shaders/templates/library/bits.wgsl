// Special values and narrow floats, by bit pattern: a driver may assume that arithmetic meets no NaN or infinity.

fn infinity() -> f32 {
  var bits = 0x7f800000u; // A variable, since a constant expression may not be infinite.
  return bitcast<f32>(bits);
}

fn not_a_number() -> f32 {
  var bits = 0x7fc00000u;
  return bitcast<f32>(bits);
}

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u; }

fn is_minus_inf(x: f32) -> bool { return bitcast<u32>(x) == 0xff800000u; }

fn lowest_float() -> f32 { return -0x1.fffffep127f; }

// For the search of a peak: minus infinity and the negative NaNs become the lowest float.
fn at_least_lowest(x: f32) -> f32 { return bitcast<f32>(min(bitcast<u32>(x), 0xff7fffffu)); }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }

fn decode_f16(bits: u32) -> f32 {
  let magnitude = bits & 0x7fffu;
  let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
  let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
  return bitcast<f32>(select(normal, subnormal, magnitude < 0x400u) | ((bits & 0x8000u) << 16u));
}

// To nearest, ties to even. pack2x16float leaves the rounding and the overflow open.
fn encode_f16(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  let magnitude = bits & 0x7fffffffu;
  let normal = min((magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
  let subnormal = u32(round(bitcast<f32>(min(magnitude, 0x38800000u)) * 0x1p24f));
  let number = select(normal, subnormal, magnitude < 0x38800000u);
  return select(number, 0x7e00u, magnitude > 0x7f800000u) | ((bits >> 16u) & 0x8000u);
}

fn overflows_f16(value: f32) -> bool { return (magnitude_bits(value) >= 0x477ff000u) & !is_nan(value); }

fn encode_bf16(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, (bits >> 16u) | 0x40u, is_nan(value));
}

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) >> 31u; }

fn copy_sign(x: f32, model: f32) -> f32 { return bitcast<f32>(magnitude_bits(x) | (sign_bit(model) << 31u)); }

// Counts the floats from zero to x.
fn ordinal(x: f32) -> i32 { return select(i32(magnitude_bits(x)), -i32(magnitude_bits(x)), sign_bit(x) != 0u); }

// A finite |x| is significand(x) * 2^(exponent_field(x) - 150).
fn significand(x: f32) -> u32 { return magnitude_bits(x) - ((exponent_field(x) - 1u) << 23u); }

fn exponent_field(x: f32) -> u32 { return max(magnitude_bits(x) >> 23u, 1u); }

fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(clamp(exponent + 127, 0, 255)) << 23u); }

// x * 2^exponent, for a normal x and any exponent.
fn scale_by(x: f32, exponent: i32) -> f32 {
  let field = i32(exponent_field(x)) + clamp(exponent, -512, 512);
  let scaled = select((u32(field) << 23u) | (bitcast<u32>(x) & 0x7fffffu), 0x7f800000u, field > 254);
  let result = copy_sign(bitcast<f32>(select(scaled, 0u, field < 1)), x);
  return select(x, result, is_finite(x) & (magnitude_bits(x) >= 0x800000u));
}

// The floats of 8 bits and fewer. `code` is the exponent and fraction fields.
fn decode_small_float(code: u32, negative: bool, fraction_bits: u32, bias: u32) -> f32 {
  let normal = bitcast<f32>((code << (23u - fraction_bits)) + ((127u - bias) << 23u));
  let subnormal = f32(code) * power_of_two(1 - i32(bias + fraction_bits));
  let size = select(normal, subnormal, code < (1u << fraction_bits));
  return bitcast<f32>(bitcast<u32>(size) | (u32(negative) << 31u));
}

// The code of |value|, to nearest and ties to even. It is not limited, so that the caller sees an overflow.
fn small_float_code(value: f32, fraction_bits: u32, bias: u32) -> u32 {
  let size = magnitude_bits(value);
  let dropped = 23u - fraction_bits;
  let smallest_normal = (128u - bias) << 23u;
  let normal = (size - ((127u - bias) << 23u) + (1u << (dropped - 1u)) - 1u + ((size >> dropped) & 1u)) >> dropped;
  let steps = bitcast<f32>(min(size, smallest_normal)) * power_of_two(i32(bias + fraction_bits) - 1);
  return select(normal, u32(round(steps)), size < smallest_normal);
}

fn decode_e4m3(bits: u32) -> f32 {
  return select(decode_small_float(bits & 0x7fu, bits > 0x7fu, 3u, 7u), not_a_number(), (bits & 0x7fu) == 0x7fu);
}

fn encode_e4m3(value: f32) -> u32 { return min(small_float_code(value, 3u, 7u), 0x7fu) | (sign_bit(value) << 7u); }

fn encode_e5m2(value: f32) -> u32 {
  return select(min(small_float_code(value, 2u, 15u), 0x7cu), 0x7eu, is_nan(value)) | (sign_bit(value) << 7u);
}

// In the "fnuz" types, the code of negative zero is the only NaN.
fn decode_fnuz(bits: u32, fraction_bits: u32, bias: u32) -> f32 {
  return select(decode_small_float(bits & 0x7fu, bits > 0x7fu, fraction_bits, bias), not_a_number(), bits == 0x80u);
}

fn encode_fnuz(value: f32, fraction_bits: u32, bias: u32) -> u32 {
  let code = small_float_code(value, fraction_bits, bias);
  return select(select(code | (sign_bit(value) << 7u), 0u, code == 0u), 0x80u, code > 0x7fu);
}

// The types of 4 and 6 bits have no NaN and no infinity: they saturate, and a NaN becomes a zero.
fn decode_finite(bits: u32, width: u32, fraction_bits: u32, bias: u32) -> f32 {
  let largest = (1u << (width - 1u)) - 1u;
  return decode_small_float(bits & largest, bits > largest, fraction_bits, bias);
}

fn encode_finite(value: f32, width: u32, fraction_bits: u32, bias: u32) -> u32 {
  let code = min(small_float_code(value, fraction_bits, bias), (1u << (width - 1u)) - 1u);
  return select(code | (sign_bit(value) << (width - 1u)), (1u - sign_bit(value)) << (width - 1u), is_nan(value));
}

fn decode_e8m0(bits: u32) -> f32 { return bitcast<f32>((bits << 23u) | (u32(bits == 0u || bits == 255u) << 22u)); }

// The power of two at or below |x|, or the next one if the fraction field reaches `threshold`.
fn round_to_e8m0(x: f32, threshold: u32, saturate: bool) -> f32 {
  let size = magnitude_bits(x);
  let fraction = select(size & 0x7fffffu, (size << 1u) & 0x7fffffu, size < 0x800000u);
  var code = (size >> 23u) + u32(fraction >= threshold);
  code = select(code, select(255u, 0u, saturate), size < 0x400000u);
  code = select(code, select(255u, 254u, saturate), size > 0x7f000000u);
  return decode_e8m0(select(code, 255u, is_nan(x)));
}
