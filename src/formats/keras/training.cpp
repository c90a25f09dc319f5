// What a model's file says about training it, beyond its layers' modes.
#include "formats/keras/layers/families.hpp"

namespace plait::keras {
namespace {

/// A regulariser or a constraint, with its settings.
using Formula = Tensor (*)(const KerasValue& settings, const Tensor& weight);

Tensor l1_l2(const KerasValue& settings, const Tensor& weight) {
  const Tensor squares = settings["l2"].real(0) * sum(square(weight));
  return settings["l1"] ? squares + settings["l1"].real() * sum(abs(weight)) : squares;
}

/// The mean absolute cosine between two rows, or two columns.
Tensor orthogonality(const KerasValue& settings, const Tensor& weight) {
  if (weight.ndim() != 2)
    fail("OrthogonalRegularizer takes a matrix, not {}", to_string(weight.shape()));
  const Tensor rows =
      unit_length(settings["mode"] == "columns" ? matrix_transpose(weight) : weight, {1}, epsilon);
  const auto count = static_cast<double>(rows.shape(0));
  return sum(abs(triu(matmul(rows, matrix_transpose(rows)), 1))) *
         (settings["factor"].real() / (count * (count - 1) / 2));
}

Tensor norms_of(const KerasValue& settings, const Tensor& weight) {
  return sqrt(sum(square(weight), settings["axis"].integers({}), keepdims));
}

/// Moves the norms toward their allowed range, by the fraction `rate` of the distance.
Tensor with_bounded_norms(const KerasValue& settings, const Tensor& weight) {
  const Tensor norms = norms_of(settings, weight);
  const double rate = settings["rate"].real(1);
  const Tensor bounded = clip(norms, settings["min_value"].real(0), settings["max_value"].real());
  return weight * ((rate * bounded + (1 - rate) * norms) / (norms + epsilon));
}

/// The function that a setting describes, or an empty one if plait has none.
Activation find_formula(const KerasValue& setting, Dialect dialect) {
  static const std::map<std::string_view, Formula> formulas{
      {"L1", l1_l2},
      {"L2", l1_l2},
      {"L1L2", l1_l2},
      {"OrthogonalRegularizer", orthogonality},
      {"MaxNorm", with_bounded_norms},
      {"MinMaxNorm", with_bounded_norms},
      {"NonNeg", [](const KerasValue&, const Tensor& weight) { return maximum(weight, 0); }},
      {"UnitNorm",
       [](const KerasValue& settings, const Tensor& weight) {
         return weight / (norms_of(settings, weight) + epsilon);
       }},
  };
  if (Activation custom = find_custom_function(setting, dialect)) return custom;
  const auto found = formulas.find(function_name(setting));
  if (found == formulas.end() || !setting.is<KerasValue::Dict>() || !may_be_built_in(setting))
    return {};
  return std::bind_front(found->second, setting["config"]);
}

/// The prefix of a weight's settings: "recurrent", as in "recurrent_constraint".
std::string stem_of(const Layer& layer, const Weight& weight) {
  const std::string name = weight.name.substr(weight.name.rfind('/') + 1);
  if (name == "kernel" && layer.kind.starts_with("Depthwise")) return "depthwise";
  return name.substr(0, name.rfind("_kernel"));
}

/// The function in the setting `name`, if there is one. If plait lacks it, the result throws when
/// it is called. That catches a weight that is trained without train(), or is unfrozen later.
Activation formula_in(const Layer& layer, const std::string& name) {
  const KerasValue setting = layer.config[name];
  if (!setting) return {};
  if (Activation formula = find_formula(setting, layer.dialect)) return formula;
  const std::string what = fmt::format("the {} {}", name, function_name(setting));
  if (!layer.is_frozen) layer.unsupported_in_training.insert(what);
  return [what, path = layer.path](const Tensor&) -> Tensor {
    fail("plait lacks {} of the layer \"{}\"; register_keras_rule() adds it", what, path);
  };
}

/// Only the code of a custom layer knows which weights its regularisers and constraints apply to.
void refuse_formulas(const Layer& layer, const KerasValue& settings) {
  if (settings.is<KerasValue::List>()) {
    for (const KerasValue& item : settings.list()) refuse_formulas(layer, item);
  }
  if (!settings.is<KerasValue::Dict>()) return;
  for (const auto& [name, setting] : settings.dict()) {
    if (setting && (name.ends_with("regularizer") || name.ends_with("constraint"))) {
      layer.unsupported_in_training.insert("the setting " + name);
    } else {
      refuse_formulas(layer, setting);
    }
  }
}

}  // namespace

void set_up_training(const Layer& layer) {
  const KerasValue& config = layer.config;
  if (layer.custom && !layer.is_frozen) refuse_formulas(layer, config);
  if (layer.kind == "AddLoss") layer.unsupported_in_training.insert("a term of add_loss()");
  const bool penalizes_outputs = layer.kind == "ActivityRegularization"
                                     ? config["l1"] || config["l2"]
                                     : config["activity_regularizer"].given();
  if (penalizes_outputs) layer.unsupported_in_training.insert("an activity_regularizer");
  if (layer.rule == nullptr) return;
  // A file stores the kernel with its LoRA adapters merged in, so they cannot be trained
  // separately.
  if (config["lora_rank"] && !layer.is_frozen) layer.unsupported_in_training.insert("LoRA");

  for (const Weight& weight : layer.weights) {
    if (!weight.is_parameter) continue;
    Cell& cell = *weight.variable.node().cell;
    cell.regularizer = formula_in(layer, stem_of(layer, weight) + "_regularizer");
    cell.constraint = formula_in(layer, stem_of(layer, weight) + "_constraint");
  }
}

}  // namespace plait::keras
