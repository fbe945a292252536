// The float functions that fused kernels use. Each keeps a NaN, and none overflows on the way to its result.

fn max_nan(a: f32, b: f32) -> f32 { return select(select(b, a, a > b), a, is_nan(a)); }

fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }

fn clip(x: f32, low: f32, high: f32) -> f32 { return keep_nan(x, min(max(x, low), high)); }

// For what levels off or saturates later: where `result`, of a and b, `is_far`, 2^100 stands for it.
fn bounded(result: f32, is_far: bool, a: f32, b: f32) -> f32 {
  let far = bitcast<f32>(0x71800000u | ((sign_bit(a) ^ sign_bit(b)) << 31u));
  return select(result, far, is_far & is_finite(a) & is_finite(b));
}

fn bounded_product(a: f32, b: f32) -> f32 { return bounded(a * b, exponent_field(a) + exponent_field(b) > 354u, a, b); }

fn is_far_quotient(a: f32, b: f32) -> bool {
  return (exponent_field(a) > exponent_field(b) + 100u) | (nonzero_f32(a) & !nonzero_f32(b));
}

fn bounded_quotient(a: f32, b: f32) -> f32 { return bounded(a / b, is_far_quotient(a, b), a, b); }

fn relu(x: f32) -> f32 { return keep_nan(x, max(x, 0.0)); }

fn sigmoid(x: f32) -> f32 {
  let e = exp(-abs(x));
  return keep_nan(x, select(e, 1.0, x >= 0.0) / (1.0 + e));
}

fn stable_tanh(x: f32) -> f32 {
  let s = x * x;
  let series = x + x * s * (-0.33333333 + s * (0.13333333 + s * (-0.05396825 + s * (0.02186949
    + s * (-0.00886324 + s * (0.00359213 + s * -0.00145583))))));
  let e = exp(-2.0 * min(abs(x), 20.0));
  return keep_nan(x, select(sign(x) * (1.0 - e) / (1.0 + e), series, abs(x) < 0.45));
}

// erfc(z) for z >= 0, with a relative error of 1.2e-7 before rounding (a Chebyshev fit in 1 / (1 + z / 2)).
fn erfc_of_positive(unbounded: f32) -> f32 {
  let z = min(unbounded, 11.0);
  let t = 1.0 / (1.0 + 0.5 * z);
  let fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806
    + t * (0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277))))))));
  return t * exp(fit - z * z);
}

fn erf(x: f32) -> f32 {
  let s = x * x;
  let series = x * (1.12837917 + s * (-0.37612639 + s * (0.11283792 + s * (-0.02686617 + s * (0.00522398
    + s * (-8.5483270e-4 + s * (1.2055333e-4 + s * (-1.4925650e-5 + s * 1.6462114e-6))))))));
  return keep_nan(x, select(sign(x) * (1.0 - erfc_of_positive(abs(x))), series, abs(x) < 0.9));
}

fn gelu(x: f32) -> f32 {
  let tail = 0.5 * erfc_of_positive(abs(x) * 0.70710678);
  return x * select(tail, 1.0 - tail, x > 0.0);
}

// (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel.
fn gelu_tanh(x: f32) -> f32 {
  let near = clamp(x, -20.0, 20.0);
  return x * sigmoid(near * (1.59576912 + 0.07135482 * near * near));
}
