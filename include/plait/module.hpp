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

/// A function with named state, which may be built from other modules. A copy shares the state.
class Module {
 public:
  Module() = default;
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;
  virtual ~Module() = default;

  /// Throws unless it is overridden. A module of several inputs declares a method of its own.
  [[nodiscard]] virtual Tensor forward(const Tensor& x) const;
  /// forward(), in a LayerScope.
  Tensor operator()(const Tensor& x) const;

  /// These make a variable of `value`, unless it is one, and return it. A name that is registered
  /// again is replaced, and an undefined `value` takes it away.
  Tensor register_parameter(const std::string& name, const Tensor& value);
  Tensor register_buffer(const std::string& name, const Tensor& value);
  template <std::derived_from<Module> M>
  std::shared_ptr<M> register_module(const std::string& name, std::shared_ptr<M> module) {
    add_child(name, module);
    return module;
  }

  [[nodiscard]] const NamedModules& named_children() const { return children_; }
  /// Null if there is no child of that name.
  [[nodiscard]] std::shared_ptr<Module> find_child(std::string_view name) const;
  /// Throws if there is none. A module that finds its children so lets its users replace them.
  [[nodiscard]] Module& child(std::string_view name) const;
  /// A descendant, by its dotted name. Throws if there is none.
  [[nodiscard]] std::shared_ptr<Module> get_submodule(std::string_view target) const;

  /// In the order of registration, and each variable once. Without `recurse`, children are left
  /// out.
  [[nodiscard]] NamedTensors named_parameters(bool recurse = true) const;
  [[nodiscard]] NamedTensors named_buffers(bool recurse = true) const;
  [[nodiscard]] Tensors parameters() const;
  /// A parameter or a buffer, by its dotted name. Undefined if there is none.
  [[nodiscard]] Tensor find_variable(std::string_view name) const;

  /// A snapshot of all parameters and buffers, by their dotted names. `+=` on one is an error.
  [[nodiscard]] TensorMap state_dict() const;
  /// Assigns the state. Nothing changes if it throws: for a wrong shape or, when `strict`, for any
  /// missing or unexpected key. Only "num_batches_tracked", which old checkpoints lack, is
  /// optional.
  IncompatibleKeys load_state_dict(const TensorMap& state, bool strict = true);

  /// Moves all state to `device`.
  virtual void to(Device device);
  void zero_grad();
  /// Thaws or freezes all parameters.
  void requires_grad_(bool requires_grad = true);

  /// Sets the mode of this module and its children. A new module is in training mode.
  virtual void train(bool mode = true);
  void eval() { train(false); }
  [[nodiscard]] bool training() const;

  /// Makes compiled functions that call this module trace it anew. Call it after changing an
  /// option that forward() reads; registering a variable or a child does so by itself.
  void mark_changed();

  /// For a class that is derived in another language: operator() then calls this, and not
  /// forward().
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

  /// Under which its parent has registered it.
  std::string name_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  NamedModules children_;
  /// Those of the three lists, so that a new name takes no search.
  std::set<std::string> names_;
  ForeignForward foreign_forward_ = nullptr;
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);
  /// Counts mark_changed().
  std::shared_ptr<std::uint64_t> revision_ = std::make_shared<std::uint64_t>(0);
};

/// While one lives, errors and profiles put this thread's ops down to `module`, by its dotted name.
class LayerScope {
 public:
  /// The default for `kind` is the name of the module's class.
  /// If one of `inputs` is the node of a Graph, so is all that the module computes and assigns.
  explicit LayerScope(const Module& module, std::string kind = {}, const Tensors& inputs = {});

 private:
  std::shared_ptr<void> origin_;
  std::shared_ptr<void> symbols_;
};

}  // namespace plait::nn
