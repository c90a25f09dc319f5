#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/tensor.hpp"

namespace plait::nn {

class Module;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using NamedModules = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

/// The keys on which a module and a state dict disagree.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// A function with named state, which may be built from other modules. Copies share the state.
class Module {
 public:
  Module() = default;
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;
  virtual ~Module() = default;

  /// The module's computation. The default throws. A module with several inputs declares its own
  /// method instead.
  [[nodiscard]] virtual Tensor forward(const Tensor& x) const;
  /// Calls forward() inside a LayerScope.
  Tensor operator()(const Tensor& x) const;

  /// Registers `value` as a parameter and returns it, after making it a variable if it is not one.
  /// Registering a name again replaces it, and an undefined `value` removes it.
  Tensor register_parameter(const std::string& name, const Tensor& value);
  /// As register_parameter(), for state that is not trained.
  Tensor register_buffer(const std::string& name, const Tensor& value);
  /// Registers `module` as a child, and returns it.
  template <std::derived_from<Module> M>
  std::shared_ptr<M> register_module(const std::string& name, std::shared_ptr<M> module) {
    add_child(name, module);
    return module;
  }

  [[nodiscard]] const NamedModules& named_children() const { return children_; }
  /// The child `name`, or null if there is none.
  [[nodiscard]] std::shared_ptr<Module> find_child(std::string_view name) const;
  /// The child `name`. Throws if there is none. A module that looks its children up this way lets
  /// its users replace them.
  [[nodiscard]] Module& child(std::string_view name) const;
  /// A descendant, by its dotted name. Throws if there is none.
  [[nodiscard]] std::shared_ptr<Module> get_submodule(std::string_view target) const;

  /// The parameters with their dotted names, in the order of registration, and each variable once.
  /// Without `recurse`, the children's are left out.
  [[nodiscard]] NamedTensors named_parameters(bool recurse = true) const;
  /// As named_parameters(), for buffers.
  [[nodiscard]] NamedTensors named_buffers(bool recurse = true) const;
  [[nodiscard]] Tensors parameters() const;
  /// A parameter or a buffer, by its dotted name. Undefined if there is none.
  [[nodiscard]] Tensor find_variable(std::string_view name) const;

  /// A snapshot of all parameters and buffers, by their dotted names. `+=` on a value throws.
  [[nodiscard]] TensorMap state_dict() const;
  /// Assigns the parameters and buffers. Throws, and changes nothing, for a wrong shape or, if
  /// `strict`, for any missing or unexpected key. Only "num_batches_tracked", which old checkpoints
  /// lack, is optional.
  IncompatibleKeys load_state_dict(const TensorMap& state, bool strict = true);

  /// Moves all state to `device`.
  virtual void to(Device device);
  /// Clears the gradient of every parameter.
  void zero_grad();
  /// Unfreezes or freezes all parameters.
  void requires_grad_(bool requires_grad = true);

  /// Sets the mode of this module and its children. A new module is in training mode.
  virtual void train(bool mode = true);
  void eval() { train(false); }
  [[nodiscard]] bool training() const;

  /// Makes compiled functions that call this module trace it again. Call it after changing an
  /// option that forward() reads. Registering a variable or a child does this automatically.
  void mark_changed();

  /// The forward function of a subclass that is written in another language. Once one is set,
  /// operator() calls it instead of forward().
  using ForeignForward = Tensor (*)(const Module& self, const Tensor& x);
  void set_foreign_forward(ForeignForward function) { foreign_forward_ = function; }
  [[nodiscard]] bool has_foreign_forward() const { return foreign_forward_ != nullptr; }

 private:
  friend class LayerScope;
  void add_child(const std::string& name, const std::shared_ptr<Module>& module);
  [[nodiscard]] bool contains(const Module& other) const;
  /// Parameters and buffers, under every name that they have.
  [[nodiscard]] NamedTensors named_state() const;
  void collect(NamedTensors Module::* list, const std::string& prefix, NamedTensors& found) const;

  /// The name under which its parent registered it.
  std::string name_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  NamedModules children_;
  /// The names in the three lists, so that registering a new name needs no linear search.
  std::set<std::string> names_;
  ForeignForward foreign_forward_ = nullptr;
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);
  /// Counts the calls of mark_changed().
  std::shared_ptr<std::uint64_t> revision_ = std::make_shared<std::uint64_t>(0);
};

/// While it is in scope, errors and profiles attribute this thread's ops to `module`, by its dotted
/// name.
class LayerScope {
 public:
  /// The default for `kind` is the name of the module's class. If one of `inputs` is a node of a
  /// Graph, everything that the module computes and assigns becomes a node too.
  explicit LayerScope(const Module& module, std::string kind = {}, const Tensors& inputs = {});

 private:
  std::shared_ptr<void> origin_;
  std::shared_ptr<void> symbols_;
};

}  // namespace plait::nn
