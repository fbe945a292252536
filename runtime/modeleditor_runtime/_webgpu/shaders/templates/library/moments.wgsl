// A row's mean and variance in two passes, free of overflow and cancellation. The first pass finds a rough mean
// and the largest magnitude. These give a frame, (scaled mean, scale), in which the second pass works; the
// scale is a power of two. Its result is a fit: (what remains of the mean, 1 / deviation), both in that frame.

fn rough_moments(x: f32, weight: f32) -> vec2<f32> { return vec2(x * weight, abs(x)); }

fn merge_rough(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> { return vec2(a.x + b.x, max(a.y, b.y)); }

fn moment_frame(rough: vec2<f32>, epsilon: f32) -> vec2<f32> {
  let exponent = clamp(bitcast<u32>(max(rough.y, sqrt(abs(epsilon)))) >> 23u, 1u, 253u);
  let scale = bitcast<f32>((254u - exponent) << 23u);
  return vec2(rough.x * scale, scale);
}

// Here and below, keep_nan also stops a driver from regrouping the arithmetic around it, as Mesa 22 does.
fn in_frame(x: f32, frame: vec2<f32>) -> f32 { return keep_nan(x, x * frame.y - frame.x); }

fn fine_moments(x: f32, frame: vec2<f32>) -> vec2<f32> {
  let deviation = in_frame(x, frame);
  return vec2(deviation, deviation * deviation);
}

fn moment_fit(means: vec2<f32>, frame: vec2<f32>, epsilon: f32) -> vec2<f32> {
  let variance = means.y - means.x * means.x;
  let spread = max_nan(variance, 0.0) + keep_nan(epsilon, epsilon * frame.y) * frame.y;
  // In a constant row of large values epsilon underflows. A factor of 0 marks that, and gives the right result.
  return vec2(means.x, select(inverseSqrt(spread), 0.0, epsilon > 0.0 && spread < 1e-37 && !is_nan(spread)));
}

fn standardized(x: f32, frame: vec2<f32>, fit: vec2<f32>) -> f32 { return (in_frame(x, frame) - fit.x) * fit.y; }

fn fitted_mean(frame: vec2<f32>, fit: vec2<f32>) -> f32 { return (frame.x + fit.x) / frame.y; }

fn fitted_inverse_deviation(frame: vec2<f32>, fit: vec2<f32>, epsilon: f32) -> f32 {
  return select(fit.y * frame.y, inverseSqrt(epsilon), fit.y == 0.0);
}
