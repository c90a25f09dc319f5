#include "runtime/multi_device_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/passes/draws.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

Device device_of_node(const Tensor& x, Device home) {
  return x.node().origin ? x.node().origin->device.value_or(home) : home;
}

bool is_all_on(const Dag& graph, Device home) {
  const auto runs_there = [=](const Tensor& x) {
    return !x.node().is_recorded() || device_of_node(x, home) == home;
  };
  const auto lies_there = [=](const Update& update) { return update.variable.device() == home; };
  return std::ranges::all_of(graph.updates, lies_there) &&
         std::ranges::all_of(topological_order(graph.roots()), runs_there);
}

/// The most changes of device on a path to a node, and the name of its own device. Nodes that
/// agree in both form a partition, and partitions in this order never wait for a later one.
using Position = std::pair<int, std::string>;

std::map<Position, Dag> cut(const Dag& graph, Device home) {
  std::map<Position, Dag> parts;
  NodeMap<Position> positions;
  std::set<std::pair<const Tensors*, const Node*>> added;
  const auto add_once = [&](Tensors& list, const Tensor& x) {
    if (added.emplace(&list, &x.node()).second) list.push_back(x);
  };
  const auto add_output = [&](const Tensor& x) {
    if (x.node().is_recorded()) add_once(parts[positions.at(&x.node())].outputs, x);
  };
  for (const Tensor& x : topological_order(graph.roots())) {
    if (!x.node().is_recorded()) continue;
    Position position{0, device_of_node(x, home).name()};
    for (const Tensor& input : x.node().inputs) {
      if (!input.node().is_recorded()) continue;
      const auto& [changes, device] = positions.at(&input.node());
      position.first = std::max(position.first, changes + (device == position.second ? 0 : 1));
    }
    for (const Tensor& input : x.node().inputs) {
      if (input.node().has_data() || input.node().is_reading()) continue;
      if (input.node().is_recorded() && positions.at(&input.node()) == position) continue;
      add_once(parts[position].inputs, input);
      add_output(input);
    }
    positions.emplace(&x.node(), std::move(position));
  }
  std::ranges::for_each(graph.roots(), add_output);
  return parts;
}

/// The same function, with nothing behind its inputs.
Dag with_placeholders(const Dag& part, Device device) {
  Trace trace(Trace::Mode::evaluation);
  const DeviceScope constants_on{Device()};
  Tensors inputs;
  for (const Tensor& x : part.inputs) inputs.push_back(make_placeholder(x.node().type, device));
  return trace.finish(inputs, replay(part, inputs));
}

}  // namespace

MultiDevicePlan::MultiDevicePlan(const Dag& graph, Device home, bool follows_placement,
                                 const Compile& compile)
    : home_(home) {
  if (!follows_placement || is_all_on(graph, home)) {
    partitions_.push_back({compile(graph, home)});
    return;
  }
  draws_ = hoist_draws(whole_.emplace(graph));
  for (auto& [position, part] : cut(*whole_, home)) {
    const Device device(position.second);
    partitions_.push_back({compile(with_placeholders(part, device), device), std::move(part.inputs),
                           std::move(part.outputs)});
  }
}

Tensors MultiDevicePlan::run_partitions(const Tensors& inputs, const RunPartition& run) const {
  const NoGrad no_grad;
  NodeMap<Tensor> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[&whole_->inputs[i].node()] = inputs[i];
  if (draws_ > 0) values[&whole_->inputs.back().node()] = draw_keys(draws_);
  const auto values_of = [&](Tensors nodes, Device device) {
    for (Tensor& x : nodes) {
      const Node& node = x.node();
      if (!node.has_data()) x = node.is_reading() ? snapshot(node.source) : values.at(&node);
      x = x.to(device).contiguous();
    }
    return nodes;
  };
  for (const Partition& partition : partitions_) {
    const Tensors results =
        run(*partition.runner, values_of(partition.inputs, partition.runner->plan().device));
    for (std::size_t i = 0; i < results.size(); ++i)
      values[&partition.outputs[i].node()] = results[i];
  }
  Tensors outputs = values_of(whole_->outputs, home_);
  std::vector<Update> updates = whole_->updates;
  for (auto& [variable, value] : updates) value = values_of({value}, variable.device()).front();
  for (const auto& [variable, value] : updates) write(variable, value);
  return outputs;
}

Tensors MultiDevicePlan::run(const Tensors& inputs, std::size_t instance) const {
  if (!whole_) return partitions_.front().runner->run(inputs, instance);
  return run_partitions(inputs,
                        [](Runner& runner, const Tensors& values) { return runner.run(values); });
}

PlanInfo MultiDevicePlan::profile(const Tensors& inputs, int runs) const {
  if (!whole_) return partitions_.front().runner->profile(inputs, runs);
  PlanInfo total;
  run_partitions(inputs, [&](Runner& runner, const Tensors& values) {
    append(total, runner.profile(values, runs));
    return runner.run(values);
  });
  return total;
}

PlanInfo MultiDevicePlan::info() const {
  PlanInfo total;
  for (const Partition& partition : partitions_) append(total, partition.runner->plan().info());
  return total;
}

}  // namespace plait
