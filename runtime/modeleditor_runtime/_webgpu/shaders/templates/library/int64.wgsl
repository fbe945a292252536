// 64-bit integers as vec2<u32>(low, high). Functions named *64 serve both signednesses.

fn i64_from_i32(x: i32) -> vec2<u32> { return vec2(u32(x), u32(x >> 31u)); }

// Saturates, so that an index far out of range stays out of range.
fn i32_from_i64_clamped(x: vec2<u32>) -> i32 {
  let low = i32(x.x);
  return select(0x7fffffff ^ (i32(x.y) >> 31u), low, x.y == u32(low >> 31u));
}

fn add64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let low = a.x + b.x;
  return vec2(low, a.y + b.y + u32(low < a.x));
}

fn sub64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn mul_wide(a: u32, b: u32) -> vec2<u32> {
  let carried = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let middle = (a & 0xffffu) * (b >> 16u) + (carried & 0xffffu);
  return vec2(a * b, (a >> 16u) * (b >> 16u) + (carried >> 16u) + (middle >> 16u));
}

fn mul64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return mul_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

fn less_u64(a: vec2<u32>, b: vec2<u32>) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn less_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }

fn negate64_if(x: vec2<u32>, negate: bool) -> vec2<u32> { return select(x, sub64(vec2(0u), x), negate); }

// Shifts by 64 or more give 0.
fn shift_left64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let n = count & 31u;
  let near = vec2(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
  return select(select(near, vec2(0u, near.x), count >= 32u), vec2(0u), count >= 64u);
}

fn shift_right64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let n = count & 31u;
  let near = vec2((x.x >> n) | ((x.y << 1u) << (31u - n)), x.y >> n);
  return select(select(near, vec2(near.y, 0u), count >= 32u), vec2(0u), count >= 64u);
}

fn shift_right_signed64(x: vec2<u32>, count: u32) -> vec2<u32> {
  let fill = vec2(u32(i32(x.y) >> 31u));
  return shift_right64(x ^ fill, count) ^ fill;
}

fn bit_length64(x: vec2<u32>) -> u32 {
  return select(firstLeadingBit(x.x) + 1u, firstLeadingBit(x.y) + 33u, x.y != 0u);
}

// The unsigned quotient in xy and the remainder in zw.
fn divide64(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  if ((a.y | b.y) == 0u) { return vec4(a.x / b.x, 0u, a.x % b.x, 0u); }
  var quotient = vec2(0u);
  var rest = a;
  for (var shift = i32(bit_length64(a)) - i32(bit_length64(b)); shift >= 0; shift--) {
    let part = shift_left64(b, u32(shift));
    let fits = !less_u64(rest, part);
    rest = select(rest, sub64(rest, part), fits);
    quotient = shift_left64(quotient, 1u) | vec2(u32(fits), 0u);
  }
  return vec4(quotient, rest);
}

// Modulo 2^64. A negative power truncates to 0, except those of 1 and -1.
fn power64(base: vec2<u32>, exponent: vec2<u32>, negative: bool) -> vec2<u32> {
  var result = vec2(1u, 0u);
  var square = base;
  var rest = select(exponent, exponent & vec2(1u, 0u), negative);
  for (; nonzero_u64(rest); rest = shift_right64(rest, 1u)) {
    result = select(result, mul64(result, square), (rest.x & 1u) != 0u);
    square = mul64(square, square);
  }
  return select(result, vec2(0u), negative & any(abs_i64(base) != vec2(1u, 0u)));
}

// a * b / 2^62, to within a few units, for signed factors with |a| < 2^62.
fn mul_fixed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let x = shift_left64(abs_i64(a), 2u);
  let y = abs_i64(b);
  let crossed = add64(vec2(mul_wide(x.x, y.y).y, 0u), vec2(mul_wide(x.y, y.x).y, 0u));
  return negate64_if(add64(mul_wide(x.y, y.y), crossed), i32(a.y ^ b.y) < 0);
}
