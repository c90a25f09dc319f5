#include "nn/models/pretrained.hpp"

#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "ops/network/layers.hpp"
#include "ops/quantization/codes.hpp"
#include "plait/functional.hpp"
#include "plait/indexing.hpp"

namespace plait::nn {
namespace {

bool share_a_format(const Weight& first, const Weight& second) {
  const auto* a = std::get_if<PackedMatrix>(&first);
  const auto* b = std::get_if<PackedMatrix>(&second);
  return a != nullptr && b != nullptr && a->bits == b->bits && a->block_size == b->block_size &&
         a->scales.dtype() == b->scales.dtype() &&
         a->zero_points.defined() == b->zero_points.defined();
}

PackedMatrix stacked(std::span<const Weight> parts) {
  PackedMatrix whole = std::get<PackedMatrix>(parts.front());
  for (const auto member :
       {&PackedMatrix::bytes, &PackedMatrix::scales, &PackedMatrix::zero_points}) {
    Tensors tensors;
    for (const Weight& part : parts) tensors.push_back(std::get<PackedMatrix>(part).*member);
    if (parts.size() > 1 && (whole.*member).defined()) whole.*member = concat(tensors);
  }
  return whole;
}

std::int64_t rows_in(const Weight& weight) {
  const auto* packed = std::get_if<PackedMatrix>(&weight);
  return packed != nullptr ? packed->shape()[0] : std::get<Tensor>(weight).shape(0);
}

Tensor times_weight(const Tensor& x, const Weight& weight) {
  const auto* packed = std::get_if<PackedMatrix>(&weight);
  if (packed == nullptr) return linear(x, astype(std::get<Tensor>(weight), x.dtype()));
  return apply_to_codes(
      block_matmul_op,
      {x, packed->bytes, astype(packed->scales, DType::float32), packed->zero_points, {}},
      x.dtype(),
      {{"rows", packed->shape()[0]},
       {"depth", packed->shape()[1]},
       {"block_size", packed->block_size},
       {"bits", packed->bits},
       {"may_round", true}});
}

}  // namespace

PackedMatrix PackedMatrix::map(const std::function<Tensor(const Tensor&)>& change) const {
  return {change(bytes), change(scales), zero_points.defined() ? change(zero_points) : Tensor(),
          block_size, bits};
}

Tensors Projections::all(const Tensor& x) const {
  Tensors results;
  for (const Weight& weight : weights_) {
    const Tensor product = times_weight(x, weight);
    const std::int64_t rows = rows_in(weight);
    for (std::int64_t first = 0; first < rows;) {
      const std::int64_t width = widths_[results.size()];
      const Tensor& bias = biases_[results.size()];
      const Tensor y = width == rows ? product : slice(product, first, first + width, {.axes = -1});
      results.push_back(bias.defined() ? y + astype(bias, x.dtype()) : y);
      first += width;
    }
  }
  return results;
}

Tensor Projections::embed(const Tensor& ids, DType dtype) const {
  const auto* table = std::get_if<PackedMatrix>(&weights_.front());
  if (table == nullptr) return astype(embedding(ids, std::get<Tensor>(weights_.front())), dtype);
  const PackedMatrix rows = table->map([&](const Tensor& x) { return embedding(ids, x); });
  const Tensor codes = unflatten(astype(split_bytes(rows.bytes, rows.bits), DType::float32), -1,
                                 {table->scales.shape(1), rows.block_size});
  const Tensor steps = rows.zero_points.defined() ? codes - expand_dims(rows.zero_points, -1)
                                                  : codes - (1 << (rows.bits - 1));
  return astype(flatten(steps * expand_dims(widened(rows.scales), -1), -2), dtype);
}

void PretrainedWeights::add(const std::string& name, Weight weight) {
  if (!unused_.emplace(name, std::move(weight)).second)
    fail("it has the tensor \"{}\" twice", name);
}

void PretrainedWeights::ignore(std::string_view part) {
  std::erase_if(unused_,
                [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
}

Weight PretrainedWeights::take(const std::string& name, const Shape& shape) {
  auto entry = unused_.extract(name);
  if (entry.empty()) fail("it lacks the tensor \"{}\"", name);
  const Shape found = std::visit([](const auto& x) -> Shape { return x.shape(); }, entry.mapped());
  if (found != shape) {
    fail("its tensor \"{}\" is {}, but its settings call for {}", name, to_string(found),
         to_string(shape));
  }
  const auto* floats = std::get_if<Tensor>(&entry.mapped());
  if (floats == nullptr) return std::move(entry.mapped());
  if (floats->dtype() != DType::float32 && !is_half(floats->dtype()))
    fail("its tensor \"{}\" is {}, which is not supported", name, to_string(floats->dtype()));
  const Tensor variable = make_variable(*floats);
  variable.node().requires_grad = true;
  return parameters_.emplace_back(name, variable).second;
}

Tensor PretrainedWeights::parameter(const std::string& name, const Shape& shape) {
  const Weight weight = take(name, shape);
  if (!std::holds_alternative<Tensor>(weight))
    fail("its tensor \"{}\" must not be quantised", name);
  return std::get<Tensor>(weight);
}

Projections PretrainedWeights::projections(const std::vector<Layer>& layers, std::int64_t inputs) {
  Projections result;
  std::vector<Weight> weights;
  for (const auto& [name, outputs] : layers) {
    weights.push_back(take(name + ".weight", {outputs, inputs}));
    result.biases_.push_back(has(name + ".bias") ? parameter(name + ".bias", {outputs}) : Tensor());
    result.widths_.push_back(outputs);
  }
  for (auto first = weights.begin(); first != weights.end();) {
    const auto last =
        std::find_if_not(first + 1, weights.end(), std::bind_front(share_a_format, *first));
    result.weights_.push_back(std::holds_alternative<Tensor>(*first)
                                  ? *first
                                  : stacked({first, last}).map(stored_variable));
    first = last;
  }
  return result;
}

NamedTensors PretrainedWeights::finish() const {
  if (!unused_.empty())
    fail("its tensor \"{}\" has no place in this architecture", unused_.begin()->first);
  return parameters_;
}

}  // namespace plait::nn
