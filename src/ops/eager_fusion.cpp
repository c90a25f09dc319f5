#include "ops/eager_fusion.hpp"

#include <algorithm>

#include "core/graph/anomaly.hpp"
#include "core/graph/dag.hpp"
#include "core/graph/symbol.hpp"

namespace plait {
namespace {

/// The last attribute lists the definition's address, then the result's dtype and its shape.
const Shape& description_of(const Call& call) {
  return std::get<Shape>(call.output().node().attributes.back().value);
}

/// (the definition's inputs; its attributes, description)
const Op fused_op{
    .name = "fused",
    .dtype = [](const Call& call) { return static_cast<DType>(description_of(call)[1]); },
    .shape =
        [](const Call& call) {
          return Shape(description_of(call).begin() + 2, description_of(call).end());
        },
    .decompose =
        [](const Call& call) {
          return reinterpret_cast<Definition>(description_of(call)[0])(call);
        },
};

}  // namespace

bool runs_eagerly(const Tensors& inputs) {
  const auto is_concrete = [](const Tensor& x) {
    return x.node().data.storage != nullptr && !is_symbol(x) && !is_narrow(x.dtype());
  };
  return Trace::current() == nullptr && SymbolScope::current() == nullptr &&
         !ReferenceScope::active() && !is_detecting_anomalies() &&
         std::ranges::all_of(inputs, is_concrete);
}

Tensor apply_as_one(Definition definition, const Type& result, Tensors inputs,
                    Attributes attributes) {
  Shape fused{reinterpret_cast<std::intptr_t>(definition), static_cast<int>(result.dtype)};
  fused.insert(fused.end(), result.shape.begin(), result.shape.end());
  attributes.emplace_back("description", std::move(fused));
  return apply(fused_op, std::move(inputs), std::move(attributes));
}

Tensor fused_map(Definition definition, Tensors inputs, Attributes attributes,
                 std::optional<DType> dtype) {
  const Tensor& first = inputs.front();
  const auto fits = [&](const Tensor& x) {
    const auto spreads = [](std::int64_t own, std::int64_t size) {
      return own == size || own == 1;
    };
    return (dtype || (is_floating(x.dtype()) && x.dtype() == first.dtype())) &&
           (x.device() == first.device() || (x.ndim() == 0 && !x.is_gpu())) &&
           x.ndim() <= first.ndim() &&
           std::equal(x.shape().rbegin(), x.shape().rend(), first.shape().rbegin(), spreads);
  };
  if (!runs_eagerly(inputs) || first.size() == 0 || !std::ranges::all_of(inputs, fits))
    return definition(Call(stand_in(nullptr, {}, {}, std::move(inputs), std::move(attributes))));
  const Type result{dtype.value_or(first.dtype()), first.shape()};
  return apply_as_one(definition, result, std::move(inputs), std::move(attributes));
}

Tensor stand_in(const Op* op, const Type& type, Device device, Tensors inputs,
                Attributes attributes) {
  const Tensor twin = make_placeholder(type, device);
  twin.node().op = op;
  twin.node().inputs = std::move(inputs);
  twin.node().attributes = std::move(attributes);
  return twin;
}

}  // namespace plait
