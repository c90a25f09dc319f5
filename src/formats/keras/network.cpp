// Reads how a functional model calls its layers. A file refers to a tensor by the name of a layer,
// the number of one of its calls, and the number of an output.

#include "core/support/fail.hpp"
#include "formats/keras/layer.hpp"

namespace plait::keras {
namespace {

/// In Keras 2, a fourth item may hold the keywords of the call that takes the tensor.
bool is_reference(const KerasValue& value) {
  if (!value.is<KerasValue::List>()) return false;
  const KerasValue::List& items = value.list();
  return (items.size() == 3 || items.size() == 4) && items[0].is<std::string>() &&
         items[1].is<Scalar>();
}

/// `value`, with `replace` applied to all its references, in the syntax of Keras 2 or 3.
KerasValue with_references(const KerasValue& value,
                           const std::function<KerasValue(const KerasValue&)>& replace) {
  if (is_reference(value)) return replace(value);
  if (value["class_name"] == "__keras_tensor__") return replace(value["config"]["keras_history"]);
  if (value.is<KerasValue::List>()) {
    KerasValue::List items = value.list();
    for (KerasValue& item : items) item = with_references(item, replace);
    return items;
  }
  if (!value.is<KerasValue::Dict>()) return value;
  KerasValue::Dict items = value.dict();
  for (auto& [key, item] : items) item = with_references(item, replace);
  return items;
}

/// A call in the syntax of Keras 2, which has one argument and keywords.
LayerCall older_step(const Layer* layer, const KerasValue& entry, const KerasValue& call) {
  LayerCall step{layer, {}, KerasValue::Dict()};
  KerasValue first = with_references(call, [&](const KerasValue& reference) {
    if (reference.list().size() > 3 && reference.at(3)) step.keywords = reference.at(3);
    return reference.at(0) == "_CONSTANT_VALUE"
               ? reference.at(2)
               : KerasValue::List{reference.at(0), reference.at(1), reference.at(2)};
  });
  if (layer->kind.starts_with("tf.raw_ops.")) {
    // Its inputs come as one list, except for the constants, which are stored by position.
    KerasValue::List inputs = is_reference(first) ? KerasValue::List{first} : first.list();
    const KerasValue constants = entry["config"]["constants"];
    for (std::size_t i = 0; i <= inputs.size(); ++i) {
      const KerasValue constant = constants[std::to_string(i)];
      if (constant.given()) inputs.insert(inputs.begin() + static_cast<int>(i), constant);
    }
    step.arguments = inputs;
    return step;
  }
  if (!layer->is_op && first.is<KerasValue::List>() && first.list().size() == 1)
    first = first.at(0);
  step.arguments = KerasValue::List{first};
  return step;
}

class Wiring {
 public:
  explicit Wiring(const Layer& model) : model_(model) {
    const KerasValue::List& entries = model.config["layers"].list();
    for (std::size_t i = 0; i < entries.size(); ++i) add_calls(model.parts[i].layer, entries[i]);
  }

  Network run() && {
    network_.inputs = model_.config["input_layers"];
    network_.outputs = model_.config["output_layers"];
    std::vector<KerasValue*> all{&network_.inputs, &network_.outputs};
    for (LayerCall& step : network_.steps) all.insert(all.end(), {&step.arguments, &step.keywords});

    if (model_.dialect.is_keras_2()) {
      for (const KerasValue* value : all) note_numbers(*value);
    }
    for (KerasValue* value : all) {
      *value = with_references(*value, [&](const KerasValue& reference) {
        return link_for(reference, value == &network_.outputs);
      });
    }
    return std::move(network_);
  }

 private:
  struct Calls {
    const Layer* layer = nullptr;
    std::size_t first_step = 0;
    int count = 0;
    bool starts_at_zero = false;
  };

  void add_calls(const Layer* layer, const KerasValue& entry) {
    const std::size_t first = network_.steps.size();
    if (layer->kind == "InputLayer")
      network_.steps.push_back({layer, KerasValue::List(), KerasValue::Dict()});
    for (const KerasValue& call : entry["inbound_nodes"].list()) {
      network_.steps.push_back(call["args"].given() ? LayerCall{layer, call["args"], call["kwargs"]}
                                                    : older_step(layer, entry, call));
    }
    const Calls calls{layer, first, static_cast<int>(network_.steps.size() - first)};
    if (!calls_.emplace(layer->name, calls).second)
      fail("two layers have the name \"{}\"", layer->name);
  }

  void note_numbers(const KerasValue& value) {
    with_references(value, [this](const KerasValue& reference) {
      const auto found = calls_.find(reference.at(0).text());
      if (found != calls_.end()) found->second.starts_at_zero |= reference.at(1).integer() == 0;
      return reference;
    });
  }

  /// The number that the file gives to a layer's first call. A nested model may count its own
  /// construction as a call. Keras 3 does so only in references among the outputs. In Keras 2 it
  /// depends on how the model was built, which only the numbers reveal.
  [[nodiscard]] int first_number(const Calls& calls, bool is_output) const {
    if (model_.dialect.is_keras_2()) return calls.starts_at_zero ? 0 : 1;
    return is_output && calls.layer->config["input_layers"].given() ? 1 : 0;
  }

  [[nodiscard]] Link link_for(const KerasValue& reference, bool is_output) const {
    const std::string name = reference.at(0).text();
    const auto found = calls_.find(name);
    if (found == calls_.end()) fail("it refers to a layer \"{}\", which it does not have", name);
    const Calls& calls = found->second;
    const int number = reference.at(1).integer();
    const int call = number == 0 ? 0 : number - first_number(calls, is_output);
    const int output = reference.at(2).integer();
    if (call < 0 || call >= calls.count || output < 0)
      fail("it refers to output {} of call {} of \"{}\", which is not there", output, number, name);
    return {calls.first_step + call, static_cast<std::size_t>(output)};
  }

  const Layer& model_;
  Network network_;
  std::map<std::string, Calls> calls_;
};

}  // namespace

Network functional_network(const Layer& model) { return Wiring(model).run(); }

}  // namespace plait::keras
