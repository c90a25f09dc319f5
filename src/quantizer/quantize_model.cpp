// quantize_model(): choosing which layers to quantise, and putting the new Model together.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "core/support/names.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "model/language_model.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "quantizer/builder.hpp"
#include "quantizer/calibration.hpp"
#include "quantizer/judge.hpp"
#include "runtime/weight_cache.hpp"

namespace plait::quantizer {
namespace {

std::string name_of(const Layer& layer, const ModelDefinition& model) {
  for (const Tensor& variable : variables_read({{}, {layer.weight()}})) {
    for (const auto& [name, parameter] : model.parameters) {
      if (same_node(parameter, variable) && variable.size() >= layer.weight().size()) return name;
    }
  }
  return layer.node.node().origin ? layer.node.node().origin->name
                                  : std::string(layer.node.node().op->name);
}

/// Replaces what follows from several variables, such as a weight with its norm folded in, by its
/// value.
Dag with_folds_stored(const Dag& graph) {
  FixedNodes fixed(graph, true);
  NodeMap<Tensor> stored;
  return rewrite(graph, [&](const Tensor& x, const Tensor& original) {
    if (fixed.contains(original)) return Tensor();
    Tensors inputs = x.node().inputs;
    for (Tensor& input : inputs) {
      if (!fixed.contains(input) || !has_static_shape(input)) continue;
      const Tensors variables = variables_read({{}, {input}});
      if (variables.size() < 2 || std::ranges::any_of(variables, is_stored)) continue;
      // An exporter finds a bias as a vector.
      const bool is_vector =
          std::ranges::count(input.shape(), 1) >= input.ndim() - 1 && input.ndim() > 1;
      Tensor& value = stored[&input.node()];
      if (!value.defined())
        value = stored_variable(is_vector ? flatten(value_of(input)) : value_of(input));
      input = reshape(value, input.shape());
    }
    return copy_with(x.node(), std::move(inputs), x.node().after);
  });
}

/// Gives the definitions common copies of the variables that their graphs still use.
void copy_variables(std::span<ModelDefinition> models) {
  NodeMap<Tensor> copies;
  const auto copy_of = [&](const Tensor& variable) {
    if (is_stored(variable)) return variable;
    Tensor& copy = copies[&variable.node()];
    if (copy.defined()) return copy;
    copy = make_variable(variable);
    copy.node().requires_grad = variable.requires_grad();
    copy.node().cell->regularizer = variable.node().cell->regularizer;
    copy.node().cell->constraint = variable.node().cell->constraint;
    return copy;
  };
  for (ModelDefinition& model : models) {
    model.graph = with_variables(model.graph, copy_of);
    for (ModelDefinition::Alternative& each : model.alternatives)
      each.graph = with_variables(each.graph, copy_of);
    for (nn::NamedTensors* list : {&model.parameters, &model.buffers}) {
      std::erase_if(*list,
                    [&](const auto& entry) { return !copies.contains(&entry.second.node()); });
      for (auto& [name, variable] : *list) variable = copies.at(&variable.node());
    }
    for (const auto& [name, parameter] : model.parameters) hide(parameter);
  }
}

class Quantizer {
 public:
  Quantizer(const Model& model, const QuantizeModelOptions& options)
      : source_(model.definition()),
        options_(options),
        batches_(calibration_batches(model, options)),
        is_static_(options.weights == DType::int8 && !batches_.empty()),
        builder_(is_static_ ? with_norms_folded(source_.graph, source_.device) : source_.graph,
                 store_) {}

  ModelDefinition run() && {
    choose_all();
    if (is_static_) calibrate();
    measure_weights();
    if (!batches_.empty()) meet_tolerance();

    ModelDefinition result = source_;
    result.graph = builder_.build(choices_);
    if (is_static_) {
      result.graph = with_folds_stored(result.graph);
      result.unsupported_in_training.emplace_back("quantised activations, which have no gradient");
      std::erase_if(result.alternatives, [](const auto& each) { return each.is_for_training; });
    }
    result = with_other_graphs(std::move(result));
    finish_report(result);
    progress_.print(report_.summary());
    result.quantization = std::make_shared<const QuantizationReport>(std::move(report_));
    return result;
  }

 private:
  [[nodiscard]] const std::vector<Layer>& layers() const { return builder_.layers(); }

  void choose_all() {
    constexpr std::array kinds{"convolution", "matmul", "embedding", "other"};
    if (layers().empty()) {
      fail(
          "quantize_model: the model has no layer with float weights, outside its branches and "
          "loops");
    }
    for (const Layer& layer : layers()) {
      const std::string name = name_of(layer, source_);
      report_.layers.push_back(
          {name, kinds.at(static_cast<std::size_t>(layer.kind)), layer.node.dtype()});
      // Codes cannot hold an infinity or a NaN.
      const bool stays = std::ranges::count(options_.exclude, name) > 0 ||
                         !all(isfinite(value_of(layer.weight()))).item<bool>();
      choices_.push_back(stays ? std::nullopt
                               : std::optional(layer.kind == Layer::Kind::matmul ? options_.weights
                                                                                 : DType::int8));
    }
    for (const std::string& name : options_.exclude) {
      if (std::ranges::count(report_.layers, name, &QuantizationReport::Layer::name) == 0)
        fail("quantize_model: there is no layer \"{}\" to exclude; the first is \"{}\"", name,
             report_.layers.front().name);
    }
  }

  void calibrate() {
    const Activations activations = builder_.activations(choices_);
    if (activations.measured().empty()) return;
    builder_.set_code_maps(calibrator_.code_maps(builder_.graph(), activations, batches_));
    std::vector<std::size_t> indices;
    Tensors nodes;
    for (std::size_t i = 0; i < layers().size(); ++i) {
      if (!choices_[i] || !builder_.takes_codes(i)) continue;
      builder_.round_weights(i, activations);
      indices.push_back(i);
      nodes.push_back(layers()[i].node);
    }
    const auto squares = [&](std::size_t i, const Tensor& y) {
      return astype(
          stack({sum(square(builder_.with_rounded_operands(indices[i], y) - y)), sum(square(y))}),
          widest_float(source_.device));
    };
    const Tensors sums = calibrator_.measure("measuring layers", builder_.graph(), nodes,
                                             sample_of(batches_), squares, add);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const std::vector<double> both = sums[i].to_vector<double>();
      report_.layers[indices[i]].error = both[0] == 0 ? 0 : std::sqrt(both[0] / both[1]);
    }
  }

  void measure_weights() {
    progress_.each("rounding weights", layers().size(), [&](std::size_t i) {
      if (choices_[i] && !builder_.takes_codes(i))
        report_.layers[i].error = builder_.weights(i, choices_).error;
    });
  }

  /// Spares the fewest of the costliest layers that bring the error within the tolerance.
  void meet_tolerance() {
    Judge judge(builder_.graph(), calibrator_, batches_);
    report_.error = judge.error_of(builder_.build(choices_), "measuring the error");
    if (report_.error <= options_.tolerance) return;

    const Choices wanted = choices_;
    const auto spared = [&](std::size_t i) {
      return is_static_ || !wanted[i] ? std::nullopt : std::optional(DType::int8);
    };
    std::vector<std::size_t> ranked;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] != spared(i)) ranked.push_back(i);
    }
    progress_.each("ranking layers", ranked.size(), [&](std::size_t rank) {
      Choices alone(wanted.size());
      alone[ranked[rank]] = wanted[ranked[rank]];
      report_.layers[ranked[rank]].output_error = judge.error_on_sample(builder_.build(alone));
    });
    std::ranges::stable_sort(ranked, std::greater(),
                             [&](std::size_t i) { return report_.layers[i].output_error; });

    const auto spare = [&](std::size_t count) {
      choices_ = wanted;
      for (const std::size_t i : std::span(ranked).first(count)) choices_[i] = spared(i);
      return builder_.build(choices_);
    };
    std::map<std::size_t, double> errors;
    const auto error_sparing = [&](std::size_t count) {
      if (!errors.contains(count))
        errors[count] = judge.error_of(
            spare(count), fmt::format("sparing {} of {} layers", count, ranked.size()));
      return errors[count];
    };
    std::size_t too_few = 0;
    std::size_t enough = ranked.size();
    while (too_few + 1 < enough) {
      // It is nearly always a few, so the search starts low.
      const std::size_t count = std::min((2 * too_few) + 1, std::midpoint(too_few, enough));
      (error_sparing(count) <= options_.tolerance ? enough : too_few) = count;
    }
    report_.error = error_sparing(enough);
    spare(enough);
  }

  /// Quantises the alternatives, and the parts of a language model, as the main graph was.
  ModelDefinition with_other_graphs(ModelDefinition whole) {
    std::vector<ModelDefinition> models{std::move(whole)};
    std::optional<LanguageModel> language;
    if (source_.language) language = *source_.language;
    const std::vector<Model*> parts = language ? language->parts() : std::vector<Model*>();
    for (const Model* part : parts) {
      models.push_back(part->definition());
      models.back().graph = with_same_weights(models.back().graph);
    }
    const auto packed = std::make_shared<WeightCache>();
    for (ModelDefinition& model : models) {
      model.weights = packed;
      for (ModelDefinition::Alternative& each : model.alternatives)
        each.graph = with_same_weights(each.graph);
    }
    copy_variables(models);
    for (std::size_t i = 0; i < parts.size(); ++i) *parts[i] = Model(std::move(models[i + 1]));
    if (language) models[0].language = std::make_shared<const LanguageModel>(std::move(*language));
    return std::move(models[0]);
  }

  /// Another graph of the model has other activations, so only its weights are quantised.
  Dag with_same_weights(const Dag& graph) {
    Builder other(graph, store_);
    Choices same;
    for (const Layer& layer : other.layers()) {
      const std::string name = name_of(layer, source_);
      std::optional<DType>& choice = same.emplace_back();
      for (std::size_t i = 0; i < layers().size(); ++i) {
        if (report_.layers[i].name == name && layers()[i].kind == layer.kind) choice = choices_[i];
      }
    }
    return other.build(same);
  }

  void finish_report(const ModelDefinition& result) {
    for (const auto& [name, parameter] : result.parameters) {
      if (std::ranges::count(report_.layers, name, &QuantizationReport::Layer::name) == 0)
        report_.other_bytes += byte_size(parameter.dtype(), parameter.size());
    }
    std::unordered_set<const Weights*> counted;
    for (std::size_t i = 0; i < layers().size(); ++i) {
      const Tensor& weight = layers()[i].weight();
      const Weights* const own = choices_[i] ? &builder_.weights(i, choices_) : nullptr;
      report_.layers[i].weights = choices_[i].value_or(weight.dtype());
      report_.layers[i].has_8_bit_input = choices_[i] && builder_.takes_codes(i);
      if (own != nullptr && !counted.insert(own).second) continue;
      report_.original_bytes += byte_size(weight.dtype(), weight.size());
      report_.bytes += own != nullptr ? own->bytes() : byte_size(weight.dtype(), weight.size());
    }
  }

  const ModelDefinition& source_;
  const QuantizeModelOptions& options_;
  Progress progress_{options_.verbose};
  Calibrator calibrator_{source_.device, progress_};
  Batches batches_;
  /// Whether activations are quantised too.
  bool is_static_;
  WeightStore store_;
  Builder builder_;
  Choices choices_;
  QuantizationReport report_;
};

}  // namespace
}  // namespace plait::quantizer

namespace plait {

Model quantize_model(const Model& model, const QuantizeModelOptions& options) {
  if (options.weights != DType::int8 && options.weights != DType::int4)
    fail("quantize_model: the weights can become int8 or int4, not {}", to_string(options.weights));
  if (!(options.tolerance >= 0))
    fail("quantize_model: the tolerance cannot be {}", options.tolerance);
  if (Trace::current() != nullptr)
    fail("quantize_model: it cannot run inside compile() or trace()");
  const NoGrad no_grad;
  const DeviceScope on_cpu{Device()};
  return Model(quantizer::Quantizer(model, options).run());
}

const QuantizationReport& quantization_report(const Model& model) {
  if (!model.definition().quantization)
    fail("quantization_report: the model did not come from quantize_model()");
  return *model.definition().quantization;
}

}  // namespace plait
