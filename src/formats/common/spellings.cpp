#include "formats/common/spellings.hpp"

#include <algorithm>
#include <numbers>

#include "core/support/fail.hpp"
#include "ops/support.hpp"
#include "plait/linalg.hpp"

namespace plait {

Tensor contracted(const Tensor& a, const Tensor& b, const std::vector<std::int64_t>& of_a,
                  const std::vector<std::int64_t>& of_b) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (of_a.size() != of_b.size() || a.ndim() + b.ndim() > std::ssize(letters))
    fail("it cannot pair these axes of {} and {}", to_string(a.shape()), to_string(b.shape()));
  const std::string left(letters.substr(0, a.ndim()));
  std::string right(letters.substr(a.ndim(), b.ndim()));
  for (std::size_t i = 0; i < of_a.size(); ++i)
    right[normalize_axis(of_b[i], b.ndim())] = left[normalize_axis(of_a[i], a.ndim())];
  const std::string both = left + right;
  std::string result = both;
  std::erase_if(result, [&](char label) { return std::ranges::count(both, label) > 1; });
  return einsum(fmt::format("{},{}->{}", left, right, result), {a, b});
}

Tensor gelu_by_tanh(const Tensor& x) {
  constexpr double cubic = 0.044715;
  const Tensor inner = (x + (x * x * x * cubic)) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (tanh(inner) + 1);
}

}  // namespace plait
