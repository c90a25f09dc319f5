#include "runtime/weight_cache.hpp"

#include <algorithm>

#include "core/tensor/variable.hpp"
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

/// How a node is computed, apart from which variables it reads.
struct Formula {
  Key key;
  Tensors constants;
  Tensors variables;

  explicit Formula(const Tensor& x) {
    const Tensors order = topological_order({x});
    const auto id_of = [](const Tensor& y) { return y.node().id; };
    for (const Tensor& y : order) {
      const Node& node = y.node();
      key << node.has_data() << node.is_reading();
      if (node.has_data()) {
        describe_constant(y, key, constants);
      } else if (node.is_reading()) {
        variables.push_back(node.source);
      } else {
        key << node.op << node.attributes << node.inputs.size();
        for (const Tensor& input : node.inputs)
          key << (std::ranges::lower_bound(order, id_of(input), {}, id_of) - order.begin());
      }
    }
  }
};

Key& operator<<(Key& key, const Node& variable) {
  return key << variable.id << variable.cell->version;
}

/// The values of all instances, which keep their own entries alive.
struct InstanceValues {
  Tensors values;
  std::vector<std::shared_ptr<const Tensors>> owners;
};

}  // namespace

std::shared_ptr<const Tensors> WeightCache::get(const Tensor& x, Device device,
                                                std::string_view recipe, const Transform& transform,
                                                const BlockWeights* block) {
  Formula formula(x);
  formula.key << &device.backend() << recipe;
  const auto cached = [&](const Key& key, const auto& make) {
    Entry& entry = entries_[key.str()];
    std::shared_ptr<const Tensors> values = entry.values.lock();
    if (!values) entry = {values = make(), formula.constants};
    return values;
  };
  // An instance shares its value with the Plans of the whole graph.
  const auto value_for = [&](const Tensors& variables) {
    Key key = formula.key;
    for (const Tensor& variable : variables) key << variable.node();
    return cached(key, [&] {
      const UntracedScope eagerly;
      const NoGrad no_grad;
      Tensors readings;
      std::ranges::transform(variables, std::back_inserter(readings), read);
      const Tensor value = transform(replay({formula.variables, {x}}, readings).front().to(device));
      return std::make_shared<const Tensors>(
          1, make_value(value.node().type, value.device(), value.node().data));
    });
  };

  const std::scoped_lock lock(mutex_);
  if (block == nullptr || formula.variables.empty()) return value_for(formula.variables);
  Key key = formula.key;
  key << block;
  for (const Tensor& variable : formula.variables) {
    for (std::size_t i = 0; i < block->instances; ++i) key << block->of(variable, i).node();
  }
  return cached(key, [&] {
    const auto all = std::make_shared<InstanceValues>();
    for (std::size_t i = 0; i < block->instances; ++i) {
      Tensors variables;
      for (const Tensor& variable : formula.variables) variables.push_back(block->of(variable, i));
      all->values.push_back(all->owners.emplace_back(value_for(variables))->front());
    }
    return std::shared_ptr<const Tensors>(all, &all->values);
  });
}

void WeightCache::prune() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.values.expired(); });
}

}  // namespace plait
