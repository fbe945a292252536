// Elementary functions to a few ulps, with IEEE's special values. WGSL promises neither of its built-in ones.
// No formula here relies on the order of float additions, which a driver may change.

fn exponential(x: f32) -> f32 {
  return keep_nan(x, select(select(exp(x), 0.0, x < -104.0), infinity(), x > 88.722832));
}

fn exp_minus_one(x: f32) -> f32 {
  let series = x + x * x * (0.5 + x * (0.16666667 + x * (0.041666667 + x * (8.3333333e-3 + x * (1.3888889e-3
    + x * (1.9841270e-4 + x * (2.4801587e-5 + x * (2.7557319e-6 + x * 2.7557319e-7))))))));
  return select(exponential(x) - 1.0, select(series, x, magnitude_bits(x) < 0x33000000u), magnitude_bits(x) < 0x3f800000u);
}

// log(1 + x) for x in [-0.3, 0.42], as 2 atanh(x / (2 + x)).
fn log_near_one(x: f32) -> f32 {
  let s = x / (2.0 + x);
  let z = s * s;
  return x - s * (x - z * (0.66666667 + z * (0.4 + z * (0.28571429 + z * 0.22222222))));
}

// A positive, finite x as (exponent, log(mantissa)), with the mantissa near 1.
fn split_logarithm(x: f32) -> vec2<f32> {
  let whole = bitcast<i32>(f32(significand(x)));
  let shift = (whole - 0x3f3504f3) >> 23u;
  return vec2(f32(shift + i32(exponent_field(x)) - 150), log_near_one(bitcast<f32>(whole - (shift << 23u)) - 1.0));
}

fn logarithm(x: f32) -> f32 {
  let parts = split_logarithm(x);
  let positive = select(x, parts.x * 0.69314718 + parts.y, is_finite(x));
  return select(-infinity(), select(positive, not_a_number(), sign_bit(x) != 0u), nonzero_f32(x));
}

fn log_one_plus(x: f32) -> f32 {
  let near = select(log_near_one(x), x, magnitude_bits(x) < 0x33000000u);
  return keep_nan(x, select(logarithm(1.0 + x), near, x > -0.3 && x < 0.42));
}

fn square_root(x: f32) -> f32 {
  let subnormal = sqrt(f32(2u * magnitude_bits(x))) * 0x1p-75f;
  let positive = select(x, select(sqrt(x), subnormal, magnitude_bits(x) < 0x800000u), is_finite(x));
  return select(x, select(positive, not_a_number(), sign_bit(x) != 0u), nonzero_f32(x));
}

// Correctly rounded. The built-in division may be 2.5 ulps off, which shows in a Floor or a rounding after it.
fn divide_exactly(a: f32, b: f32) -> f32 {
  let top = significand(a);
  let bottom = significand(b);
  let small = u32(top < bottom);
  let guess = u32(f32(top << small) * 0x1p23f / f32(bottom));
  let rest = i32((top << (23u + small)) - guess * bottom);
  // No quotient of normal floats is a tie, so whichever way a near tie goes here, the next line settles it.
  let steps = i32(floor(f32(rest) / f32(bottom)));
  let digits = guess + u32(steps) + u32(2 * (rest - steps * i32(bottom)) > i32(bottom));
  let field = i32(exponent_field(a)) - i32(exponent_field(b)) + 127 - i32(small);
  let size = select((u32(field - 1) << 23u) + digits, 0x7f800000u, field > 254);
  let ordinary = (min(top, bottom) >= 0x800000u) & is_finite(a) & is_finite(b) & (field > 0);
  return select(a / b, bitcast<f32>(size | ((sign_bit(a) ^ sign_bit(b)) << 31u)), ordinary);
}

// C's fmod, by long division.
fn remainder_exactly(a: f32, b: f32) -> f32 {
  if (!is_finite(a) | is_nan(b) | !nonzero_f32(b)) { return not_a_number(); }
  if (magnitude_bits(a) < magnitude_bits(b)) { return a; }
  var rest = significand(a) % significand(b);
  for (var left = exponent_field(a) - exponent_field(b); left > 0u; left -= min(left, 8u)) {
    rest = (rest << min(left, 8u)) % significand(b);
  }
  return assemble_f32(sign_bit(a) != 0u, vec2(rest, 0u), i32(exponent_field(b)) - 150, false);
}

fn is_whole(x: f32) -> bool { return (floor(x) == x) & !is_nan(x) & (exponent_field(x) > 1u || !nonzero_f32(x)); }

// Subnormals are first replaced by a normal number that rounds alike.
fn unflushed(x: f32) -> f32 { return select(x, copy_sign(1e-30, x), nonzero_f32(x) & (magnitude_bits(x) < 0x800000u)); }

// C's pow. The caller says whether y is odd, as an integer exponent may have lost its last bit on the way.
fn power_with_parity(x: f32, y: f32, odd: bool) -> f32 {
  let parts = split_logarithm(x);
  let binades = parts.x + parts.y * 1.44269504;
  let scaled = clamp(bounded_product(y, binades), -300.0, 300.0);
  var size = scale_by(exp2(scaled - floor(scaled)), i32(floor(scaled)));
  let whole = is_whole(y);
  if (whole && abs(y) < 64.0) {
    // Repeated multiplication is exact where the result can be.
    let count = u32(abs(y));
    var square = abs(x);
    var product = 1.0;
    for (var bit = 1u; bit <= count; bit <<= 1u) {
      product *= select(1.0, square, (count & bit) != 0u);
      square *= square;
    }
    let fits = (count == 1u) | (abs(y) * binades < 127.9999);
    size = select(size, select(product, 1.0 / product, y < 0.0), fits & (product > 1e-37));
  }
  if (!nonzero_f32(x) | is_inf(x) | is_inf(y)) {
    size = select(0.0, infinity(), (magnitude_bits(x) > 0x3f800000u) == (sign_bit(y) == 0u));
  }
  size = select(size, 1.0, magnitude_bits(x) == 0x3f800000u);
  let undefined = is_nan(x) | is_nan(y) | (less_f32(x, 0.0) & is_finite(x) & !whole);
  let result = select(select(size, neg_f32(size), odd & (sign_bit(x) != 0u)), not_a_number(), undefined);
  return select(result, 1.0, !nonzero_f32(y) | (bitcast<u32>(x) == 0x3f800000u));
}

fn power(x: f32, y: f32) -> f32 { return power_with_parity(x, y, is_whole(y) & !is_whole(0.5 * y)); }

// |x| / 2pi modulo 1, in units of 2^-64. The table is the binary expansion of 1 / 2pi.
fn turns_of(x: f32) -> vec2<u32> {
  let start = max(exponent_field(x), 118u) - 118u;
  var words = vec4(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u);
  words = select(words, vec4(words.yzw, 0x7d4d3770u), start >= 32u);
  words = select(words, vec4(words.yzw, 0x36d8a566u), start >= 64u);
  words = select(words, vec4(words.yzw, 0x4f10e410u), start >= 96u);
  words = select(words, vec4(words.yzw, 0x7f9458eau), start >= 128u);
  let window = (words.xyz << vec3(start & 31u)) | ((words.yzw >> vec3(1u)) >> vec3(31u - (start & 31u)));
  let digits = significand(x);
  return add64(mul_wide(digits, window.y), vec2(mul_wide(digits, window.z).y, digits * window.x));
}

// (sin x, cos x).
fn sine_and_cosine(x: f32) -> vec2<f32> {
  let turns = turns_of(x);
  let offset = turns - vec2(0u, (turns.y + 0x20000000u) & 0xc0000000u);
  let size = abs_i64(offset);
  let reduced = (f32(size.y) + f32(size.x) * 0x1p-32f) * select(1.4629181e-9, -1.4629181e-9, i32(offset.y) < 0);
  let small = abs(x) < 0.78;
  let r = select(reduced, abs(x), small);
  let quadrant = select((turns.y + 0x20000000u) >> 30u, 0u, small);
  let z = r * r;
  let s = r + r * z * (-0.16666667 + z * (8.3333333e-3 + z * (-1.9841270e-4 + z * 2.7557319e-6)));
  let c = 1.0 + z * (-0.5 + z * (0.041666667 + z * (-1.3888889e-3 + z * (2.4801587e-5 + z * -2.7557319e-7))));
  let flips = vec2((quadrant >> 1u) ^ sign_bit(x), (quadrant + 1u) >> 1u) << vec2(31u);
  let pair = bitcast<vec2<f32>>(bitcast<vec2<u32>>(select(vec2(s, c), vec2(c, s), (quadrant & 1u) != 0u)) ^ flips);
  return select(vec2(not_a_number()), pair, is_finite(x));
}

fn tangent(x: f32) -> f32 {
  let pair = sine_and_cosine(x);
  return pair.x / pair.y;
}

// atan(top / bottom), for operands that are not negative.
fn angle_of(top: f32, bottom: f32) -> f32 {
  let steep = top > bottom;
  let ratio = select(top / bottom, bottom / top, steep);
  let far = ratio > 0.41421356;
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), far);
  let z = t * t;
  let angle = select(0.0, 0.78539816, far) + t + t * z * (-0.33333333 + z * (0.2 + z * (-0.14285714
    + z * (0.11111111 + z * (-0.090909091 + z * (0.076923077 + z * (-0.066666667 + z * 0.058823529)))))));
  return select(angle, 1.57079633 - angle, steep);
}

fn inside_unit_range(x: f32, result: f32) -> f32 { return select(result, not_a_number(), magnitude_bits(x) > 0x3f800000u); }

fn arctangent(x: f32) -> f32 { return keep_nan(x, copy_sign(angle_of(min(abs(x), 1e30), 1.0), x)); }

fn arcsine(x: f32) -> f32 { return inside_unit_range(x, copy_sign(angle_of(abs(x), sqrt(1.0 - x) * sqrt(1.0 + x)), x)); }

fn arccosine(x: f32) -> f32 { return inside_unit_range(x, 2.0 * angle_of(sqrt(1.0 - x), sqrt(1.0 + x))); }

// exp(|x|) / 2, which is finite for longer than exp(|x|).
fn half_exponential(x: f32) -> f32 {
  let large = abs(x) > 80.0;
  return exponential(abs(x) - select(0.0, 16.0, large)) * select(0.5, 4443055.26, large);
}

fn hyperbolic_sine(x: f32) -> f32 {
  let z = x * x;
  let series = x + x * z * (0.16666667 + z * (8.3333333e-3 + z * (1.9841270e-4 + z * (2.7557319e-6 + z * 2.5052108e-8))));
  let half = half_exponential(x);
  return keep_nan(x, select(copy_sign(half - 0.25 / min(half, 1e30), x), series, abs(x) < 1.0));
}

fn hyperbolic_cosine(x: f32) -> f32 {
  let half = half_exponential(x);
  return keep_nan(x, half + 0.25 / min(half, 1e30));
}

fn area_sine(x: f32) -> f32 {
  let size = abs(x);
  let near = log_one_plus(size + size * size / (1.0 + sqrt(1.0 + size * size)));
  return keep_nan(x, copy_sign(select(near, logarithm(size) + 0.69314718, size > 1e5), x));
}

fn area_cosine(x: f32) -> f32 {
  let near = log_one_plus(max(x - 1.0, 0.0) + sqrt(x - 1.0) * sqrt(x + 1.0));
  return keep_nan(x, select(select(near, logarithm(x) + 0.69314718, x > 1e5), not_a_number(), x < 1.0));
}

fn area_tangent(x: f32) -> f32 {
  let size = select(0.5 * log_one_plus(2.0 * abs(x) / (1.0 - abs(x))), infinity(), abs(x) == 1.0);
  return inside_unit_range(x, copy_sign(size, x));
}

fn softplus(x: f32) -> f32 { return keep_nan(x, max(x, 0.0) + log_one_plus(exponential(-abs(x)))); }

fn complex_product(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> { return a.x * b + a.y * vec2(-b.y, b.x); }
