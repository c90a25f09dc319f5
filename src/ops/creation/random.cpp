// Random numbers and dropout.
#include "plait/random.hpp"

#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/exchange.hpp"
#include "ops/creation/hash.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

std::atomic<std::uint64_t> stream{mix(std::uint64_t{0})};

/// How many bits of a hash one element uses: as many as its dtype represents exactly.
unsigned bits_in(DType dtype) {
  if (dtype == DType::uint64) return 64;
  return dtype == DType::float32 ? std::numeric_limits<float>::digits
                                 : std::numeric_limits<double>::digits;
}

Tensor hash_positions(const Call& call) {
  const Tensor& result = call.output();
  const Tensor& key = call.input(0);
  Tensor counters = key + golden_step;
  const Strides strides = dense_strides(result.shape());
  for (int axis = 0; axis < result.ndim(); ++axis) {
    counters = counters +
               astype(positions_along(result, axis), DType::uint64) * (strides[axis] * golden_step);
  }
  const auto bits = static_cast<int>(bits_in(result.dtype()));
  const Tensor whole = astype(mix(counters) >> (64 - bits), result.dtype());
  return is_floating(result.dtype()) ? whole * std::ldexp(1.0, -bits) : whole;
}

/// Each `variant` gives different numbers for the same key.
Tensor draw(const Ints& shape, DType dtype, Device device, std::uint64_t variant = 0) {
  const Tensor key = apply(draw_key_op, {}).to(device);
  return apply(random_op, {variant == 0 ? key : key + mix(variant)},
               {{"shape", shape}, {"dtype", dtype}});
}

Device device_in(const TensorOptions& options) {
  return options.device ? *options.device : get_device();
}

/// Uniform numbers in [0, 1), in a float type at least as precise as the dtype of `options`.
Tensor unit_interval(std::string_view name, const Ints& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::float32);
  if (!is_floating(dtype))
    fail("{}: it gives floats, not {}; see randint()", name, to_string(dtype));
  return draw(shape, dtype == DType::float64 ? dtype : DType::float32, device_in(options));
}

Tensor finished(const Tensor& x, const TensorOptions& options, DType usual = DType::float32) {
  const Tensor value = astype(x, options.dtype.value_or(usual));
  return options.requires_grad ? parameter(value) : value;
}

void check_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail("dropout: the probability must be from 0 to 1, not {}", p);
}

/// (x; p). When a Model replays it, it expands to dropout in training and to x in evaluation.
const Op dropout_layer_op{
    .name = "dropout",
    .shape = same_as_input,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      return training ? dropout(call.input(0), call.attr<double>("p"), *training) : Tensor();
    },
};

}  // namespace

const Op draw_key_op{
    .name = "draw_key",
    .dtype = [](const Call&) { return DType::uint64; },
    .shape = [](const Call&) { return Shape{}; },
    .reference =
        [](const Call&, const Tensor& result) {
          *mutable_data<std::uint64_t>(result) = mix(stream += golden_step);
        },
    .effectful = true,
};

const Op random_op{
    .name = "random",
    .dtype = dtype_attribute,
    .shape =
        [](const Call& call) {
          if (element_count(call.ints("shape")) < 0) fail("a size is negative");
          return call.ints("shape");
        },
    .decompose = hash_positions,
    .reference =
        [](const Call& call, const Tensor& result) {
          const auto fill = [&]<class T>(T) {
            fill_with_hashes(call.input(0).item<std::uint64_t>(), 0, mutable_data<T>(result),
                             result.size());
          };
          if (result.dtype() == DType::uint64) return fill(std::uint64_t{});
          result.dtype() == DType::float32 ? fill(float{}) : fill(double{});
        },
};

// Hashing the seed puts the streams of neighbouring seeds far apart.
void seed(std::uint64_t value) { stream = mix(value); }
std::uint64_t get_rng_state() { return stream; }
void set_rng_state(std::uint64_t state) { stream = state; }

Tensor uniform(const Ints& shape, double low, double high, const TensorOptions& options) {
  if (!(low <= high)) fail("uniform: the bounds {} and {} are not in order", low, high);
  const Tensor share = unit_interval("uniform", shape, options);
  if (low == 0 && high == 1) return finished(share, options);
  const auto stretch = [](const Call& call) {
    return call.input(0) * call.input(1) + call.input(2);
  };
  return finished(fused_map(stretch, {share, scalar_tensor(high - low, share.dtype()),
                                      scalar_tensor(low, share.dtype())}),
                  options);
}

Tensor normal(const Ints& shape, double mean, double std, const TensorOptions& options) {
  if (!(std >= 0)) fail("normal: the standard deviation cannot be {}", std);
  const Tensor first = unit_interval("normal", shape, options);
  const Tensor second = unit_interval("normal", shape, options);
  const auto box_muller = [](const Call& call) {
    const Tensor radius = sqrt(log(1 - call.input(0)) * -2);
    return radius * cos(call.input(1) * (2 * std::numbers::pi)) * call.input(2) + call.input(3);
  };
  return finished(fused_map(box_muller, {first, second, scalar_tensor(std, first.dtype()),
                                         scalar_tensor(mean, first.dtype())}),
                  options);
}

Tensor truncated_normal(const Ints& shape, double mean, double std, double low, double high,
                        const TensorOptions& options) {
  if (!(std > 0 && low < high))
    fail("truncated_normal: it needs std > 0 and low < high, not std {}, low {} and high {}", std,
         low, high);
  // Inverse CDF sampling. float64 is needed to resolve the tails.
  const double scale = std * std::numbers::sqrt2;
  const double first = std::erf((low - mean) / scale);
  const double last = std::erf((high - mean) / scale);
  if (first == last) fail("truncated_normal: {} to {} lies too far out in the tail", low, high);
  const Device device = device_in(options);
  const Tensor share = uniform(shape, first, last, {widest_float(device), device});
  return finished(clip(erfinv(share) * scale + mean, low, high), options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Ints& shape,
               const TensorOptions& options) {
  if (low >= high) fail("randint: there is no integer from {} up to {}", low, high);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const auto wrap = [](const Call& call) {
    return astype(remainder(call.input(0), call.input(1)), DType::int64) + call.input(2);
  };
  const Tensors operands{draw(shape, DType::uint64, device_in(options)),
                         scalar_tensor(count, DType::uint64), scalar_tensor(low, DType::int64)};
  return finished(fused_map(wrap, operands, {}, DType::int64), options, DType::int64);
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  if (count < 0) fail("randperm: the count cannot be {}", count);
  return finished(argsort(draw(count, DType::uint64, device_in(options))), options, DType::int64);
}

Tensor dropout(const Tensor& x, double p, bool training) {
  check_probability(p);
  if (!training || p == 0) return read(x);
  const SymbolScope in_each_run(recorder_of({x}));
  // All ranks share one stream, so that one checkpoint serves them all, but their masks must
  // differ.
  const int rank = joined_world() != nullptr ? joined_world()->rank : 0;
  const auto drop = [](const Call& call) {
    const auto share = call.attr<double>("p");
    return where(call.input(1) >= share, call.input(0) * (share < 1 ? 1 / (1 - share) : 0), 0);
  };
  return fused_map(drop, {x, draw(shape_of(x), DType::float32, x.device(), rank)}, {{"p", p}});
}

Tensor dropout_layer(const Tensor& x, double p, bool training) {
  check_probability(p);
  return replays_in_training() ? dropout(x, p, training) : apply(dropout_layer_op, {x}, {{"p", p}});
}

}  // namespace plait
