#include "formats/common/rules.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/support/fail.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/deferred.hpp"

namespace plait {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::pair<Source, std::string>, std::shared_ptr<const CustomRule>> rules;
};

Registry& registry() {
  static Registry only;
  return only;
}

void register_rule(Source source, std::string_view op, ImportRule rule,
                   const RuleOptions& options) {
  const std::scoped_lock lock(registry().mutex);
  registry().rules[{source, std::string(op)}] =
      rule ? std::make_shared<const CustomRule>(CustomRule{std::move(rule), options}) : nullptr;
}

Tensors outputs_of(const ImportRule& meaning, const SourceNode& node) {
  Tensors outputs = meaning(node);
  if (outputs.size() != node.output_count || !std::ranges::all_of(outputs, &Tensor::defined)) {
    fail("it has {} outputs, but its rule gave {}", node.output_count,
         std::ranges::count_if(outputs, &Tensor::defined));
  }
  for (Tensor& y : outputs) y = read(y);
  return outputs;
}

}  // namespace

void register_onnx_rule(std::string_view op, ImportRule rule, const RuleOptions& options) {
  register_rule(Source::onnx, op, std::move(rule), options);
}

void register_torch_rule(std::string_view op, ImportRule rule, const RuleOptions& options) {
  register_rule(Source::torch, op, std::move(rule), options);
}

void register_keras_rule(std::string_view op, ImportRule rule, const RuleOptions& options) {
  register_rule(Source::keras, op, std::move(rule), options);
}

void register_tensorflow_rule(std::string_view op, ImportRule rule, const RuleOptions& options) {
  register_rule(Source::tensorflow, op, std::move(rule), options);
}

std::shared_ptr<const CustomRule> find_custom_rule(Source source, std::string_view op) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().rules.find({source, std::string(op)});
  return found == registry().rules.end() ? nullptr : found->second;
}

Tensors CustomRule::operator()(SourceNode node) const {
  const auto first = std::ranges::find_if(node.inputs, &Tensor::defined);
  if (!options.needs_shapes || first == node.inputs.end()) return outputs_of(meaning, node);

  std::vector<Type> results(node.output_count, {.dtype = first->dtype(), .ranked = false});
  for (std::size_t i = 0; i < std::min(results.size(), options.dtypes.size()); ++i)
    results[i].dtype = options.dtypes[i];
  Tensors inputs = std::exchange(node.inputs, {});
  return defer(node.op, std::move(inputs), results,
               [meaning = meaning, node](const Tensors& sized) {
                 SourceNode whole = node;
                 whole.inputs = sized;
                 return outputs_of(meaning, whole);
               });
}

}  // namespace plait
