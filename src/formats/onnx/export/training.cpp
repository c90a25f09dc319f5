// A Model may have a second graph for training, and a file has only one.
#include <algorithm>
#include <set>

#include "formats/common/batch_samples.hpp"
#include "formats/onnx/export/export.hpp"

namespace plait::onnx {
namespace {

/// Each recording has its own copies of loop bodies and deferred rules, so those are not compared.
std::string settings_of(const plait::Node& node) {
  Attributes plain = node.attributes;
  std::erase_if(plain, [](const Attribute& each) {
    return std::holds_alternative<std::shared_ptr<const Dag>>(each.value) ||
           std::holds_alternative<std::shared_ptr<const void>>(each.value);
  });
  return (Key() << node.op << plain << node.inputs.size()).str();
}

bool give_the_same(const Dag& a, const Dag& b) {
  std::set<std::pair<const plait::Node*, const plait::Node*>> paired;
  for (std::size_t i = 0; i < a.inputs.size(); ++i)
    paired.emplace(&a.inputs[i].node(), &b.inputs[i].node());
  Tensors left = a.outputs;
  Tensors right = b.outputs;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const plait::Node& x = left[i].node();
    const plait::Node& y = right[i].node();
    if (&x == &y || !paired.emplace(&x, &y).second) continue;
    if (x.has_data() && y.has_data()) {
      if (!same_elements(left[i].to(Device()), right[i].to(Device()))) return false;
    } else if (x.is_reading() && y.is_reading()) {
      if (!same_node(x.source, y.source)) return false;
    } else if (x.op == nullptr || settings_of(x) != settings_of(y)) {
      return false;
    } else {
      std::ranges::copy(x.inputs, std::back_inserter(left));
      std::ranges::copy(y.inputs, std::back_inserter(right));
    }
  }
  return true;
}

}  // namespace

bool trains_by_another_graph(const ModelDefinition& model) {
  // The alternatives for particular sizes come before the general one.
  const auto general = std::find_if(model.alternatives.rbegin(), model.alternatives.rend(),
                                    [](const auto& each) { return each.is_for_training; });
  if (general == model.alternatives.rend()) return false;
  const Tensors saved = variables_read(model.graph);
  const auto is_saved = [&](const Update& update) {
    return std::ranges::any_of(saved,
                               [&](const Tensor& x) { return same_node(x, update.variable); });
  };
  return std::ranges::any_of(general->graph.updates, is_saved) ||
         !give_the_same(model.graph, general->graph);
}

}  // namespace plait::onnx
