// What the tests of the core, the compiler and the CPU kernels share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <plait/plait.hpp>
#include <random>
#include <string>
#include <vector>

#include "core/graph/op.hpp"
#include "core/tensor/layout.hpp"

namespace plait::checks {

/// Runs on the CPU, whatever the best device is, with seeded random numbers.
class OnCpu : public testing::Test {
 protected:
  Tensor normal(const Shape& shape) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = std::normal_distribution<float>()(generator_);
    return tensor(values, shape);
  }

  /// From `lowest` to `highest`, both included.
  std::int64_t between(std::int64_t lowest, std::int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(generator_);
  }

 private:
  DeviceScope scope_{Device()};
  std::mt19937 generator_{1};
};

/// `tolerance` is a share of the largest finite magnitude. NaN and infinities must be matched.
inline void expect_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5) {
  ASSERT_EQ(actual.shape(), expected.shape());
  ASSERT_EQ(actual.dtype(), expected.dtype());
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double magnitude = 0;
  for (const double value : wanted)
    magnitude = std::max(magnitude, std::isfinite(value) ? std::abs(value) : 0);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    ASSERT_TRUE(same || std::abs(got[i] - wanted[i]) <= tolerance * magnitude)
        << "element " << i << " of " << to_string(actual.shape()) << " is " << got[i] << ", not "
        << wanted[i];
  }
}

using Names = std::vector<std::string>;

inline Names names_in(const PlanInfo& info) {
  Names names;
  for (const LaunchInfo& launch : info.launches) names.push_back(launch.name);
  return names;
}

/// Compiles `function`, holds its results against the plain kernels', and gives its launches.
inline Names check_compiled(const Function& function, const Tensors& inputs,
                            double tolerance = 1e-5) {
  const CompiledFunction compiled = compile(function);
  const Tensors actual = compiled(inputs);
  const Tensors expected = [&] {
    const ReferenceScope plainly;
    return function(inputs);
  }();
  for (std::size_t i = 0; i < expected.size(); ++i)
    expect_close(actual.at(i), expected[i], tolerance);
  return names_in(compiled.explain(inputs));
}

/// A Function from a lambda of `Arity` tensors that gives one.
template <std::size_t Arity, class Lambda>
Function of(Lambda lambda) {
  return [lambda](const Tensors& inputs) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Tensors{lambda(inputs.at(I)...)};
    }(std::make_index_sequence<Arity>{});
  };
}

inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace plait::checks
