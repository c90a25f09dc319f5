// Model::layers() and Model::summary(): the output shape and cost of each op and layer.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "compiler/passes/passes.hpp"
#include "model/outline.hpp"
#include "model/state.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Counts the elements of the `unclaimed` parameters that `x` uses, directly or through constant
/// folding, and removes them from the set. So each parameter is counted for its first user.
std::int64_t claim_parameters(const Tensor& x, FixedNodes& fixed,
                              std::unordered_set<const Node*>& unclaimed) {
  Tensors weights = x.node().inputs;
  std::erase_if(weights, [&](const Tensor& input) { return !fixed.contains(input); });
  std::int64_t count = 0;
  for (const Tensor& y : topological_order(weights)) {
    if (y.node().is_reading() && unclaimed.erase(&y.node().source.node()) > 0) count += y.size();
  }
  return count;
}

struct Survey {
  ShapeMap shapes;
  std::vector<LayerInfo> ops;
};

/// Lists the ops for the first trial sizes that the model accepts, where `pins` leaves any dynamic.
Survey survey(const Model& model, const ShapeMap& pins) {
  const std::vector<TensorSpec> inputs = pinned(model.inputs(), pins);
  std::string first_error;
  ShapeMap shapes;
  for (const auto& lengths : trial_lengths) {
    const ShapeMap tried = std::exchange(shapes, {});
    for (const TensorSpec& spec : sized(inputs, 1, lengths.front())) {
      if (spec.shape) shapes[spec.name] = *spec.shape;
    }
    if (!first_error.empty() && shapes == tried) break;
    try {
      return {shapes, model.layers(model.example_inputs(shapes))};
    } catch (const Error& error) {
      if (first_error.empty()) first_error = error.what();
    }
  }
  fail("no sizes were found that the model takes; give them as `shapes`. {}", first_error);
}

/// "1,234,567"
std::string with_commas(std::int64_t count) { return fmt::to_string(fmt::group_digits(count)); }

/// "97.5 MiB"
std::string in_bytes(std::int64_t bytes) {
  constexpr double kibi = 1024;
  auto amount = static_cast<double>(bytes);
  if (amount < kibi) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    amount /= kibi;
    if (amount < kibi) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} GiB", amount / kibi);
}

/// Replaces control characters, so that a name from a file cannot move a terminal's cursor.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return text;
}

/// Consecutive ops with the same name form one layer, whose result is that of the last.
std::vector<LayerInfo> by_layer(const std::vector<LayerInfo>& ops) {
  std::vector<LayerInfo> layers;
  for (LayerInfo op : ops) {
    if (op.kind.empty()) op.kind = op.op;
    if (!layers.empty() && !op.name.empty() && op.name == layers.back().name) {
      // A layer takes the kind of the op that does most of its work.
      if (layers.back().flops > op.flops) op.kind = layers.back().kind;
      op.parameters += layers.back().parameters;
      op.flops += layers.back().flops;
      layers.pop_back();
    }
    layers.push_back(std::move(op));
  }
  return layers;
}

std::string table_of(const std::vector<LayerInfo>& layers) {
  constexpr std::size_t columns = 6;
  constexpr std::size_t first_number = 3;
  std::vector<std::array<std::string, columns>> rows{
      {"Layer", "Kind", "Output shape", "Parameters", "FLOPs", "Memory"}};
  for (const LayerInfo& layer : layers) {
    rows.push_back({printable(layer.name), printable(layer.kind), to_string(layer.shape),
                    with_commas(layer.parameters), with_commas(layer.flops),
                    in_bytes(layer.bytes)});
  }
  std::array<std::size_t, columns> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < columns; ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < columns; ++i) {
      text += i < first_number ? fmt::format("{:{}}", row[i], widths[i])
                               : fmt::format("{:>{}}", row[i], widths[i]);
      text += i + 1 < columns ? "  " : "\n";
    }
  }
  return text;
}

}  // namespace

std::vector<LayerInfo> Model::layers(const Tensors& inputs) const {
  const NoGrad no_grad;
  std::vector<LayerInfo> layers;
  std::unordered_set<const Node*> unclaimed;
  for (const Tensor& parameter : state_->parameters) unclaimed.insert(&parameter.node());
  state_->run(state_->checked(inputs), Trace::Mode::evaluation,
              [&](const Stage& stage, const CompiledStage*, const Tensors& arguments) {
                const Dag graph = join_layers(stage.prefix);
                const NodeMap<std::string> lines = lines_of(graph, state_->definition);
                FixedNodes fixed(graph, true);
                for (const Tensor& x : layers_of(graph)) {
                  LayerInfo& layer = layers.emplace_back(describe(x));
                  layer.parameters = claim_parameters(x, fixed, unclaimed);
                  layer.ir = lines.at(&x.node());
                }
                return stage.host ? replay(stage.prefix, arguments) : Tensors();
              });
  return layers;
}

std::vector<LayerInfo> Model::layers() const { return survey(*this, {}).ops; }

std::string Model::summary(const ShapeMap& shapes) const {
  const auto [sizes, ops] = survey(*this, shapes);
  const std::vector<LayerInfo> layers = by_layer(ops);
  std::string text;
  for (const TensorSpec& spec : inputs()) {
    text += fmt::format("Input {}: {} {}\n", printable(spec.name), to_string(spec.dtype),
                        to_string(sizes.at(spec.name)));
  }

  std::int64_t count = 0;
  std::int64_t trainable = 0;
  std::int64_t weight_bytes = 0;
  for (const auto& [name, parameter] : definition().parameters) {
    count += parameter.size();
    trainable += parameter.requires_grad() ? parameter.size() : 0;
    weight_bytes += static_cast<std::int64_t>(byte_size(parameter.dtype(), parameter.size()));
  }
  std::int64_t flops = 0;
  std::int64_t result_bytes = 0;
  for (const LayerInfo& layer : layers) {
    flops += layer.flops;
    result_bytes += layer.bytes;
  }
  return fmt::format(
      "{}\n{}\nParameters: {} ({} trainable)\nFLOPs: {}\n"
      "Memory: {} of parameters, {} of outputs of all layers",
      text, table_of(layers), with_commas(count), with_commas(trainable), with_commas(flops),
      in_bytes(weight_bytes), in_bytes(result_bytes));
}

}  // namespace plait
