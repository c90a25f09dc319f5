#include "ops/quantization/codes.hpp"

#include "core/graph/dag.hpp"

namespace plait {

Tensor apply_to_codes(const Op& op, Tensors inputs, DType dtype, Attributes attributes) {
  std::vector<std::int64_t> given;
  for (const Tensor& x : inputs) given.push_back(x.defined() ? 1 : 0);
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  attributes.insert(attributes.end(), {{"dtype", dtype}, {".given", given}});
  return plait::apply(op, std::move(inputs), std::move(attributes));
}

Tensors inputs_with_omitted(const Call& call) {
  Tensors inputs;
  auto next = call.inputs().begin();
  for (const std::int64_t given : call.ints(".given"))
    inputs.push_back(given != 0 ? *next++ : Tensor());
  return inputs;
}

Shape shape_of_definition(const Call& call) {
  const Trace recording(Trace::Mode::deferred);
  const Node& node = call.output().node();
  const Tensor twin = make_placeholder(node.type);
  twin.node().attributes = node.attributes;
  for (const Tensor& x : node.inputs) twin.node().inputs.push_back(make_placeholder(x.node().type));
  return node.op->decompose(Call(twin)).shape();
}

}  // namespace plait
