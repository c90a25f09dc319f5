#include "runtime/weight_cache.hpp"

#include "core/graph/dag.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Each specialisation creates its small constants again, so they are keyed by their contents.
/// Larger ones are keyed by address, so that no weight is ever hashed.
void describe_constant(const Tensor& x, Key& key, Tensors& constants) {
  key << x.dtype() << x.shape();
  if (x.size() <= most_setting_elements && !x.is_gpu()) {
    std::string bytes(byte_size(x.dtype(), x.size()), '\0');
    x.copy_to(bytes.data(), x.dtype());
    key << bytes;
  } else {
    key << x.data() << x.strides();
    constants.push_back(x);
  }
}

}  // namespace

Tensor WeightCache::get(const Tensor& x, Device device, std::string_view recipe,
                        const Transform& transform) {
  Key key;
  key << &device.backend() << recipe;
  Tensors constants;
  NodeMap<std::size_t> numbers;
  for (const Tensor& y : topological_order({x})) {
    const Node& node = y.node();
    numbers.emplace(&node, numbers.size());
    key << node.has_data() << node.is_reading();
    if (node.has_data()) {
      describe_constant(y, key, constants);
    } else if (node.is_reading()) {
      key << node.source.node().id << node.source.node().cell->version;
    } else {
      key << node.op << node.attributes << node.inputs.size();
      for (const Tensor& input : node.inputs) key << numbers.at(&input.node());
    }
  }

  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key.str()];
  if (std::shared_ptr<Node> known = entry.value.lock()) return Tensor(std::move(known));
  const UntracedScope eagerly;
  const NoGrad no_grad;
  const Tensor value = transform(replay({{}, {x}}, {}).front().to(device));
  const auto node = std::make_shared<Node>();
  node->type = value.node().type;
  node->device = value.device();
  node->data = value.node().data;
  entry = {node, std::move(constants)};
  return Tensor(node);
}

void WeightCache::prune() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.value.expired(); });
}

}  // namespace plait
