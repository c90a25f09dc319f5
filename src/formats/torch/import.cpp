// Records an archive's programs as plait Dags: their inputs, their state and their outputs.
#include "formats/torch/import.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/support/names.hpp"
#include "core/tensor/variable.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/interpreter.hpp"
#include "formats/torch/passes.hpp"
#include "model/specs.hpp"
#include "ops/control/deferred.hpp"

namespace plait::torch {
namespace {

using Role = Port::Role;
using TorchValue = Interpreter::TorchValue;

/// Asserts the exported range of each size. Outside it, the module might take another code path.
Tensor within_ranges(Tensor x, const std::string& name, const std::vector<OpenSize>& sizes) {
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const Range& range = sizes[axis].range;
    if (range == Range()) continue;
    const std::string allowed = range.highest == Range().highest
                                    ? fmt::format("{} or more", range.lowest)
                                    : fmt::format("{} to {}", range.lowest, range.highest);
    x = provided_that(
        x, extent(x, axis), range.lowest, range.highest,
        fmt::format("the input \"{}\" was exported for sizes of {} on axis {}, but has {{}}", name,
                    allowed, axis));
  }
  return x;
}

/// The variables, which all programs of an archive share.
class State {
 public:
  /// `promoted` collects the constants that a program writes to, which must become buffers.
  State(Archive& archive, std::set<std::string>& promoted)
      : archive_(archive), promoted_(promoted) {}

  /// A variable or a constant. Tied tensors share one.
  Tensor tensor(const std::string& program, const Port& port) {
    const auto& [role, name] = port;
    if (by_name_.contains(name)) return by_name_.at(name);
    const Tensor elements = archive_.tensor(program, name);
    Tensor& tensor = by_elements_.try_emplace(elements.node().id, elements).first->second;
    if (role == Role::constant && !promoted_.contains(name)) return tensor;
    if (!tensor.is_variable()) tensor = variable(elements);
    if (role == Role::parameter && archive_.requires_grad(program, name)) {
      tensor.set_requires_grad(true);
      if (const std::optional<std::string> other = archive_.overlap_of(program, name))
        unsupported.push_back(fmt::format(R"("{}" shares its memory with "{}")", name, *other));
    }
    (role == Role::parameter ? parameters : buffers).emplace_back(name, tensor);
    return by_name_[name] = tensor;
  }

  void write(const std::string& program, const std::string& name, const Tensor& tensor,
             const Tensor& value) {
    if (const std::optional<std::string> other = archive_.overlap_of(program, name))
      fail(R"(it writes to "{}", which shares its memory with "{}")", name, *other);
    if (tensor.is_variable()) {
      tensor.assign(value);
    } else {
      promoted_.insert(name);
    }
  }

  nn::NamedTensors parameters;
  nn::NamedTensors buffers;
  /// For ModelDefinition::unsupported_in_training.
  std::vector<std::string> unsupported;

 private:
  Archive& archive_;
  std::set<std::string>& promoted_;
  TensorMap by_name_;
  /// Keyed by the node id of the stored elements.
  std::map<std::uint64_t, Tensor> by_elements_;
};

/// Records one program. It fills in only the graph, the inputs and the outputs of the definition.
class Recorder {
 public:
  Recorder(const Program& program, State& state, const std::string& file,
           const LoadOptions& options)
      : program_(program),
        state_(state),
        options_(options),
        interpreter_(file),
        values_(program.inputs.size()) {}

  /// `difference` describes what the module does in training that this program lacks. If it is not
  /// empty, the graph refuses to run in training mode.
  ModelDefinition run(const std::string& difference) && {
    require_support(program_.block);
    const Tensors stored = declare_stored();
    Trace trace(Trace::Mode::deferred);
    hold_stored(stored);
    const Tensors inputs = declare_inputs();
    const Tensors before = read_user_inputs();
    for (const auto& [holds, text] : guards_of(program_, before))
      interpreter_.require(holds, "the module was exported only for sizes where " + text);
    Tensors outputs = collect_outputs(interpreter_.run(program_.block, values_));
    require_unwritten(before);
    assign_state();
    if (!difference.empty()) refuse_training(outputs, difference);
    definition_.graph = trace.finish(inputs, outputs);
    require_listed_inputs();
    return std::move(definition_);
  }

 private:
  /// A tensor of the archive, which may have several names.
  struct Stored {
    std::string name;
    /// A variable or a constant.
    Tensor tensor;
    TorchValue value{};
  };

  /// A tensor for each input of the block. It is undefined unless the archive stores that input.
  Tensors declare_stored() {
    Tensors stored;
    for (const Port& port : program_.inputs) {
      const bool is_stored =
          port.role == Role::parameter || port.role == Role::buffer || port.role == Role::constant;
      stored.push_back(is_stored ? state_.tensor(program_.name, port) : Tensor());
    }
    return stored;
  }

  void hold_stored(const Tensors& stored) {
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (!stored[i].defined()) continue;
      const auto [entry, is_new] =
          stored_.try_emplace(stored[i].node().id, Stored{program_.inputs[i].name, stored[i]});
      if (is_new) entry->second.value = interpreter_.hold(read(stored[i]));
      values_[i] = entry->second.value;
    }
  }

  Tensors declare_inputs() {
    std::vector<std::size_t> positions;
    std::vector<TensorSpec> specs;
    UniqueNames unique;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Argument& input = program_.block.inputs[i];
      if (program_.inputs[i].role != Role::user || !input.is_computed()) continue;
      const Type& type = input.declared->type;
      positions.push_back(i);
      specs.push_back({unique.take(program_.inputs[i].name), type.shape, type.dtype});
    }
    specs = pinned(specs, options_.shapes);

    std::vector<std::string> names;
    for (const TensorSpec& spec : specs) {
      const std::size_t i = positions[names.size()];
      const Tensor& x = unlisted_[spec.name] = placeholder_for(spec);
      values_[i] =
          interpreter_.hold(within_ranges(x, spec.name, program_.block.inputs[i].declared->sizes));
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

  /// A tensor for each input of the block. It is undefined unless the user passes that input.
  [[nodiscard]] Tensors read_user_inputs() const {
    Tensors inputs(values_.size());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const auto& [role, name] = program_.inputs[i];
      if (role == Role::user && values_[i] && !unlisted_.contains(name))
        inputs[i] = Memory::read(*values_[i]);
    }
    return inputs;
  }

  [[noreturn]] static void fail_written(const std::string& input) {
    fail("it writes to its input \"{}\", which a Model cannot do; let the module clone it first",
         input);
  }

  void require_unwritten(const Tensors& before) const {
    const Tensors after = read_user_inputs();
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (before[i].defined() && !same_node(before[i], after[i]))
        fail_written(program_.inputs[i].name);
    }
  }

  Tensors collect_outputs(const Interpreter::TorchValues& values) {
    if (values.size() != program_.outputs.size()) fail("it is damaged: an output is a list");
    // An output may be a buffer as it was before its update.
    Tensors results;
    for (const TorchValue& value : values)
      results.push_back(value ? Memory::read(*value) : Tensor());
    Tensors outputs;
    UniqueNames unique;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& [role, name] = program_.outputs[i];
      const Tensor& y = results[i];
      if (!y.defined()) continue;
      if (role == Role::input_update) fail_written(name);
      if (role == Role::update) Memory::write(stored_named(name), y);
      if (role != Role::user) continue;
      definition_.outputs.push_back({unique.take(name), y.shape(), y.dtype()});
      outputs.push_back(outputs.empty() ? interpreter_.asserted(y) : y);
    }
    if (outputs.empty()) fail("the program has no outputs");
    return outputs;
  }

  [[nodiscard]] Memory::Place stored_named(const std::string& name) const {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Port& port = program_.inputs[i];
      if (port.role != Role::user && port.name == name && values_[i]) return *values_[i];
    }
    fail("it is damaged: there is no \"{}\" to update", name);
  }

  void assign_state() {
    for (const auto& [node, stored] : stored_) {
      const Tensor last = Memory::read(*stored.value);
      if (!same_node(last, read(stored.tensor)))
        state_.write(program_.name, stored.name, stored.tensor, last);
    }
  }

  /// The Model itself trains on another graph, or not at all. But this graph may be embedded in
  /// another Model or exported, so it must refuse training by itself.
  static void refuse_training(Tensors& outputs, const std::string& difference) {
    const auto refuse = [difference](const Tensors&) -> Tensors {
      fail("this graph does not hold {}", difference);
    };
    for (Tensor& y : outputs) {
      if (!y.node().has_data()) y = in_training(difference, {y}, refuse);
    }
  }

  void require_listed_inputs() const {
    if (unlisted_.empty()) return;
    for (const Tensor& x : topological_order(definition_.graph.roots())) {
      for (const auto& [name, input] : unlisted_) {
        if (same_node(x, input)) fail("inputs leaves out \"{}\", which the outputs need", name);
      }
    }
  }

  const Program& program_;
  State& state_;
  const LoadOptions& options_;
  Interpreter interpreter_;
  ModelDefinition definition_;
  /// The values of the inputs of the program's block.
  Interpreter::TorchValues values_;
  /// Keyed by the node id of the tensor.
  std::map<std::uint64_t, Stored> stored_;
  /// The inputs that LoadOptions::inputs leaves out.
  TensorMap unlisted_;
};

void drop_unused_state(ModelDefinition& definition) {
  std::set<std::uint64_t> used;
  for (const Tensor& cell : variables_read(definition.graph)) used.insert(cell.node().id);
  for (const Update& update : definition.graph.updates) used.insert(update.variable.node().id);
  for (nn::NamedTensors* list : {&definition.parameters, &definition.buffers})
    std::erase_if(*list, [&](const auto& each) { return !used.contains(each.second.node().id); });
}

/// Adds the graph of `other` as an alternative, and loosens the Model's output shapes to cover its
/// shapes.
void add_alternative(ModelDefinition& model, ModelDefinition other, bool is_for_training) {
  const auto kind = [](const TensorSpec& spec) { return std::pair(spec.name, spec.dtype); };
  if (!std::ranges::equal(model.outputs, other.outputs, {}, kind, kind))
    fail("the outputs are then {}", names_of(other.outputs));
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    std::optional<Shape>& shape = model.outputs[i].shape;
    const Shape& theirs = other.graph.outputs[i].shape();
    if (shape && shape->size() != theirs.size()) shape.reset();
    for (std::size_t axis = 0; shape && axis < theirs.size(); ++axis) {
      if ((*shape)[axis] != theirs[axis]) (*shape)[axis] = unknown_dim;
    }
  }
  model.alternatives.push_back({std::move(other.graph), is_for_training});
}

class Importer {
 public:
  Importer(Archive& archive, std::set<std::string>& promoted, const std::filesystem::path& path,
           const LoadOptions& options)
      : archive_(archive), state_(archive, promoted), file_(path.filename()), options_(options) {}

  ModelDefinition run() && {
    const Variant& general = archive_.variants().front();
    ModelDefinition model = record(general.evaluation, general.difference);
    // A variant that plait cannot import is skipped. The general program's guards then reject its
    // sizes.
    for (const Variant& variant : archive_.variants() | std::views::drop(1)) {
      if (!variant.training.empty()) try_adding(model, variant, true);
      try_adding(model, variant, false);
    }
    if (!general.training.empty()) {
      if (const std::optional<std::string> error = try_adding(model, general, true))
        state_.unsupported.push_back(fmt::format("{}: {}", general.difference, *error));
    } else if (!general.difference.empty()) {
      state_.unsupported.push_back(general.difference);
    }
    model.parameters = std::move(state_.parameters);
    model.buffers = std::move(state_.buffers);
    model.unsupported_in_training = std::move(state_.unsupported);
    if (!options_.outputs.empty()) drop_unused_state(model);
    return model;
  }

 private:
  ModelDefinition record(const std::string& name, const std::string& difference) {
    Program program = archive_.program(name);
    if (!options_.outputs.empty()) program = cut_at(std::move(program), options_.outputs);
    if (archive_.has_marks()) {
      follow_marks(program);
    } else {
      state_.unsupported = infer_modes(program);
    }
    return Recorder(program, state_, file_, options_).run(difference);
  }

  /// Returns the error if the variant cannot be added.
  std::optional<std::string> try_adding(ModelDefinition& model, const Variant& variant,
                                        bool training) try {
    add_alternative(
        model,
        training ? record(variant.training, {}) : record(variant.evaluation, variant.difference),
        training);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }

  Archive& archive_;
  State state_;
  std::string file_;
  const LoadOptions& options_;
};

}  // namespace

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  Archive archive(bytes);
  // A constant that is written to must be a buffer, but only running the program reveals the write.
  // So the import is repeated until it finds no new ones.
  for (std::set<std::string> promoted;;) {
    const std::size_t known = promoted.size();
    ModelDefinition definition = Importer(archive, promoted, path, options).run();
    if (promoted.size() == known) return definition;
  }
}

}  // namespace plait::torch
