#include "runtime/multi_device_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/passes/draws.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

bool is_computed(const Tensor& x) { return x.node().op != nullptr && !x.node().has_data(); }

Device place_of(const Tensor& x, Device home) {
  return x.node().origin ? x.node().origin->device.value_or(home) : home;
}

bool stays_at(const Dag& graph, Device home) {
  const auto runs_there = [=](const Tensor& x) {
    return !is_computed(x) || place_of(x, home) == home;
  };
  const auto lies_there = [=](const Update& update) { return update.variable.device() == home; };
  return std::ranges::all_of(graph.updates, lies_there) &&
         std::ranges::all_of(topological_order(graph.roots()), runs_there);
}

/// The most changes of device on a path to a node, and the name of its own device. Nodes that
/// agree in both form a leg, and legs in this order never wait for a later one.
using Turn = std::pair<int, std::string>;

std::map<Turn, Dag> cut(const Dag& graph, Device home) {
  std::map<Turn, Dag> parts;
  NodeMap<Turn> turns;
  std::set<std::pair<const Tensors*, const Node*>> added;
  const auto add_once = [&](Tensors& list, const Tensor& x) {
    if (added.emplace(&list, &x.node()).second) list.push_back(x);
  };
  const auto give_out = [&](const Tensor& x) {
    if (is_computed(x)) add_once(parts[turns.at(&x.node())].outputs, x);
  };
  for (const Tensor& x : topological_order(graph.roots())) {
    if (!is_computed(x)) continue;
    Turn turn{0, place_of(x, home).name()};
    for (const Tensor& input : x.node().inputs) {
      if (!is_computed(input)) continue;
      const auto& [changes, device] = turns.at(&input.node());
      turn.first = std::max(turn.first, changes + (device == turn.second ? 0 : 1));
    }
    for (const Tensor& input : x.node().inputs) {
      if (input.node().has_data() || input.node().is_reading()) continue;
      if (is_computed(input) && turns.at(&input.node()) == turn) continue;
      add_once(parts[turn].inputs, input);
      give_out(input);
    }
    turns.emplace(&x.node(), std::move(turn));
  }
  std::ranges::for_each(graph.roots(), give_out);
  return parts;
}

/// The same function, with nothing behind its inputs.
Dag standing_alone(const Dag& part, Device device) {
  Trace trace(Trace::Mode::evaluation);
  const DeviceScope constants_on{Device()};
  Tensors inputs;
  for (const Tensor& x : part.inputs) inputs.push_back(make_placeholder(x.node().type, device));
  return trace.finish(inputs, replay(part, inputs));
}

}  // namespace

MultiDevicePlan::MultiDevicePlan(const Dag& graph, Device home, bool may_roam,
                                 const Compile& compile)
    : home_(home) {
  if (!may_roam || stays_at(graph, home)) {
    legs_.push_back({compile(graph, home)});
    return;
  }
  draws_ = hoist_draws(whole_.emplace(graph));
  for (auto& [turn, part] : cut(*whole_, home)) {
    const Device device(turn.second);
    legs_.push_back({compile(standing_alone(part, device), device), std::move(part.inputs),
                     std::move(part.outputs)});
  }
}

Tensors MultiDevicePlan::run_legs(const Tensors& inputs, const RunLeg& run) const {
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
  for (const Leg& leg : legs_) {
    const Tensors results = run(*leg.runner, values_of(leg.inputs, leg.runner->plan().device));
    for (std::size_t i = 0; i < results.size(); ++i) values[&leg.outputs[i].node()] = results[i];
  }
  Tensors outputs = values_of(whole_->outputs, home_);
  std::vector<Update> updates = whole_->updates;
  for (auto& [variable, value] : updates) value = values_of({value}, variable.device()).front();
  for (const auto& [variable, value] : updates) write(variable, value);
  return outputs;
}

Tensors MultiDevicePlan::run(const Tensors& inputs) const {
  if (!whole_) return legs_.front().runner->run(inputs);
  return run_legs(inputs, [](Runner& runner, const Tensors& values) { return runner.run(values); });
}

PlanInfo MultiDevicePlan::profile(const Tensors& inputs, int runs) const {
  if (!whole_) return legs_.front().runner->profile(inputs, runs);
  PlanInfo total;
  run_legs(inputs, [&](Runner& runner, const Tensors& values) {
    append(total, runner.profile(values, runs));
    return runner.run(values);
  });
  return total;
}

PlanInfo MultiDevicePlan::info() const {
  PlanInfo total;
  for (const Leg& leg : legs_) append(total, leg.runner->plan().info());
  return total;
}

bool MultiDevicePlan::is_stale() const {
  return std::ranges::any_of(legs_, [](const Leg& leg) { return leg.runner->plan().is_stale(); });
}

}  // namespace plait
