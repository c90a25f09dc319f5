#include "formats/keras/rule.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "formats/keras/layers/families.hpp"
#include "formats/keras/schedule.hpp"

namespace plait::keras {
namespace {

using Words = std::vector<std::string_view>;

Words words_of(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(separators));
    if (!word.empty()) words.push_back(word);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return words;
}

bool is_among(std::string_view word, const Words& words) {
  return std::ranges::count(words, word) > 0;
}

/// Whether any layer may have this setting. It only affects weights that the file stores, or is
/// handled elsewhere.
bool is_common(std::string_view name) {
  static const Words names = words_of(
      "name trainable dtype training mask seed rng_type autocast batch_input_shape batch_shape "
      "input_shape T N Tidx Index Tperm Tshape Tpaddings Tmultiples Tdim Tlen",
      " ");
  return is_among(name, names) || name.ends_with("_initializer") ||
         name.ends_with("_regularizer") || name.ends_with("_constraint");
}

bool is_first_argument(std::string_view name) {
  static const Words names = words_of(
      "inputs input x x1 xs a tensor input_tensor sequences query values value images features "
      "logits condition params data",
      " ");
  return is_among(name, names);
}

/// Matches the settings and the arguments of a step against its rule's signature.
class Binding {
 public:
  explicit Binding(const LayerCall& step) {
    const std::string_view signature = step.layer->rule->signature;
    const std::size_t semicolon = signature.find(';');
    const std::size_t positions = semicolon == std::string_view::npos
                                      ? 0
                                      : words_of(signature.substr(0, semicolon), " ").size();
    entries_ = words_of(signature, " ;");

    for (const auto& [name, value] : step.layer->config.dict()) add(name, value);
    const KerasValue::List& arguments = step.arguments.list();
    for (const auto& [name, value] : step.keywords.dict()) {
      if (arguments.empty() && entry_for(name).empty() && is_first_argument(name)) {
        given[std::string(Site::first_name)] = value;
      } else {
        add(name, value);
      }
    }
    if (arguments.empty()) return;
    if (signature.starts_with('*')) {
      given[std::string(Site::first_name)] = arguments;
      return;
    }
    given[std::string(Site::first_name)] = arguments.front();
    for (std::size_t i = 1; i < arguments.size(); ++i) {
      add(i <= positions ? std::string(names_in(entries_[i - 1]).front())
                         : fmt::format("argument {}", i + 1),
          arguments[i]);
    }
  }

  KerasValue::Dict given;
  /// The settings that the signature rejects, such as "padding=full".
  std::vector<std::string> refused;

 private:
  static Words names_in(std::string_view entry) {
    return words_of(entry.substr(0, entry.find('=')), "/");
  }

  [[nodiscard]] std::string_view entry_for(std::string_view name) const {
    const auto found = std::ranges::find_if(
        entries_, [&](std::string_view entry) { return is_among(name, names_in(entry)); });
    return found == entries_.end() ? std::string_view() : *found;
  }

  void add(const std::string& name, const KerasValue& value) {
    if (!value.given()) return;
    const std::string_view entry = entry_for(name);
    const std::size_t limit = entry.find('=');
    const bool is_admitted =
        entry.empty() ? is_common(name) || is_among("...", entries_) || value.spelling() == "False"
                      : limit == std::string_view::npos ||
                            is_among(value.spelling(), words_of(entry.substr(limit + 1), "|"));
    if (!is_admitted) refused.push_back(fmt::format("{}={}", name, value.spelling()));
    given[entry.empty() ? name : std::string(names_in(entry).front())] = value;
  }

  Words entries_;
};

/// The layer's dtype policy: "float32", "mixed_float16", "int8_from_float32".
std::string policy_of(const Layer& layer) {
  const KerasValue dtype = layer.config["dtype"];
  if (dtype["config"]["mode"]) return dtype["config"]["mode"].text() + "_from_floats";
  const KerasValue name = dtype.is<KerasValue::Dict>() ? dtype["config"]["name"] : dtype;
  return name.is<std::string>() ? name.text() : "";
}

void find_unsupported(const LayerCall& step, UnsupportedFeatures& unsupported,
                      std::set<const Layer*>& seen) {
  const Layer& layer = *step.layer;
  if (layer.custom || !seen.insert(&layer).second) return;
  if (layer.network) {
    for (const LayerCall& inner : layer.network->steps) find_unsupported(inner, unsupported, seen);
    return;
  }
  if (layer.rule == nullptr) {
    unsupported.add(layer.kind == "Lambda" ? "Lambda, whose code plait never runs" : layer.kind,
                    layer.path);
    return;
  }
  std::vector<std::string> refused = Binding(step).refused;
  if (policy_of(layer).find("_from_") != std::string::npos) refused = {"quantised weights"};
  for (const char* setting : {"activation", "recurrent_activation"}) {
    const KerasValue activation = layer.config[setting];
    if (layer.part(setting) == nullptr && !find_activation(activation, layer.dialect))
      unsupported.add(fmt::format("the activation {}", function_name(activation)), layer.path);
  }
  for (const std::string& what : refused)
    unsupported.add(fmt::format("{} with {}", layer.kind, what), layer.path);
  for (const Layer::Part& part : layer.parts)
    find_unsupported({part.layer, KerasValue::List(), KerasValue::Dict()}, unsupported, seen);
}

}  // namespace

std::vector<Flow> Site::flows() const {
  const KerasValue::List masks = given_["mask"].leaves();
  std::vector<Flow> flows;
  for (const KerasValue& input : first().leaves()) {
    const std::size_t i = flows.size();
    Flow& flow = flows.emplace_back(input.is<Scalar>() ? Flow{input.tensor()} : input.flow());
    if (i < masks.size() && masks[i].given()) flow.mask = masks[i].tensor().astype(DType::bool_);
  }
  if (flows.empty()) fail("it has no input");
  return flows;
}

Tensor Site::passed_mask() const {
  if (layer.dialect.passes_given_masks()) return mask();
  if (first().is<Flow>()) return first().flow().mask;
  if (!first().is<KerasValue::List>() || !layer.dialect.passes_masks_of_lists()) return {};
  return first().at(0).flow().mask;
}

DType Site::real_dtype() const {
  return policy_of(layer) == "float64" ? DType::float64 : DType::float32;
}

std::optional<bool> Site::training() const {
  const KerasValue mode = given_["training"];
  return mode.given() ? std::optional(mode.real() != 0) : std::nullopt;
}

void Site::refuse_training(const std::string& what) const {
  if (training() == true) fail("it is called with training=True, and plait lacks {}", what);
  if (!training()) layer.unsupported_in_training.insert(what);
}

Tensor Site::optional_weight(std::string_view name) const {
  const auto found = std::ranges::find(layer.weights, name, &Weight::name);
  return found == layer.weights.end() ? Tensor() : found->variable;
}

Tensor Site::weight(std::string_view name) const {
  Tensor found = optional_weight(name);
  if (!found.defined()) fail("its weight \"{}\" is missing", name);
  return found;
}

KerasValue Site::call(std::string_view part, const KerasValue& input,
                      KerasValue::Dict keywords) const {
  if (layer.part(part) == nullptr) fail("\"{}\" must be a layer", part);
  keywords["training"] = given_["training"];
  return run_step({layer.part(part), KerasValue::List{input}, keywords});
}

const Rule* find_rule(std::string_view kind) {
  static const auto by_kind = [] {
    std::unordered_map<std::string_view, Rule> rules;
    for (const auto family : families) {
      for (const Rule& rule : family()) {
        for (const std::string_view each : words_of(rule.kinds, " ")) rules.emplace(each, rule);
      }
    }
    return rules;
  }();
  const auto found = by_kind.find(kind);
  return found == by_kind.end() ? nullptr : &found->second;
}

bool is_layer(const KerasValue& setting) { return setting["config"]["name"].given(); }

void require_support(const std::vector<const LayerCall*>& steps) {
  UnsupportedFeatures unsupported;
  for (const LayerCall* step : steps) {
    std::set<const Layer*> seen;
    find_unsupported(*step, unsupported, seen);
  }
  unsupported.require_none(
      "layer", "register_keras_rule() teaches plait a layer, by its class or its own name.");
}

KerasValue run_step(const LayerCall& step, std::size_t wanted) {
  const Layer& layer = *step.layer;
  if (layer.custom) return run_custom(step, wanted);
  if (layer.network) {
    const Schedule schedule(step);
    return schedule.run(schedule.outputs());
  }
  const Site site(layer, Binding(step).given);
  KerasValue result = layer.rule->meaning(site);

  const bool keeps = !layer.is_op && layer.rule->traits.keeps_mask;
  if (!keeps || !result.is<Flow>() || result.flow().mask.defined()) return result;
  return Flow{result.tensor(), site.passed_mask()};
}

}  // namespace plait::keras
