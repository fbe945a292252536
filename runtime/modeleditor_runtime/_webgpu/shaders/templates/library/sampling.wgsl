// Reading an image at fractional positions. A tap is (pixel, the bits of its weight); its pixel may be none.

fn no_pixel() -> u32 { return 0xffffffffu; }

fn reflected(x: f32, low: f32, high: f32) -> f32 {
  let period = 2.0 * (high - low);
  let along = remainder_exactly(abs(x - low), period);
  return select(0.0, select(low + min(along, period - along), x, x >= low && x <= high), period > 0.0);
}

// Keys' kernel with a = -0.75.
fn cubic_weight(d: f32) -> f32 {
  return select(-0.75 * (d - 1.0) * (d - 2.0) * (d - 2.0), (d - 1.0) * (1.25 * d * d - d - 1.0), d <= 1.0);
}

// `taps` is 1 for the nearest pixel, 2 for linear and 4 for cubic. `padding` is 0 for zeros, 1 for the border's
// value and 2 for reflection, about a mirror that is `margin` beyond the outer pixels' centres.
fn sampling_tap(given: f32, size: u32, tap: u32, taps: u32, padding: u32, margin: f32) -> vec2<u32> {
  let top = f32(size - 1u);
  var at = clip(given, -0x1p52f, 0x1p52f);
  if (padding == 2u) { at = keep_nan(at, reflected(at, -margin, top + margin)); }
  let offset = f32(i32(tap) + 1 - i32(taps / 2u));
  let distance = abs(at - floor(at) - offset);
  var pixel = select(floor(at) + offset, round(at), taps == 1u);
  if (padding == 2u) { pixel = reflected(pixel, -margin, top + margin); }
  let weight = keep_nan(at, select(cubic_weight(distance), 1.0 - distance, taps == 2u));
  let missing = padding == 0u && (pixel < 0.0 || pixel > top) && !is_nan(at);
  return vec2(select(min(u32(max(pixel, 0.0)), size - 1u), no_pixel(), missing), bitcast<u32>(weight));
}

// RoiAlign's two neighbours of a point along one axis, as (pixel, weight, pixel, weight).
fn region_taps(point: f32, size: u32) -> vec4<f32> {
  let inside = f32(point >= -1.0 && point <= f32(size));
  let at = clamp(point, 0.0, f32(size - 1u));
  return vec4(floor(at), (1.0 - fract(at)) * inside, min(floor(at) + 1.0, f32(size - 1u)), fract(at) * inside);
}

// The pixels [x, y) of one of `bins` equal parts of [low, high].
fn region_bin(low: f32, high: f32, bin: u32, bins: u32, size: u32) -> vec2<u32> {
  let first = region_corner(low);
  let extent = u32(max(region_corner(high) - first + 1, 1));
  let start = divide64(mul_wide(bin, extent), vec2(bins, 0u));
  let end = divide64(mul_wide(bin + 1u, extent), vec2(bins, 0u));
  return vec2<u32>(clamp(first + vec2<i32>(vec2(start.x, end.x + u32(end.z != 0u))), vec2(0), vec2(i32(size))));
}

// Halves round away from zero.
fn region_corner(x: f32) -> i32 { return i32(clamp(copy_sign(floor(abs(x)) + f32(fract(abs(x)) >= 0.5), x), -1e9, 1e9)); }
