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
