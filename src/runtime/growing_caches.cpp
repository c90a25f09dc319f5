#include "runtime/growing_caches.hpp"

#include <algorithm>
#include <bit>

#include "compiler/driver.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/sequence.hpp"

namespace plait {
namespace {

/// Fewer calls may be a coincidence, which would not repay compiling the whole graph.
constexpr int calls_before_padding = 3;
/// Token ids and masks have fewer axes, so an encoder is never tried.
constexpr std::size_t least_cache_rank = 3;
/// An axis of size 1 broadcasts, so a graph may treat it differently.
constexpr std::int64_t shortest_length = 2;
/// The first capacity. Masks, and casts of the caches, cost in proportion to it. That matters on
/// the CPU, whereas on a GPU it is capturing another graph that is slow.
constexpr std::uint64_t first_cpu_capacity = 256;
constexpr std::uint64_t first_gpu_capacity = 1024;
/// The first capacity is lowered to stay within this much memory.
constexpr std::uint64_t most_spare_bytes = 256 << 20;

/// The last open axis of each input that may be a cache, and that of a mask which is longer than
/// they are. Empty unless there are several caches.
std::vector<std::optional<int>> likely_axes(const Tensors& declared, const Tensors& inputs) {
  std::vector<std::optional<int>> axes(inputs.size());
  std::vector<std::int64_t> lengths;
  std::optional<std::size_t> mask;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = declared[i].node().type.shape;
    const auto axis =
        static_cast<int>(shape.rend() - std::find(shape.rbegin(), shape.rend(), unknown_dim)) - 1;
    if (axis < 1) continue;
    if (shape.size() >= least_cache_rank) {
      axes[i] = axis;
      lengths.push_back(inputs[i].shape(axis));
    } else if (!mask || inputs[i].shape(1) > inputs[*mask].shape(1)) {
      mask = i;
    }
  }
  if (lengths.size() < 2 || std::ranges::min(lengths) != std::ranges::max(lengths)) return {};
  if (mask && inputs[*mask].shape(1) > lengths.front()) axes[*mask] = 1;
  return axes;
}

}  // namespace

GrowingCaches::GrowingCaches(Dag graph)
    : graph_(std::move(graph)),
      may_decode_(graph_.outputs.size() > 1 && graph_.updates.empty() &&
                  !std::ranges::all_of(graph_.inputs, has_static_shape)) {}

std::optional<GrowingCaches::Match> GrowingCaches::match(const Program& program,
                                                         const Tensors& inputs, Device device) {
  if (!may_decode_ || std::ranges::any_of(inputs, is_sequence)) return {};
  const std::scoped_lock lock(mutex_);
  if (!follow(inputs)) return {};

  std::int64_t length = most_tensor_elements;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<int> axis = axes_[i]) {
      if (*axis >= inputs[i].ndim()) return {};
      length = std::min(length, inputs[i].shape(*axis));
    }
  }
  if (length < shortest_length) return {};
  Growth growth(inputs.size());
  Key key;
  key << &device.backend();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    if (const std::optional<int> axis = axes_[i]) growth[i] = {*axis, shape[*axis] -= length};
    key << shape << axes_[i].value_or(-1);
    if (program.is_decided_by(i, inputs[i])) sign_elements(key, inputs[i]);
  }
  std::shared_ptr<Family> family = families_.find(key);
  if (!family) family = families_.insert(key, std::make_shared<Family>());
  if (++family->calls < calls_before_padding && has_tried_padding_) return {};
  has_tried_padding_ = true;
  family->calls = calls_before_padding;

  auto found = std::ranges::find_if(family->variants, [&](const std::shared_ptr<Variant>& each) {
    return each->range.lowest <= length && length <= each->range.highest;
  });
  if (found == family->variants.end()) {
    found = family->variants.insert(
        found, make_variant(placeholders_for(program, inputs, device), growth, length, device));
  }
  if (!(*found)->program || (*found)->is_retired) return {};
  return Match{*found, length};
}

/// Updates `axes_`. False if there are none, or if the shapes are those of the last call, which
/// their own Plan serves better.
bool GrowingCaches::follow(const Tensors& inputs) {
  if (std::ranges::equal(inputs, last_shapes_, {},
                         [](const Tensor& x) -> const Shape& { return x.shape(); }))
    return false;
  std::vector<std::optional<int>> axes(inputs.size());
  std::optional<std::int64_t> step;
  bool is_in_step = !last_shapes_.empty();
  bool has_cache = false;
  last_shapes_.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape();
    is_in_step &= shape.size() == last_shapes_[i].size();
    for (std::size_t axis = 0; is_in_step && axis < shape.size(); ++axis) {
      const std::int64_t change = shape[axis] - last_shapes_[i][axis];
      if (change == 0) continue;
      is_in_step = !axes[i] && change == step.value_or(change);
      axes[i] = static_cast<int>(axis);
      step = change;
      has_cache |= shape.size() >= least_cache_rank;
    }
    last_shapes_[i] = shape;
  }
  if (is_in_step && has_cache) {
    axes_ = std::move(axes);
    has_seen_growth_ = true;
  } else if (!has_seen_growth_) {
    axes_ = likely_axes(graph_.inputs, inputs);
  }
  return !axes_.empty();
}

/// Capacities are powers of two. A graph may allow only some lengths, so smaller ranges are tried
/// if the largest fails.
std::shared_ptr<GrowingCaches::Variant> GrowingCaches::make_variant(const Tensors& placeholders,
                                                                    const Growth& growth,
                                                                    std::int64_t length,
                                                                    Device device) const {
  std::uint64_t bytes_per_step = 1;
  for (std::size_t i = 0; i < growth.size(); ++i) {
    const Tensor& x = placeholders[i];
    if (const auto& axis = growth[i])
      bytes_per_step += byte_size(x.dtype(), x.size() / axis->at(length));
  }
  const std::uint64_t needed = std::bit_ceil<std::uint64_t>(length + 1);
  const std::uint64_t first = std::min(device.is_gpu() ? first_gpu_capacity : first_cpu_capacity,
                                       std::bit_floor(most_spare_bytes / bytes_per_step));
  const auto last_length = [](std::uint64_t capacity) {
    return static_cast<std::int64_t>(capacity) - 1;
  };
  const std::uint64_t largest = std::max(needed, first);
  auto variant = std::make_shared<Variant>();
  for (const LengthRange range :
       {LengthRange{shortest_length, last_length(largest)},
        LengthRange{length, last_length(largest)}, LengthRange{length, last_length(needed)}}) {
    if (range.lowest == range.highest ||
        (range.lowest == variant->range.lowest && range.highest == variant->range.highest))
      continue;
    variant->range = range;
    try {
      PaddedGraph padded = pad_graph(graph_, placeholders, growth, range, device);
      shown("padded", padded.graph);
      variant->program = std::make_unique<PaddedProgram>(graph_, std::move(padded), device);
      return variant;
    } catch (const Error& error) {
      if (debugging()) {
        fmt::print(stderr, "not padded for lengths of {} to {}: {}\n", range.lowest, range.highest,
                   error.what());
      }
    }
  }
  // The lengths below are not tried again either.
  variant->range = {last_length(needed / 2) + 1, last_length(needed)};
  return variant;
}

}  // namespace plait
