// Layers and functions whose rule is registered by the user.
#include <algorithm>
#include <array>

#include "core/tensor/variable.hpp"
#include "formats/keras/layers/families.hpp"
#include "ops/control/deferred.hpp"

namespace plait::keras {
namespace {

using SourceAttributes = decltype(SourceNode::attributes);

template <class T, class Read>
std::vector<T> each_of(const KerasValue::List& items, const Read& read) {
  std::vector<T> values(items.size());
  std::ranges::transform(items, values.begin(), read);
  return values;
}

/// None is left out, the entries of a dict become "name.key", and nested lists are flattened.
void add_attribute(SourceAttributes& attributes, const std::string& name, const KerasValue& value) {
  if (value.is<KerasValue::Dict>()) {
    for (const auto& [key, item] : value.dict())
      add_attribute(attributes, name.empty() ? key : fmt::format("{}.{}", name, key), item);
    return;
  }
  if (!value.given()) return;
  const KerasValue::List items = value.leaves();
  const auto set = [&](auto values) {
    if (value.is<KerasValue::List>()) {
      attributes[name] = std::move(values);
    } else {
      attributes[name] = values.front();
    }
  };
  const auto is_whole = [](const KerasValue& item) {
    return !item.given() || (item.is<Scalar>() && !is_floating(item.scalar().dtype()));
  };
  if (std::ranges::all_of(items, is_whole)) {
    set(each_of<std::int64_t>(items, [](const KerasValue& item) {
      return item.given() ? item.scalar().as<std::int64_t>() : unknown_dim;
    }));
  } else if (std::ranges::all_of(items, &KerasValue::is<Scalar>)) {
    set(each_of<double>(items, [](const KerasValue& item) { return item.real(); }));
  } else if (std::ranges::all_of(items, &KerasValue::is<std::string>)) {
    set(each_of<std::string>(items, &KerasValue::text));
  } else if (value.is<Flow>() && value.tensor().node().has_data()) {
    attributes[name] = value.tensor();
  }
}

/// The result types of `meaning` if a dynamic batch has the size `batch`, and all other dynamic
/// sizes are `size`.
std::vector<Type> trial(const DeferredRule& meaning, Tensors inputs, std::int64_t batch,
                        std::int64_t size) {
  const Trace apart(Trace::Mode::deferred);
  for (Tensor& x : inputs) {
    if (x.node().has_data()) continue;
    Shape shape = x.shape();
    if (!shape.empty() && shape.front() == unknown_dim) shape.front() = batch;
    std::ranges::replace(shape, unknown_dim, size);
    x = make_placeholder({x.dtype(), shape});
  }
  std::vector<Type> types;
  for (const Tensor& y : meaning(inputs)) types.push_back(y.node().type);
  return types;
}

/// Keras's layers need ranks, and most need the number of channels. So the rule is tried with two
/// sets of sizes, and a size of a result is dynamic if the two trials disagree on it.
std::vector<Type> result_types(const DeferredRule& meaning, const Tensors& inputs) {
  // A rule may reject some sizes: a position embedding has a maximum length, and a large stride
  // needs a large input.
  constexpr std::array sizes{96, 32, 8, 4, 448, 224, 2, 1};
  std::vector<Type> first;
  std::exception_ptr failure;
  for (const std::int64_t size : sizes) {
    try {
      std::vector<Type> types = trial(meaning, inputs, first.empty() ? 2 : 3, size);
      if (first.empty()) {
        first = std::move(types);
        continue;
      }
      for (std::size_t i = 0; i < std::min(first.size(), types.size()); ++i) {
        first[i].shape.resize(types[i].shape.size());
        std::ranges::transform(first[i].shape, types[i].shape, first[i].shape.begin(),
                               [](auto a, auto b) { return a == b ? a : unknown_dim; });
      }
      return first;
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  std::rethrow_exception(failure);
}

/// The outputs of a user's rule for `node`, with known ranks even where sizes are dynamic.
Tensors apply_custom(const CustomRule& rule, SourceNode node) {
  Tensors all = std::exchange(node.inputs, {});
  const auto count = std::ssize(all);
  for (const Tensor& weight : std::exchange(node.weights, {})) all.push_back(read(weight));
  const DeferredRule meaning = [rule = rule.meaning, node, count](const Tensors& tensors) {
    SourceNode whole = node;
    whole.inputs = {tensors.begin(), tensors.begin() + count};
    whole.weights = {tensors.begin() + count, tensors.end()};
    Tensors outputs = rule(whole);
    if (outputs.size() < node.output_count || !std::ranges::all_of(outputs, &Tensor::defined)) {
      fail("it has {} outputs, but its rule gave {}", node.output_count,
           std::ranges::count_if(outputs, &Tensor::defined));
    }
    for (Tensor& y : outputs) y = read(y);
    return outputs;
  };

  const bool waits = rule.options.needs_shapes && !can_run_now(all);
  Tensors outputs = waits ? Tensors() : meaning(all);
  if (!waits && std::ranges::all_of(outputs, is_ranked)) return outputs;

  const std::vector<Type> types = result_types(meaning, all);
  if (waits) outputs = defer(node.op, all, types, meaning);
  for (std::size_t i = 0; i < std::min(outputs.size(), types.size()); ++i) {
    if (types[i].ranked) outputs[i] = with_shape(outputs[i], types[i].shape);
  }
  return outputs;
}

}  // namespace

Activation find_custom_function(const KerasValue& setting, Dialect dialect) {
  const std::string name = function_name(setting);
  for (const std::string& each : {name, name.substr(name.rfind('>') + 1)}) {
    const std::shared_ptr<const CustomRule> rule = find_custom_rule(Source::keras, each);
    if (!rule) continue;
    SourceNode node{each, dialect.version.first, {}, {}, 1};
    if (setting["config"].is<KerasValue::Dict>())
      add_attribute(node.attributes, "", setting["config"]);
    return [rule, node](const Tensor& x) {
      SourceNode call = node;
      call.inputs = {x};
      return apply_custom(*rule, std::move(call)).front();
    };
  }
  return {};
}

KerasValue run_custom(const LayerCall& step, std::size_t wanted) {
  const Layer& layer = *step.layer;
  SourceNode node{layer.custom_name, layer.dialect.version.first, {}, {}, wanted};
  add_attribute(node.attributes, "", layer.config);
  add_attribute(node.attributes, "", step.keywords);
  for (const KerasValue& argument : step.arguments.leaves()) {
    if (argument.is<Flow>() || argument.is<Scalar>()) node.inputs.push_back(argument.tensor());
  }
  for (const auto& [name, keyword] : step.keywords.dict()) {
    for (const KerasValue& leaf : keyword.leaves()) {
      if (leaf.is<Flow>() && name != "mask") node.inputs.push_back(leaf.tensor());
    }
  }
  for (const Weight& weight : layer.weights) {
    node.weights.push_back(weight.variable);
    node.weight_names.push_back(weight.name);
  }
  const Tensors outputs = apply_custom(*layer.custom, std::move(node));
  return KerasValue::List(outputs.begin(), outputs.end());
}

}  // namespace plait::keras
