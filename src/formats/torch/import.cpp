// Records a program as a plait Dag: its inputs, its state and its outputs.
#include "formats/torch/import.hpp"

#include <algorithm>
#include <set>

#include "core/variable.hpp"
#include "formats/open_sizes.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/cut.hpp"
#include "formats/torch/interpreter.hpp"
#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

using Role = Port::Role;
using Value = Interpreter::Value;

/// `name`, or if a spec has that, the first of "name_1", "name_2", ... that none has.
std::string unused_name(const std::string& name, const std::vector<TensorSpec>& specs) {
  std::string candidate = name;
  for (int i = 1; std::ranges::count(specs, candidate, &TensorSpec::name) > 0; ++i)
    candidate = fmt::format("{}_{}", name, i);
  return candidate;
}

/// Beyond the ranges of its sizes, the module may have taken another path than the program has.
Tensor within_ranges(Tensor x, const std::string& name, const std::vector<Range>& ranges) {
  for (int axis = 0; axis < std::ssize(ranges); ++axis) {
    const Range& range = ranges[axis];
    if (range == Range()) continue;
    const std::string sizes = range.highest == Range().highest
                                  ? fmt::format("{} or more", range.lowest)
                                  : fmt::format("{} to {}", range.lowest, range.highest);
    x = provided_that(
        x, extent(x, axis), range.lowest, range.highest,
        fmt::format("the input \"{}\" was exported for sizes of {} on axis {}, but has {{}}", name,
                    sizes, axis));
  }
  return x;
}

class Importer {
 public:
  Importer(const Program& program, Archive& archive, const std::filesystem::path& path,
           const LoadOptions& options)
      : program_(program),
        archive_(archive),
        options_(options),
        interpreter_(path.filename().string()),
        values_(program.inputs.size()) {}

  /// There is no definition if the program writes to a constant, which is then among `promoted`.
  std::optional<ModelDefinition> run(std::set<std::string>& promoted) && {
    for (std::size_t i = 0; i < values_.size(); ++i) declare_stored(i, promoted);
    Trace trace(Trace::Mode::deferred);
    for (auto& [node, stored] : stored_) stored.value = interpreter_.hold(read(stored.tensor));
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (const auto name = by_name_.find(program_.inputs[i].name);
          program_.inputs[i].role != Role::user && name != by_name_.end()) {
        values_[i] = name->second->value;
      }
    }
    const Tensors inputs = declare_inputs();
    const Tensors outputs = collect_outputs(interpreter_.run(program_.block, values_));
    if (!assign_state(promoted)) return std::nullopt;
    definition_.graph = trace.finish(inputs, outputs);
    require_listed_inputs();
    if (!options_.outputs.empty()) drop_unused_state();
    return std::move(definition_);
  }

 private:
  /// A tensor of the archive, which may have several names.
  struct Stored {
    std::string name;
    /// A variable or a constant.
    Tensor tensor;
    Value value{};
  };

  void declare_stored(std::size_t input, const std::set<std::string>& promoted) {
    const auto& [role, name] = program_.inputs[input];
    if (role != Role::parameter && role != Role::buffer && role != Role::constant) return;
    const Tensor elements = archive_.tensor(name);
    const auto [entry, is_new] = stored_.try_emplace(elements.node().id, Stored{name, elements});
    Tensor& tensor = entry->second.tensor;
    by_name_[name] = &entry->second;
    if (role == Role::constant && !promoted.contains(name)) return;
    if (!tensor.is_variable()) tensor = variable(elements);
    if (role == Role::parameter && archive_.requires_grad(name)) tensor.set_requires_grad(true);
    (role == Role::parameter ? definition_.parameters : definition_.buffers)
        .emplace_back(name, tensor);
  }

  Tensors declare_inputs() {
    std::vector<std::size_t> positions;
    std::vector<TensorSpec> specs;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Argument& input = program_.block.inputs[i];
      if (program_.inputs[i].role != Role::user || !input.is_computed()) continue;
      const Type& type = input.declared->type;
      positions.push_back(i);
      specs.push_back({unused_name(program_.inputs[i].name, specs), type.shape, type.dtype});
    }
    specs = pinned(specs, options_.shapes);

    std::vector<std::string> names;
    for (const TensorSpec& spec : specs) {
      const std::size_t i = positions[names.size()];
      const Tensor& x = unlisted_[spec.name] = placeholder_for(spec);
      values_[i] =
          interpreter_.hold(within_ranges(x, spec.name, program_.block.inputs[i].declared->ranges));
      names.push_back(spec.name);
    }
    require_inputs("inputs", options_.inputs, names);
    Tensors placeholders;
    for (const std::string& name : options_.inputs.empty() ? names : options_.inputs) {
      auto entry = unlisted_.extract(name);
      if (!entry) fail("input \"{}\" is listed twice", name);
      placeholders.push_back(entry.mapped());
      definition_.inputs.push_back(*std::ranges::find(specs, name, &TensorSpec::name));
    }
    return placeholders;
  }

  Tensors collect_outputs(const Interpreter::Values& values) {
    if (values.size() != program_.outputs.size()) fail("it is damaged: an output is a list");
    Tensors outputs;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto& [role, name] = program_.outputs[i];
      if (!values[i]) continue;
      const Tensor y = Memory::read(*values[i]);
      if (role == Role::update) {
        if (!by_name_.contains(name)) fail("it is damaged: there is no \"{}\" to update", name);
        Memory::write(*by_name_.at(name)->value, y);
      } else if (role == Role::user) {
        definition_.outputs.push_back(
            {unused_name(name, definition_.outputs), y.shape(), y.dtype()});
        outputs.push_back(outputs.empty() ? interpreter_.asserted(y) : y);
      }
    }
    if (outputs.empty()) fail("the program has no outputs");
    return outputs;
  }

  /// Tells whether all that was written is a variable.
  bool assign_state(std::set<std::string>& promoted) {
    const std::size_t known = promoted.size();
    for (const auto& [node, stored] : stored_) {
      const Tensor last = Memory::read(*stored.value);
      // A Model is recorded once for both modes, so it must not hold a batch norm's count.
      if (same_node(last, read(stored.tensor)) || stored.name.ends_with("num_batches_tracked"))
        continue;
      if (stored.tensor.is_variable()) {
        stored.tensor.assign(last);
      } else {
        promoted.insert(stored.name);
      }
    }
    return promoted.size() == known;
  }

  void require_listed_inputs() const {
    if (unlisted_.empty()) return;
    for (const Tensor& x : topological_order(definition_.graph.roots())) {
      for (const auto& [name, input] : unlisted_) {
        if (same_node(x, input)) fail("inputs leaves out \"{}\", which the outputs need", name);
      }
    }
  }

  void drop_unused_state() {
    std::set<std::uint64_t> used;
    for (const Tensor& cell : variables_read(definition_.graph)) used.insert(cell.node().id);
    for (const Update& update : definition_.graph.updates) used.insert(update.variable.node().id);
    for (nn::NamedTensors* list : {&definition_.parameters, &definition_.buffers})
      std::erase_if(*list, [&](const auto& each) { return !used.contains(each.second.node().id); });
  }

  const Program& program_;
  Archive& archive_;
  const LoadOptions& options_;
  Interpreter interpreter_;
  ModelDefinition definition_;
  /// For the inputs of the program's block.
  Interpreter::Values values_;
  /// By the node of their elements.
  std::map<std::uint64_t, Stored> stored_;
  std::map<std::string, Stored*> by_name_;
  /// The inputs that LoadOptions::inputs leaves out.
  TensorMap unlisted_;
};

}  // namespace

bool is_model(Bytes bytes) { return is_from_pytorch(bytes); }

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  Archive archive(bytes);
  Program program = archive.program();
  if (!options.outputs.empty()) program = cut_at(std::move(program), options.outputs);
  Gaps gaps;
  find_gaps(program.block, gaps);
  gaps.require_none("node", "register_torch_rule() teaches plait an op.");

  // A constant that is written has to be a buffer, and only running the program shows that it is.
  for (std::set<std::string> promoted;;) {
    if (auto definition = Importer(program, archive, path, options).run(promoted))
      return std::move(*definition);
  }
}

}  // namespace plait::torch
