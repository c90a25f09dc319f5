#include "formats/keras/schedule.hpp"

#include <algorithm>
#include <ranges>

#include "formats/keras/rule.hpp"

namespace plait::keras {
namespace {

// With shared nested models, a small file could expand to any number of steps, at any depth.
constexpr std::size_t most_steps = 200'000;
constexpr int deepest = 64;

std::vector<Link> links_in(const KerasValue& value) {
  std::vector<Link> links;
  for (const KerasValue& leaf : value.leaves()) {
    if (leaf.is<Link>()) links.push_back(leaf.link());
  }
  return links;
}

std::vector<Link> links_in(const LayerCall& step) {
  return links_in(KerasValue::List{step.arguments, step.keywords});
}

KerasValue with_links(const KerasValue& value, const std::function<KerasValue(Link)>& replace) {
  return value.with_leaves(
      [&](const KerasValue& leaf) { return leaf.is<Link>() ? replace(leaf.link()) : leaf; });
}

/// The steps in topological order, as a depth-first walk from the outputs finishes them.
std::vector<std::size_t> post_order(const Network& network) {
  enum class State : std::uint8_t { untouched, waiting, placed };
  const std::vector<LayerCall>& steps = network.steps;
  std::vector<State> states(steps.size());
  std::vector<std::size_t> order;
  std::vector<std::size_t> stack;
  for (std::size_t i = steps.size(); i-- > 0;) stack.push_back(i);
  const auto visit = [&](const std::vector<Link>& links) {
    for (const Link link : std::views::reverse(links)) {
      if (states[link.step] == State::waiting)
        fail("the layer \"{}\" depends on its own output", steps[link.step].layer->path);
      stack.push_back(link.step);
    }
  };
  visit(links_in(network.outputs));
  while (!stack.empty()) {
    const std::size_t top = stack.back();
    if (states[top] != State::untouched) {
      if (std::exchange(states[top], State::placed) == State::waiting) order.push_back(top);
      stack.pop_back();
      continue;
    }
    states[top] = State::waiting;
    visit(links_in(steps[top]));
  }
  return order;
}

/// The order in which Keras runs the steps: those furthest from the outputs first. The order
/// matters where a layer keeps state or strips masks.
std::vector<std::size_t> order_of(const Network& network) {
  std::vector<std::size_t> order;
  std::vector<int> depths(network.steps.size(), -1);
  const auto deepen = [&](std::size_t step, int depth) {
    if (depths[step] < 0) order.push_back(step);
    return depths[step] = std::max(depths[step], depth);
  };
  std::map<const Layer*, int> layer_depths;
  const std::vector<std::size_t> walk = post_order(network);
  for (const std::size_t i : std::views::reverse(walk)) {
    int& depth = layer_depths[network.steps[i].layer];
    depth = deepen(i, depth);
    for (const Link link : links_in(network.steps[i])) deepen(link.step, depth + 1);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return depths[i]; });
  return order;
}

const KerasValue& output_among(const KerasValue::List& outputs, std::size_t index,
                               const Layer& layer) {
  if (index < outputs.size()) return outputs[index];
  fail("the layer \"{}\" gives {} outputs, but the model needs {}", layer.path, outputs.size(),
       index + 1);
}

/// The steps of a model, with the inputs of `call` as the arguments of its InputLayers.
std::vector<LayerCall> fed_steps(const LayerCall& call, std::vector<bool>& is_fed) {
  const Network& network = *call.layer->network;
  const KerasValue::List inputs = network.inputs.leaves();
  KerasValue given = call.arguments ? call.arguments.at(0) : call.keywords["inputs"];
  if (given.is<KerasValue::Dict>() && !network.inputs.is<KerasValue::Dict>()) {
    KerasValue::List by_name;
    for (const KerasValue& input : inputs)
      by_name.push_back(given[network.steps[input.link().step].layer->name]);
    given = by_name;
  }
  const KerasValue::List values = given.leaves();
  const KerasValue::List masks = call.keywords["mask"].leaves();
  if (values.size() != inputs.size()) {
    fail("the model \"{}\" takes {} inputs, but gets {}", call.layer->name, inputs.size(),
         values.size());
  }
  std::vector<LayerCall> steps = network.steps;
  is_fed.assign(steps.size(), false);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t step = inputs[i].link().step;
    steps[step].arguments = KerasValue::List{values[i]};
    steps[step].keywords = KerasValue::Dict{{"mask", i < masks.size() ? masks[i] : KerasValue()}};
    is_fed[step] = true;
  }
  return steps;
}

std::optional<bool> default_training(const Layer& layer) {
  if (layer.network) return layer.kind == "Pipeline" ? std::optional(true) : std::nullopt;
  return layer.rule != nullptr ? layer.rule->traits.default_training : false;
}

/// A step's keywords, plus the mode that its model was called in, unless the step has its own.
KerasValue in_mode(const LayerCall& step, const KerasValue& mode) {
  KerasValue::Dict keywords = step.keywords.dict();
  if (step.layer->dialect.records_default_training() &&
      default_training(*step.layer) == bool(step.keywords["training"]))
    keywords.erase("training");
  if (mode.given() && !step.layer->is_op && !keywords["training"].given())
    keywords["training"] = mode;
  return keywords;
}

/// Removes the mask from each input tensor of `call`, wherever that tensor occurs in `results`.
void strip_masks(const LayerCall& call, std::vector<KerasValue::List>& results) {
  for (const KerasValue& argument :
       KerasValue(KerasValue::List{call.arguments, call.keywords}).leaves()) {
    if (!argument.is<Flow>() || !argument.flow().mask.defined()) continue;
    for (KerasValue& result : std::views::join(results)) {
      if (result.is<Flow>() && same_node(result.tensor(), argument.tensor()))
        result = argument.tensor();
    }
  }
}

}  // namespace

Schedule::Schedule(const LayerCall& call) { outputs_ = add_model(call, 0); }

KerasValue Schedule::add_model(const LayerCall& call, int depth) {
  if (depth > deepest) fail("its models are nested more than {} deep", deepest);
  const Network& network = *call.layer->network;
  std::vector<bool> is_fed;
  const std::vector<LayerCall> steps = fed_steps(call, is_fed);

  // For each of the model's own steps: its index in the schedule, or the outputs if it is a nested
  // model.
  std::vector<std::size_t> places(steps.size());
  std::vector<KerasValue::List> nested(steps.size());
  const auto renumbered = [&](Link link) -> KerasValue {
    const Layer& layer = *steps[link.step].layer;
    if (layer.network) return output_among(nested[link.step], link.output, layer);
    return Link{places[link.step], link.output};
  };
  for (const std::size_t i : order_of(network)) {
    LayerCall step = steps[i];
    if (!is_fed[i]) {
      step.arguments = with_links(step.arguments, renumbered);
      step.keywords = with_links(step.keywords, renumbered);
      step.keywords = in_mode(step, call.keywords["training"]);
    }
    if (steps_.size() > most_steps) fail("it calls layers more than {} times", most_steps);
    if (step.layer->network) {
      nested[i] = add_model(step, depth + 1).leaves();
    } else {
      places[i] = steps_.size();
      steps_.push_back(step);
    }
  }
  for (std::size_t i = 0; i < steps.size(); ++i)
    first_outputs_.emplace_back(steps[i].layer, renumbered({i, 0}).link());
  return with_links(network.outputs, renumbered);
}

Link Schedule::output_of(const std::string& layer) const {
  for (const auto label : {&Layer::path, &Layer::name}) {
    for (const auto& [each, link] : first_outputs_) {
      if (each->*label == layer) return link;
    }
  }
  fail("outputs names \"{}\", but the model has no such layer or output", layer);
}

std::vector<const LayerCall*> Schedule::steps_for(const KerasValue& links) const {
  std::vector<bool> is_needed(steps_.size());
  for (const Link link : links_in(links)) is_needed[link.step] = true;
  std::vector<const LayerCall*> needed;
  for (std::size_t i = steps_.size(); i-- > 0;) {
    if (!is_needed[i]) continue;
    needed.push_back(&steps_[i]);
    for (const Link link : links_in(steps_[i])) is_needed[link.step] = true;
  }
  std::ranges::reverse(needed);
  return needed;
}

KerasValue Schedule::run(const KerasValue& links, const std::optional<std::string>& file) const {
  const std::vector<const LayerCall*> needed = steps_for(links);
  std::vector<std::size_t> wanted(steps_.size());
  const auto want = [&](const std::vector<Link>& uses) {
    for (const Link link : uses) wanted[link.step] = std::max(wanted[link.step], link.output + 1);
  };
  want(links_in(links));
  for (const LayerCall* step : needed) want(links_in(*step));

  std::vector<KerasValue::List> results(steps_.size());
  const auto result = [&](Link link) {
    return output_among(results[link.step], link.output, *steps_[link.step].layer);
  };
  for (const LayerCall* step : needed) {
    const Layer& layer = *step->layer;
    const std::size_t index = step - steps_.data();
    const LayerCall call{&layer, with_links(step->arguments, result),
                         with_links(step->keywords, result)};
    const auto origin = file ? std::make_shared<const Origin>(Origin{layer.path, layer.kind, *file})
                             : OriginScope::current();
    const OriginScope scope(origin);
    try {
      results[index] = run_step(call, wanted[index]).leaves();
    } catch (const Error& error) {
      fail_at(origin.get(), error.what());
    }
    if (strips_masks(layer)) strip_masks(call, results);
  }
  return with_links(links, result);
}

}  // namespace plait::keras
