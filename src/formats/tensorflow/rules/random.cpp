// Random numbers. They have TensorFlow's distributions, but are not its numbers.
#include "plait/random.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/rule.hpp"
#include "ops/records.hpp"
#include "session/graph_state.hpp"

namespace plait::tensorflow {
namespace {

template <Tensor (*draw)(const Operation&, const TensorOptions&)>
Outputs drawn(N n) {
  const SymbolScope in_each_run(&get_default_graph().state());
  return draw(n, {n.dtype("dtype"), Device()});
}

Tensor uniform_draw(N n, const TensorOptions& options) { return uniform(n[0], 0, 1, options); }
Tensor normal_draw(N n, const TensorOptions& options) { return normal(n[0], 0, 1, options); }
Tensor truncated_draw(N n, const TensorOptions& options) {
  return truncated_normal(n[0], 0, 1, -2, 2, options);
}
Tensor integer_draw(N n, const TensorOptions& /*options*/) {
  const Tensor any =
      randint(0, std::numeric_limits<std::int64_t>::max(), n[0], {.device = Device()});
  const Tensor low = astype(n[1], DType::int64);
  return astype(remainder(any, n[2] - low) + low, n[1].dtype());
}

/// Combines a seed of two numbers into one key. Later ops receive the key as a vector of one.
Tensor key_of(const Tensor& seed) {
  constexpr std::uint64_t odd = 0xd1342543de82ef95;
  const auto part = [&](int i) { return astype(take(seed, int64_tensor(i)), DType::uint64); };
  return part(0) + (part(-1) * odd);
}

Outputs key_and_counter(N n) {
  return {reshape(key_of(n[0]), {1}), zeros({2}, {DType::uint64, Device()})};
}

/// A stateless draw: the same seed gives the same numbers. `from_unit` transforms uniform numbers
/// in [0, 1).
template <Tensor (*from_unit)(const Tensor&)>
Outputs seeded(N n) {
  const DType dtype = n.dtype("dtype");
  const Tensor key = n.inputs.size() > 2 ? key_of(n[1]) + key_of(n[2]) : key_of(n[1]);
  const DType wide = dtype == DType::float64 ? dtype : DType::float32;
  return astype(from_unit(apply(random_op, {key}, {{"shape", Ints(n[0])}, {"dtype", wide}})),
                dtype);
}

Tensor as_it_is(const Tensor& unit) { return unit; }

/// The inverse CDF of a normal distribution that is truncated at ±`limit`.
template <int limit>
Tensor normal_within(const Tensor& unit) {
  return erfinv(((unit * 2) - 1) * std::erf(limit / std::numbers::sqrt2)) * std::numbers::sqrt2;
}

}  // namespace

Rules random_rules() {
  return {
      {"RandomUniform", drawn<uniform_draw>},
      {"RandomStandardNormal", drawn<normal_draw>},
      {"TruncatedNormal", drawn<truncated_draw>},
      {"RandomUniformInt", drawn<integer_draw>},
      {"StatelessRandomGetKeyCounter", key_and_counter, Needs::nothing, reads(), "key counter"},
      {"StatelessRandomUniform StatelessRandomUniformV2", seeded<as_it_is>},
      // Beyond five standard deviations, float32 cannot tell the CDF from 1.
      {"StatelessRandomNormal StatelessRandomNormalV2", seeded<normal_within<5>>},
      {"StatelessTruncatedNormal StatelessTruncatedNormalV2", seeded<normal_within<2>>},
  };
}

}  // namespace plait::tensorflow
