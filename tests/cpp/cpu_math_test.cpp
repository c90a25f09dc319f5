// The vector functions against the C library in float64.
#include <bit>
#include <limits>
#include <numbers>

#include "instruction_sets.hpp"

namespace plait::checks {
namespace {

struct Bound {
  const char* name;
  Tensor (*function)(const Tensor&);
  double (*exact)(double);
  double ulps;
  /// An error this small passes, however many ulps it is.
  double absolute = 0;
};

constexpr double smallest_normal = std::numeric_limits<float>::min();

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

const std::array<Bound, 8> bounds{{
    {"exp", exp, [](double x) { return std::exp(x); }, 2, 2 * smallest_normal},
    {"log", log, [](double x) { return std::log(x); }, 3},
    {"tanh", tanh, [](double x) { return std::tanh(x); }, 3},
    {"erf", erf, [](double x) { return std::erf(x); }, 3},
    {"sigmoid", sigmoid, logistic, 4, smallest_normal},
    {"silu", silu, [](double x) { return x * logistic(x); }, 4, 100 * smallest_normal},
    {"gelu", [](const Tensor& x) { return gelu(x); },
     [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 4, 5e-8},
    {"gelu_tanh", [](const Tensor& x) { return gelu(x, GeluApproximation::tanh); },
     [](double x) {
       return x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
     },
     4, 5e-8},
}};

/// Every exponent and sign, the special values, and a fine grid where the functions bend.
std::vector<float> arguments() {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{0.0F, -0.0F, infinity, -infinity, 88.72F, 88.73F};
  for (std::uint64_t bits = 0; bits >> 32U == 0; bits += 99'991)
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  for (int i = -20'000; i < 20'000; ++i) values.push_back(static_cast<float>(i) / 2039);
  return values;
}

using VectorMath = OnEachInstructionSet;

TEST_P(VectorMath, StaysWithinItsBounds) {
  const std::vector<float> x = arguments();
  for (const Bound& bound : bounds) {
    const std::vector<float> y = compile(of<1>(bound.function))({tensor(x)})[0].to_vector<float>();
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = bound.exact(x[i]);
      const float size = std::abs(static_cast<float>(exact));
      const double allowed =
          std::max(bound.ulps * (size - std::nextafter(size, -1.0F)), bound.absolute);
      const bool right = std::isfinite(size) ? std::abs(y[i] - exact) <= allowed
                                             : y[i] == static_cast<float>(exact) ||
                                                   (std::isnan(y[i]) && std::isnan(exact));
      ASSERT_TRUE(right) << bound.name << "(" << x[i] << ") is off by " << y[i] - exact << " from "
                         << exact;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, VectorMath, VectorMath::all(), VectorMath::name);

}  // namespace
}  // namespace plait::checks
