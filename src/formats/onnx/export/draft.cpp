#include "formats/onnx/export/draft.hpp"

#include <ranges>

#include "core/node.hpp"
#include "plait/creation.hpp"

namespace plait::onnx {
namespace {

/// Marks what the needed steps read, and drops the other steps.
void keep_needed(std::vector<Step>& steps, std::vector<bool>& needed) {
  const auto is_idle = [&](const Step& step) {
    return std::ranges::none_of(step.outputs,
                                [&](Value value) -> bool { return needed[value.id]; });
  };
  for (const Step& step : std::views::reverse(steps)) {
    if (is_idle(step)) continue;
    for (const Value input : step.inputs) needed[input.id] = true;
    for (const Field& field : step.fields) {
      const auto* branch = std::get_if<std::shared_ptr<Branch>>(&field.value);
      if (branch == nullptr) continue;
      for (const Value result : (*branch)->results) needed[result.id] = true;
      keep_needed((*branch)->steps, needed);
    }
  }
  std::erase_if(steps, is_idle);
}

}  // namespace

Value Draft::new_value() { return {++last_id_}; }

Values Draft::add(std::string_view op, Values operands, Fields fields, std::size_t results) {
  while (!operands.empty() && !operands.back()) operands.pop_back();
  Values made(results);
  for (Value& result : made) result = new_value();
  steps.push_back(
      {std::string(op), std::move(operands), made, std::move(fields), OriginScope::current()});
  return made;
}

Value Draft::add(std::string_view op, Values operands, Fields fields) {
  return add(op, std::move(operands), std::move(fields), 1).front();
}

// An initialiser would be taken for a parameter by whoever trains the file.
Value Draft::constant(const Tensor& elements) { return add("Constant", {}, {{"value", elements}}); }

Value Draft::list(const Integers& numbers) {
  return constant(tensor(numbers, {std::ssize(numbers)}));
}

Value Draft::cast(Value x, DType dtype) { return add("Cast", {x}, {{"to", encode_dtype(dtype)}}); }

void Draft::prune() {
  std::vector<bool> needed(last_id_ + 1);
  for (const Port& output : outputs) needed[output.value.id] = true;
  keep_needed(steps, needed);
  std::erase_if(initializers, [&](const Initializer& each) { return !needed[each.value.id]; });
}

}  // namespace plait::onnx
