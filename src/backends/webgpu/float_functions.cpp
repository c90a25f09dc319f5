// WGSL lacks many of C's functions. For others it promises only a few digits, near zero, or nothing
// for infinities and NaN. Series are Taylor's unless they say otherwise.
#include "backends/webgpu/dialect.hpp"

namespace plait::webgpu {

const std::string_view float_functions = R"(
fn with_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn infinity() -> f32 { return with_bits(0x7f800000u); }

fn not_a_number() -> f32 { return with_bits(0x7fc00000u); }

fn size_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn is_nan(x: f32) -> bool { return size_bits(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return size_bits(x) < 0x7f800000u; }

fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn copysign_float32(x: f32, y: f32) -> f32 { return select(abs(x), -abs(x), has_sign(y)); }

// The 24 bits of a finite x, and the power of two that they are multiplied by.
fn digits_of(x: f32) -> u32 {
  return (size_bits(x) & 0x7fffffu) | select(0u, 0x800000u, size_bits(x) >= 0x800000u);
}

fn scale_of(x: f32) -> i32 { return max(i32(size_bits(x) >> 23u), 1) - 150; }

fn bfloat16_value(bits: u32) -> f32 { return with_bits(bits << 16u); }

fn bfloat16_bits(x: f32) -> u32 {
  let word = bitcast<u32>(x);
  return select((word + 0x7fffu + ((word >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan(x));
}

fn float16_value(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let rebased = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let magnitude = select(rebased, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u);
  return with_bits(magnitude | ((bits & 0x8000u) << 16u));
}

fn float16_bits(x: f32) -> u32 {
  let size = size_bits(x);
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let magnitude = select(normal, u32(round(abs(x) * 0x1p24f)), size < 0x38800000u);
  return select(magnitude, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn fmod_float32(a: f32, b: f32) -> f32 {
  if (!is_finite(a) || is_nan(b) || size_bits(b) == 0u) { return not_a_number(); }
  if (size_bits(a) < size_bits(b)) { return a; }
  var rest = digits_of(a) % digits_of(b);
  for (var gap = scale_of(a) - scale_of(b); gap > 0; gap -= 8) {
    rest = (rest << u32(min(gap, 8))) % digits_of(b);
  }
  return copysign_float32(ldexp(f32(rest) * 0x1p-23f, scale_of(b) + 23), a);
}

// exp(x) - 1, for x up to 0.35.
fn exp_series(x: f32) -> f32 {
  let tail = 1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040));
  return x * (1.0 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * tail))));
}

// The first part of log(2) has so few bits that its product is exact.
fn exp_float32(x: f32) -> f32 {
  let within = clamp(x, -105.0, 90.0);
  let twos = round(within * 1.442695040889);
  let rest = (within - twos * 0.693359375) + twos * 2.12194440055e-4;
  let some = i32(twos) >> 1u;
  let scaled = bitcast<f32>(bitcast<i32>(1.0 + exp_series(rest)) + (some << 23u));
  return select(scaled * bitcast<f32>((i32(twos) - some + 127) << 23u), x, is_nan(x));
}

fn expm1_float32(x: f32) -> f32 {
  return select(exp_float32(x) - 1.0, exp_series(x), abs(x) < 0.35);
}

// log((1 + s) / (1 - s)), for s up to 0.18.
fn log_series(s: f32) -> f32 {
  let z = s * s;
  return s * (2.0 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9)))));
}

// The logarithm as that of a power of two, in base 2, and that of the rest, in base e.
fn log_parts(x: f32) -> vec2f {
  if (size_bits(x) == 0u) { return vec2f(-infinity(), 0.0); }
  if (is_nan(x) || has_sign(x)) { return vec2f(not_a_number(), 0.0); }
  if (!is_finite(x)) { return vec2f(x, 0.0); }
  let whole = bitcast<i32>(f32(digits_of(x)));
  let twos = (whole - 0x3f3504f3) >> 23u;
  let rest = bitcast<f32>(whole - (twos << 23u));
  return vec2f(f32(twos + scale_of(x)), log_series((rest - 1.0) / (rest + 1.0)));
}

fn log_float32(x: f32) -> f32 {
  let parts = log_parts(x);
  return parts.x * 0.693147180560 + parts.y;
}

fn log2_float32(x: f32) -> f32 {
  let parts = log_parts(x);
  return parts.x + parts.y * 1.442695040889;
}

fn log10_float32(x: f32) -> f32 { return log_float32(x) * 0.434294481903; }

fn log1p_float32(x: f32) -> f32 {
  let near = select(log_series(x / (2.0 + x)), x, size_bits(x) < 0x30000000u);
  return select(log_float32(1.0 + x), near, abs(x) < 0.3);
}

fn pow_float32(a: f32, b: f32) -> f32 {
  if (size_bits(b) == 0u || a == 1.0) { return 1.0; }
  if (is_nan(a) || is_nan(b)) { return not_a_number(); }
  let is_whole = b == trunc(b);
  if (a < 0.0 && is_finite(a) && !is_whole) { return not_a_number(); }
  var size = 1.0;
  if (is_whole && abs(b) <= 32.0) {
    var base = select(abs(a), 1.0 / abs(a), b < 0.0);
    for (var rest = u32(abs(b)); rest != 0u; rest >>= 1u) {
      if ((rest & 1u) != 0u) { size *= base; }
      base *= base;
    }
  } else if (a != -1.0) {
    // The whole part of the exponent stays apart, so that it takes no digits from the rest.
    let parts = log_parts(abs(a));
    let twos = b * parts.x;
    let root = bitcast<f32>((i32(twos * 0.5) + 127) << 23u);
    let rest = exp_float32((twos - 2.0 * trunc(twos * 0.5)) * 0.693147180560 + b * parts.y);
    size = select(exp2(b * log2_float32(abs(a))), rest * root * root, abs(twos) < 250.0 && is_finite(b));
  }
  return select(size, copysign_float32(size, a), is_whole && b * 0.5 != trunc(b * 0.5));
}

fn tanh_float32(x: f32) -> f32 {
  let e = expm1_float32(2.0 * abs(x));
  return copysign_float32(select(e / (e + 2.0), 1.0, abs(x) > 9.0), x);
}

// Half of exp(x) may be finite where that is not.
fn half_exp(x: f32) -> f32 { return exp_float32(x - 1.0) * 1.359140914230; }

fn sinh_float32(x: f32) -> f32 {
  let e = expm1_float32(abs(x));
  return copysign_float32(select(0.5 * (e + e / (e + 1.0)), half_exp(abs(x)), abs(x) > 9.0), x);
}

fn cosh_float32(x: f32) -> f32 {
  let e = exp_float32(abs(x));
  return select(0.5 * (e + 1.0 / e), half_exp(abs(x)), abs(x) > 9.0);
}

fn asinh_float32(x: f32) -> f32 {
  let near = log1p_float32(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
  return copysign_float32(select(near, log_float32(abs(x)) + 0.693147180560, abs(x) > 1e4), x);
}

fn acosh_float32(x: f32) -> f32 {
  let t = x - 1.0;
  let near = log1p_float32(t + sqrt(t * (x + 1.0)));
  return select(select(near, log_float32(x) + 0.693147180560, x > 1e4), not_a_number(), x < 1.0);
}

fn atanh_float32(x: f32) -> f32 { return 0.5 * (log1p_float32(x) - log1p_float32(-x)); }

// |x| as a number of quarter turns, and a rest of up to an eighth. It multiplies integers by the
// bits of 2 / pi that matter at its scale, which no compiler may rearrange.
fn quarter_turns(x: f32) -> vec2f {
  if (!is_finite(x)) { return vec2f(0.0, not_a_number()); }
  if (abs(x) < 0.785) { return vec2f(0.0, abs(x)); }
  var words = array(0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u,
                    0x3c439041u);
  let first = u32(scale_of(x) + 62);
  let i = first >> 5u;
  let distance = vec2u(first & 31u, 0u);
  let window = vec2u(left64(vec2u(words[i + 2u], words[i + 1u]), distance).y,
                     left64(vec2u(words[i + 1u], words[i]), distance).y);
  let turns = multiply64(window, vec2u(digits_of(x), 0u));
  let rest = int64_as_float(left64(turns, vec2u(2u, 0u)));
  return vec2f(f32((turns.y + 0x20000000u) >> 30u), rest * 0x1p-64f * 1.570796326795);
}

fn sine_of(quarters: f32, r: f32) -> f32 {
  let z = r * r;
  let sine = r * (1.0 - z * (1.0 / 6 - z * (1.0 / 120 - z * (1.0 / 5040 - z * (1.0 / 362880)))));
  let cosine = 1.0 - z * (0.5 - z * (1.0 / 24 - z * (1.0 / 720 - z * (1.0 / 40320))));
  let size = select(sine, cosine, (u32(quarters) & 1u) != 0u);
  return select(size, -size, (u32(quarters) & 2u) != 0u);
}

fn sin_float32(x: f32) -> f32 {
  let angle = quarter_turns(x);
  return sine_of(angle.x, angle.y) * copysign_float32(1.0, x);
}

fn cos_float32(x: f32) -> f32 {
  let angle = quarter_turns(x);
  return sine_of(angle.x + 1.0, angle.y);
}

fn tan_float32(x: f32) -> f32 { return sin_float32(x) / cos_float32(x); }

fn atan2_float32(y: f32, x: f32) -> f32 {
  if (is_nan(x) || is_nan(y)) { return not_a_number(); }
  let low = min(abs(x), abs(y));
  let high = max(abs(x), abs(y));
  let shrunk = select(1.0, 0.25, high > 1e37);
  let even = select(1.0, 0.0, size_bits(low) == 0u);
  let ratio = select(low * shrunk / (high * shrunk), even, low == high);
  let is_far = ratio > 0.414213562373;
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_far);
  let z = t * t;
  let tail = 1.0 / 9 - z * (1.0 / 11 - z * (1.0 / 13 - z * (1.0 / 15)));
  var angle = t * (1.0 - z * (1.0 / 3 - z * (1.0 / 5 - z * (1.0 / 7 - z * tail))));
  if (is_far) { angle += 0.785398163397; }
  if (abs(y) > abs(x)) { angle = 1.570796326795 - angle; }
  return copysign_float32(select(angle, 3.141592653590 - angle, has_sign(x)), y);
}

fn atan_float32(x: f32) -> f32 { return atan2_float32(x, 1.0); }

fn asin_float32(x: f32) -> f32 { return atan2_float32(x, sqrt((1.0 - x) * (1.0 + x))); }

fn acos_float32(x: f32) -> f32 { return atan2_float32(sqrt((1.0 - x) * (1.0 + x)), x); }

// For x >= 0. The polynomial is a least-squares fit of exp(x * x) * erfc(x) / t up to x = 11.
fn erfc_float32(x: f32) -> f32 {
  let t = 2.0 / (2.0 + x);
  let tail = -0.0256731997 + t * (0.276001183 + t * (-0.484800968 + t * (0.28313699 - t * 0.0587190614)));
  let fit = 0.282085841 + t * (0.282380418 + t * (0.243109184 + t * (0.202479577 + t * tail)));
  return t * fit * exp_float32(-x * x);
}

fn erf_float32(x: f32) -> f32 {
  let z = x * x;
  let tail = 1.0 / 216 - z * (1.0 / 1320 - z * (1.0 / 9360));
  let series = 1.128379167096 * x * (1.0 - z * (1.0 / 3 - z * (0.1 - z * (1.0 / 42 - z * tail))));
  return select(series, copysign_float32(1.0 - erfc_float32(abs(x)), x), abs(x) > 0.6);
}
)";

}  // namespace plait::webgpu
