// WGSL has no 64-bit integers, so each is a vec2u, with the low word first.
#include "backends/webgpu/dialect.hpp"

namespace plait::webgpu {

const std::string_view integer_functions = R"(
fn pick(condition: bool, yes: i32, no: i32) -> i32 { return select(no, yes, condition); }

fn negate32(a: u32) -> u32 { return 0u - a; }

fn power_uint32(a: u32, b: u32) -> u32 { return power_uint64(vec2u(a, 0u), vec2u(b, 0u)).x; }

fn power_int32(a: i32, b: i32) -> i32 { return i32(power_uint32(u32(a), u32(b))); }

fn power_int64(a: vec2u, b: vec2u) -> vec2u { return power_uint64(a, b); }

fn power_uint64(a: vec2u, b: vec2u) -> vec2u {
  var result = vec2u(1u, 0u);
  var base = a;
  for (var rest = b; any(rest != vec2u()); rest = right_uint64(rest, vec2u(1u, 0u))) {
    if ((rest.x & 1u) != 0u) { result = multiply64(result, base); }
    base = multiply64(base, base);
  }
  return result;
}

fn extended(a: i32) -> vec2u { return vec2u(u32(a), u32(a >> 31u)); }

fn add64(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }

fn subtract64(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }

fn negate64(a: vec2u) -> vec2u { return subtract64(vec2u(), a); }

fn magnitude64(a: vec2u) -> vec2u { return select(a, negate64(a), i32(a.y) < 0); }

fn multiply64(a: vec2u, b: vec2u) -> vec2u {
  let middle = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
  let crossed = (a.x & 0xffffu) * (b.x >> 16u) + (middle & 0xffffu);
  let carried = (a.x >> 16u) * (b.x >> 16u) + (middle >> 16u) + (crossed >> 16u);
  return vec2u(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

fn divide_uint64(a: vec2u, b: vec2u) -> vec2u {
  if ((a.y | b.y) == 0u) { return vec2u(a.x / b.x, 0u); }
  var quotient = vec2u();
  var rest = a;
  for (var place = 63; place >= 0; place--) {
    let distance = vec2u(u32(place), 0u);
    if (!less_uint64(right_uint64(rest, distance), b)) {
      rest = subtract64(rest, left64(b, distance));
      quotient |= left64(vec2u(1u, 0u), distance);
    }
  }
  return quotient;
}

fn divide_int64(a: vec2u, b: vec2u) -> vec2u {
  let size = divide_uint64(magnitude64(a), magnitude64(b));
  return select(size, negate64(size), i32(a.y ^ b.y) < 0);
}

fn less_uint64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn less_int64(a: vec2u, b: vec2u) -> bool {
  return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

// A shift of a word counts only the low five bits of its distance.
fn left64(a: vec2u, b: vec2u) -> vec2u {
  let near = vec2u(a.x << b.x, (a.y << b.x) | ((a.x >> 1u) >> ~b.x));
  return select(near, vec2u(0u, near.x), b.x >= 32u);
}

fn right_uint64(a: vec2u, b: vec2u) -> vec2u {
  let near = vec2u((a.x >> b.x) | ((a.y << 1u) << ~b.x), a.y >> b.x);
  return select(near, vec2u(near.y, 0u), b.x >= 32u);
}

fn right_int64(a: vec2u, b: vec2u) -> vec2u {
  let signs = vec2u(u32(i32(a.y) >> 31u));
  return right_uint64(a ^ signs, b) ^ signs;
}

// The bits that do not fit a word leave a trace in its last, so that it rounds as the whole would.
fn uint64_as_float(a: vec2u) -> f32 {
  let excess = 32u - countLeadingZeros(a.y);
  let lost = left64(a, vec2u(32u - excess, 0u)).x != 0u;
  return ldexp(f32(right_uint64(a, vec2u(excess, 0u)).x | u32(lost)), i32(excess));
}

fn int64_as_float(a: vec2u) -> f32 {
  let size = uint64_as_float(magnitude64(a));
  return select(size, -size, i32(a.y) < 0);
}

fn float_as_64(x: f32) -> vec2u {
  let bits = bitcast<u32>(x);
  let digits = vec2u((bits & 0x7fffffu) | 0x800000u, 0u);
  let scale = i32((bits >> 23u) & 255u) - 150;
  let distance = vec2u(min(u32(abs(scale)), 63u), 0u);
  let size = select(right_uint64(digits, distance), left64(digits, distance), scale > 0);
  return select(size, negate64(size), i32(bits) < 0);
}
)";

}  // namespace plait::webgpu
