#include "runtime/weight_cache.hpp"

#include <algorithm>

#include "compiler/passes/pattern.hpp"
#include "core/tensor/convert.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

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

/// How some nodes are computed, apart from which variables they read.
struct Formula {
  Key key;
  Tensors constants;
  Tensors variables;

  explicit Formula(const Tensors& roots) {
    const Tensors order = topological_order(roots);
    const auto add_positions = [&](const Tensors& nodes) {
      const auto id_of = [](const Tensor& y) { return y.node().id; };
      key << nodes.size();
      for (const Tensor& x : nodes)
        key << (std::ranges::lower_bound(order, id_of(x), {}, id_of) - order.begin());
    };
    add_positions(roots);
    for (const Tensor& y : order) {
      const Node& node = y.node();
      key << node.has_data() << node.is_reading();
      if (node.has_data()) {
        describe_constant(y, key, constants);
      } else if (node.is_reading()) {
        variables.push_back(node.source);
      } else {
        key << node.op << node.attributes;
        add_positions(node.inputs);
      }
    }
  }
};

Key& operator<<(Key& key, const Node& variable) {
  return key << variable.id << variable.cell->version;
}

struct CachedValues {
  Tensors values;
  /// The constants whose addresses are in the key, kept alive so that those are not reused.
  Tensors constants{};
  /// For a block: the entries of its instances, which the Plans of the whole graph share.
  std::vector<std::shared_ptr<const Tensors>> instances{};
};

Tensor evaluate(const WeightCache::Request& request, const Dag& graph, const Tensors& variables,
                Device device) {
  const UntracedScope eagerly;
  const NoGrad no_grad;
  Tensors readings;
  std::ranges::transform(variables, std::back_inserter(readings), snapshot);
  const Tensor value = request.transform(replay(graph, readings).front().to(device));
  return make_value(value.node().type, value.device(), value.node().data);
}

/// What gives the only input of `x` back from its value. Empty if nothing can.
WeightCache::Transform inverse_of(const Tensor& x) {
  if (x.node().inputs.size() != 1) return {};
  const Type source = x.node().inputs[0].node().type;
  if (is_op(x, reshape_op)) return [source](const Tensor& y) { return reshape(y, source.shape); };
  if (is_op(x, permute_op) && x.ndim() == 2)
    return [swaps = permutation_of(x) == Shape{1, 0}](const Tensor& y) {
      return swaps ? matrix_transpose(y) : y;
    };
  if (is_op(x, astype_op) && is_half(source.dtype) && x.dtype() == DType::float32)
    return [source](const Tensor& y) { return astype(y, source.dtype); };
  if (is_op(x, code_bytes_op))
    return [source](const Tensor& y) { return from_code_bytes(y, source); };
  return {};
}

/// If `node` only rearranges the stored `variable`, lets that keep just `packed`.
bool keep_only(const Tensor& packed, const WeightCache::Transform& unpack, Tensor node,
               const Tensor& variable) {
  std::vector steps{unpack};
  for (; node.node().is_recorded(); node = Tensor(node.node().inputs[0])) {
    if (!steps.emplace_back(inverse_of(node))) return false;
  }
  variable.node().cell->stored->replace([packed, steps] {
    Tensor value = packed;
    for (const WeightCache::Transform& step : steps) value = step(value);
    return value;
  });
  return true;
}

}  // namespace

std::shared_ptr<const Tensors> WeightCache::get(const Request& request, Device device,
                                                const BlockWeights* block) {
  Formula formula(request.subjects);
  formula.key << &device.backend() << request.recipe;
  const auto cached = [&](const Key& key, const auto& make) {
    std::weak_ptr<const Tensors>& entry = entries_[key.str()];
    std::shared_ptr<const Tensors> values = entry.lock();
    if (values) return values;
    const auto made = std::make_shared<const CachedValues>(make());
    entry = values = {made, &made->values};
    return values;
  };
  const auto value_for = [&](const Tensors& variables) {
    Key key = formula.key;
    for (const Tensor& variable : variables) key << variable.node();
    return cached(key, [&] {
      const Dag graph{formula.variables, {request.node()}};
      const Tensor value = evaluate(request, graph, variables, device);
      if (request.inverse && variables.size() == 1 && is_stored(variables[0]) &&
          keep_only(value, request.inverse, graph.outputs[0], variables[0]))
        has_replaced_ = true;
      return CachedValues{{value}, formula.constants};
    });
  };

  const std::scoped_lock lock(mutex_);
  prune();
  if (block == nullptr || formula.variables.empty()) return value_for(formula.variables);
  Key key = formula.key;
  key << block;
  for (const Tensor& variable : formula.variables) {
    for (std::size_t i = 0; i < block->instances; ++i) key << block->of(variable, i).node();
  }
  return cached(key, [&] {
    CachedValues all;
    for (std::size_t i = 0; i < block->instances; ++i) {
      Tensors variables;
      for (const Tensor& variable : formula.variables) variables.push_back(block->of(variable, i));
      all.values.push_back(all.instances.emplace_back(value_for(variables))->front());
    }
    return all;
  });
}

void WeightCache::trim() {
  if (has_replaced_.exchange(false)) Device().backend().trim();
}

/// Drops the keys of values that are gone, each time that the entries have doubled.
void WeightCache::prune() {
  if (entries_.size() <= 2 * size_after_pruning_) return;
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  size_after_pruning_ = entries_.size();
}

}  // namespace plait
