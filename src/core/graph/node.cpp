#include "core/graph/node.hpp"

#include <algorithm>

#include "core/support/fail.hpp"
#include "core/tensor/convert.hpp"

namespace plait {
namespace {

std::atomic<std::uint64_t> next_id{0};
thread_local std::shared_ptr<const Origin> current_origin;

}  // namespace

bool Type::is_static() const { return ranked && std::ranges::count(shape, unknown_dim) == 0; }

Node::Node() : id(next_id.fetch_add(1, std::memory_order_relaxed)) {}

Node::~Node() {
  // Take the edges out of each node before it is freed, so that its destructor does not recurse.
  Tensors doomed = std::move(inputs);
  std::ranges::move(after, std::back_inserter(doomed));
  while (!doomed.empty()) {
    const std::shared_ptr<Node> node = std::move(doomed.back().node_);
    doomed.pop_back();
    if (node.use_count() != 1 || (node->inputs.empty() && node->after.empty())) continue;
    // Dropping a copy synchronises with the node's previous owners; use_count() does not.
    std::shared_ptr<Node>(node).reset();
    for (Tensors* edges : {&node->inputs, &node->after}) {
      std::ranges::move(*edges, std::back_inserter(doomed));
      edges->clear();
    }
  }
}

Region Node::region() const {
  return {data.storage.get(), byte_size(type.dtype, data.layout.offset)};
}

Tensor make_placeholder(const Type& type, Device device) {
  element_count(type.shape);
  auto node = std::make_shared<Node>();
  node->type = type;
  node->device = device;
  return Tensor(std::move(node));
}

Tensor make_value(const Type& type, Device device, Data data) {
  Tensor value = make_placeholder(type, device);
  value.node().data = std::move(data);
  return value;
}

Tensor allocate_tensor(const Shape& shape, DType dtype, Device device) {
  const std::int64_t count = element_count(shape);
  if (count == unknown_dim) fail("the shape {} has an unknown size", to_string(shape));
  return make_value({dtype, shape}, device,
                    {device.backend().allocate(byte_size(dtype, count)), {dense_strides(shape)}});
}

Tensor scalar_tensor(Scalar value, DType dtype) {
  Tensor result = allocate_tensor({}, dtype);
  store_scalar(value, mutable_data(result), dtype);
  return result;
}

std::optional<Scalar> uniform_value(const Tensor& x) {
  const Node& node = x.node();
  if (!node.has_data() || node.device.is_gpu() || x.size() == 0) return std::nullopt;
  const Reach reach = reach_of(node.type.shape, node.data.layout.strides);
  if (reach.lowest != reach.highest) return std::nullopt;
  return load_scalar(node.region().address(), node.type.dtype);
}

OriginScope::OriginScope(std::shared_ptr<const Origin> origin)
    : outer_(std::exchange(current_origin, std::move(origin))) {}

OriginScope::~OriginScope() { current_origin = std::move(outer_); }

const std::shared_ptr<const Origin>& OriginScope::current() { return current_origin; }

void fail_at(const Origin* origin, const std::string& message) {
  constexpr std::string_view lead = "\n  in node ";
  if (origin == nullptr || message.find(lead) != std::string::npos) throw Error(message);
  fail("{}{}\"{}\" ({}){}{}", message, lead, origin->name, origin->kind,
       origin->file.empty() ? "" : " of ", origin->file);
}

}  // namespace plait
