#include "plait/module.hpp"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "core/support/fail.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/in_place.hpp"
#include "core/tensor/variable.hpp"
#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"

namespace plait::nn {
namespace {

template <class T>
void put(std::vector<std::pair<std::string, T>>& list, const std::string& name, const T& value,
         std::set<std::string>& names) {
  const auto found = names.insert(name).second
                         ? list.end()
                         : std::ranges::find(list, name, &std::pair<std::string, T>::first);
  if (found != list.end()) {
    found->second = value;
  } else {
    list.emplace_back(name, value);
  }
}

/// Like put(), but an undefined `cell` removes `name` from the list, if present.
void put_or_remove(NamedTensors& list, const std::string& name, const Tensor& cell,
                   std::set<std::string>& names) {
  if (cell.defined()) return put(list, name, cell, names);
  if (std::erase_if(list, [&](const auto& entry) { return entry.first == name; }) > 0)
    names.erase(name);
}

NamedTensors each_once(NamedTensors list) {
  std::unordered_set<const Node*> seen;
  std::erase_if(list, [&](const auto& entry) { return !seen.insert(&entry.second.node()).second; });
  return list;
}

std::string class_of(const Module& module) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  std::string name(demangled.get(), std::strcspn(demangled.get(), "<"));
  // ConvNd<2> is known as Conv2d.
  if (name.ends_with("Nd") && demangled.get()[name.size()] == '<')
    name.end()[-2] = demangled.get()[name.size() + 1];
  return name.substr(name.rfind(':') + 1);
}

std::string some_of(const std::vector<std::string>& keys) {
  constexpr std::size_t most_shown = 5;
  const std::size_t shown = std::min(keys.size(), most_shown);
  const std::string listed =
      fmt::format("\"{}\"", fmt::join(keys.begin(), keys.begin() + shown, "\", \""));
  return shown == keys.size() ? listed : fmt::format("{} and {} more", listed, keys.size() - shown);
}

/// Whether the value fits the variable's shape. A lazy variable's unknown sizes match any size.
bool can_hold(const Tensor& cell, const Tensor& value) {
  return std::ranges::equal(
      cell.shape(), value.shape(),
      [](std::int64_t ours, std::int64_t theirs) { return ours == theirs || ours == unknown_dim; });
}

}  // namespace

Tensor Module::forward(const Tensor& /*x*/) const { fail("the module does not define forward()"); }

Tensor Module::operator()(const Tensor& x) const {
  if (has_foreign_forward()) return foreign_forward_(*this, x);
  const LayerScope scope(*this, {}, {x});
  return forward(x);
}

LayerScope::LayerScope(const Module& module, std::string kind, const Tensors& inputs) {
  if (GraphRecorder* graph = recorder_of(inputs)) symbols_ = std::make_shared<SymbolScope>(graph);
  if (Trace* trace = Trace::current())
    trace->assume(
        [revision = module.revision_, was = *module.revision_] { return *revision == was; });
  if (module.name_.empty()) return;
  const std::shared_ptr<const Origin>& outer = OriginScope::current();
  origin_ = std::make_shared<OriginScope>(std::make_shared<const Origin>(
      Origin{outer ? outer->name + "." + module.name_ : module.name_,
             kind.empty() ? class_of(module) : std::move(kind), ""}));
}

Tensor Module::register_parameter(const std::string& name, const Tensor& value) {
  Tensor cell = !value.defined() || value.is_variable() ? value : parameter(value);
  put_or_remove(parameters_, name, cell, names_);
  mark_changed();
  return cell;
}

Tensor Module::register_buffer(const std::string& name, const Tensor& value) {
  Tensor cell = !value.defined() || value.is_variable() ? value : variable(value);
  put_or_remove(buffers_, name, cell, names_);
  mark_changed();
  return cell;
}

void Module::add_child(const std::string& name, const std::shared_ptr<Module>& module) {
  if (!module) fail("register_module: the module \"{}\" is null", name);
  if (module->contains(*this))
    fail("register_module: with \"{}\", the module would contain itself", name);
  // A compiled function may have called the old child directly, without calling this module.
  if (const auto replaced = names_.contains(name) ? find_child(name) : nullptr)
    replaced->mark_changed();
  mark_changed();
  module->name_ = name;
  put(children_, name, module, names_);
}

std::shared_ptr<Module> Module::find_child(std::string_view name) const {
  const auto found = std::ranges::find(children_, name, &NamedModules::value_type::first);
  return found == children_.end() ? nullptr : found->second;
}

Module& Module::child(std::string_view name) const { return *get_submodule(name); }

std::shared_ptr<Module> Module::get_submodule(std::string_view target) const {
  const std::string_view first = target.substr(0, target.find('.'));
  std::shared_ptr<Module> found = find_child(first);
  if (!found) fail("the module has no child \"{}\"", first);
  return first == target ? found : found->get_submodule(target.substr(first.size() + 1));
}

bool Module::contains(const Module& other) const {
  return this == &other || std::ranges::any_of(children_, [&](const auto& child) {
           return child.second->contains(other);
         });
}

void Module::collect(NamedTensors Module::* list, const std::string& prefix,
                     NamedTensors& found) const {
  for (const auto& [name, cell] : this->*list) found.emplace_back(prefix + name, cell);
  for (const auto& [name, child] : children_) child->collect(list, prefix + name + ".", found);
}

NamedTensors Module::named_state() const {
  NamedTensors found;
  collect(&Module::parameters_, "", found);
  collect(&Module::buffers_, "", found);
  return found;
}

NamedTensors Module::named_parameters(bool recurse) const {
  NamedTensors found = recurse ? NamedTensors() : parameters_;
  if (recurse) collect(&Module::parameters_, "", found);
  for (const auto& [name, cell] : found) expose(cell);
  return each_once(std::move(found));
}

NamedTensors Module::named_buffers(bool recurse) const {
  NamedTensors found = recurse ? NamedTensors() : buffers_;
  if (recurse) collect(&Module::buffers_, "", found);
  return each_once(std::move(found));
}

Tensors Module::parameters() const {
  Tensors cells;
  for (const auto& [name, cell] : named_parameters()) cells.push_back(cell);
  return cells;
}

Tensor Module::find_variable(std::string_view name) const {
  const NamedTensors state = named_state();
  const auto found = std::ranges::find(state, name, &NamedTensors::value_type::first);
  if (found == state.end()) return {};
  expose(found->second);
  return found->second;
}

TensorMap Module::state_dict() const {
  TensorMap state;
  for (const auto& [name, cell] : named_state()) {
    if (is_unsized(cell))
      fail("state_dict: \"{}\" belongs to a lazy layer; call the module once", name);
    state.emplace(name, state_entry(name, cell));
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const TensorMap& state, bool strict) {
  const NoGrad no_grad;
  IncompatibleKeys keys;
  TensorMap unused = state;
  std::vector<Update> updates;
  for (const auto& [name, cell] : named_state()) {
    const auto entry = unused.extract(name);
    if (entry.empty()) {
      if (!name.ends_with("num_batches_tracked")) keys.missing_keys.push_back(name);
    } else if (!can_hold(cell, entry.mapped())) {
      fail("load_state_dict: \"{}\" is {} in the module, but {} in the state", name,
           to_string(cell.shape()), to_string(entry.mapped().shape()));
    } else {
      updates.push_back({cell, read(entry.mapped())});
    }
  }
  for (const auto& [name, value] : unused) keys.unexpected_keys.push_back(name);

  std::vector<std::string> complaints;
  if (!keys.missing_keys.empty())
    complaints.push_back("the state lacks " + some_of(keys.missing_keys));
  if (!keys.unexpected_keys.empty())
    complaints.push_back("the module has no " + some_of(keys.unexpected_keys));
  if (strict && !complaints.empty()) fail("load_state_dict: {}", fmt::join(complaints, ", and "));
  for (const auto& [cell, value] : updates) {
    if (is_unsized(cell)) give_shape(cell, value.shape());
    cell.assign(value);
  }
  return keys;
}

void Module::to(Device device) {
  for (const NamedTensors* list : {&parameters_, &buffers_}) {
    for (const auto& [name, cell] : *list) move_variable(cell, device);
  }
  for (const auto& [name, child] : children_) child->to(device);
}

void Module::zero_grad() {
  for (const Tensor& cell : parameters()) cell.set_grad({});
}

void Module::requires_grad_(bool requires_grad) {
  for (const Tensor& cell : parameters())
    cell.set_requires_grad(requires_grad && is_floating(cell.dtype()));
}

void Module::train(bool mode) {
  RecordedModes* recorded = RecordedModes::current();
  (recorded != nullptr ? recorded->traced_flag(training_) : *training_) = mode;
  const PassingModeOn passing;
  for (const auto& [name, child] : children_) child->train(mode);
}

void Module::mark_changed() { ++*revision_; }

bool Module::training() const {
  if (RecordedModes* recorded = RecordedModes::current()) return recorded->traced_flag(training_);
  if (Trace* trace = Trace::current())
    trace->assume([flag = training_, was = *training_] { return *flag == was; });
  return *training_;
}

}  // namespace plait::nn
