// Exponentials below a peak. They meet no infinity unless x is plus infinity, though x - peak may not be finite.

fn exp_of_difference(x: f32, peak: f32) -> f32 {
  let difference = x - peak;
  return select(keep_nan(difference, exp(difference)), 0.0, 0.5 * x < 0.5 * peak - 52.0);
}

fn exp_below(x: f32, peak: f32) -> f32 { return select(exp_of_difference(x, peak), 0.0, is_minus_inf(x)); }

fn softmax_term(x: f32, peak: f32) -> vec2<f32> { return vec2(exp_below(x, peak), 0.0); }

fn softmax_of(x: f32, peak: f32, total: vec2<f32>) -> f32 {
  return select(not_a_number(), exp_below(x, peak) / total.x, nonzero_f32(total.x));
}

// The sum is kept as (the others' shares, the number of peaks). Beside a 1, small shares would be lost.
fn log_softmax_term(x: f32, peak: f32) -> vec2<f32> {
  return select(softmax_term(x, peak), vec2(0.0, 1.0), equal_f32(x, peak) & is_finite(x));
}

fn log_softmax_of(x: f32, peak: f32, total: vec2<f32>) -> f32 {
  let result = select(x - peak - log_one_plus(total.x + max(total.y - 1.0, 0.0)), x, is_minus_inf(x));
  return select(result, not_a_number(), is_nan(total.x) | !nonzero_f32(total.y));
}
