#include "backends/portable/helpers.hpp"

#include <algorithm>

namespace plait::portable {
namespace {

/// Python rounds a quotient down, and C toward zero. This takes the remainder and the divisor.
const Helper rounded_up{"rounded_up", "ab", {"pick(a < 0 && b > 0 || a > 0 && b < 0, 1, 0)"}};

const std::vector<Helper> for_integers{
    rounded_up,
    {"plait_idiv", "ab", {"pick(b == 0, 0, pick(b < 0 && b == -1, -a, a / b))"}},
    {"plait_imod", "ab", {"pick(b == 0, 0, a - plait_idiv(a, b) * b)"}},
    {"plait_floor_divide", "ab", {"plait_idiv(a, b) - rounded_up(plait_imod(a, b), b)"}},
    {"plait_remainder", "ab", {"rest = plait_imod(a, b)", "rest + rounded_up(rest, b) * b"}},
    {"plait_ipow", "ab", {"pick(b < 0, pick(a == 1 || a == -1, power(a, b & 1), 0), power(a, b))"}},

    // From the low and the high word of a float64 to the bits of a float32, and back. A value that
    // is subnormal as a float32 becomes zero.
    {"narrowed",
     "ab",
     {"scale = b >> 20 & 2047", "digits = (b & 0xfffff) << 3 | a >> 29",
      "carry = (a & 0x1fffffff) + (digits & 1) + 0xfffffff >> 29",
      "huge = pick(scale == 2047 && (digits | a) != 0, 0x7fc00000, 0x7f800000)",
      "usual = (scale - 896 << 23) + digits + carry",
      "b & 0x80000000 | pick(scale <= 896, 0, pick(scale > 1150, huge, usual))"}},
    {"low_word", "a", {"pick((a & 0x7f800000) == 0, 0, a << 29)"}},
    {"high_word",
     "a",
     {"scale = a >> 23 & 255", "top = pick(scale == 255, 2047, scale + 896) << 20",
      "a & 0x80000000 | pick(scale == 0, 0, top | a >> 3 & 0xfffff)"}},
};

const std::vector<Helper> for_floats{
    rounded_up,
    {"plait_floor_divide",
     "ab",
     {"rest = fmod(a, b)", "whole = rint((a - rest) / b) - rounded_up(rest, b)",
      "pick(b == 0, a / b, pick(whole == 0, copysign(0, a / b), whole))"}},
    {"plait_remainder",
     "ab",
     {"rest = fmod(a, b)",
      "pick(rest == 0, copysign(0, b), pick(rounded_up(rest, b) == 1, rest + b, rest))"}},
    // Winitzki's estimate is good to three digits, and each of Halley's steps triples those.
    {"erfinv",
     "a",
     {"y = fabs(a)", "w = -log((1 - y) * (1 + y))", "t = 4.33 - w / 2",
      "x = sqrt(fabs(w) / 0.147 / (sqrt(t * t + w / 0.147) + t))",
      "copysign(pick(y == 1, 1 / (1 - y), nearer_erf(nearer_erf(nearer_erf(x, y), y), y)), a)"}},
    {"nearer_erf",
     "xy",
     {"miss = pick(y < 0.5, erf(x) - y, 1 - y - erfc(x))",
      "change = miss / (1.1283791670955126 * exp(-x * x))", "x - change / (1 + x * change)"}},
};

}  // namespace

const Helper* find_helper(std::string_view name, DType dtype) {
  const std::vector<Helper>& helpers = is_floating(dtype) ? for_floats : for_integers;
  const auto found = std::ranges::find(helpers, name, &Helper::name);
  return found != helpers.end() ? &*found : nullptr;
}

}  // namespace plait::portable
