// Modules that hold other modules, or just a function.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "plait/nn/options.hpp"

namespace plait::nn {

/// A module, or a shared pointer to one.
template <class M>
concept ModuleLike =
    std::derived_from<M, Module> || std::convertible_to<M, std::shared_ptr<Module>>;

/// A list of child modules. append() names them "0", "1", ...
class ModuleList : public Module {
 public:
  void append(std::shared_ptr<Module> module);
  template <std::derived_from<Module> M>
  void append(M module) {
    append(std::make_shared<M>(std::move(module)));
  }

  [[nodiscard]] std::size_t size() const { return named_children().size(); }
  /// A negative index counts from the end. Throws if it is out of range.
  [[nodiscard]] const std::shared_ptr<Module>& operator[](std::int64_t index) const;
};

/// Runs its children one after the other.
class Sequential : public ModuleList {
 public:
  Sequential() = default;
  /// For example, `Sequential(Linear(4, 8), ReLU(), Linear(8, 2))`.
  template <ModuleLike... Modules>
    requires(sizeof...(Modules) > 0)
  explicit Sequential(Modules... modules) {
    (append(std::move(modules)), ...);
  }

  [[nodiscard]] Tensor forward(const Tensor& x) const override;
};

/// A function as a layer with no state.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  [[nodiscard]] Tensor forward(const Tensor& x) const override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

struct Identity : Lambda {
  Identity();
};

struct FlattenOptions {
  int start_dim = 1;
  int end_dim = -1;
};

/// Merges the axes from `start_dim` to `end_dim`, both included.
struct Flatten : Functional<FlattenOptions> {
  explicit Flatten(int start_dim = 1, int end_dim = -1);
};

struct UnflattenOptions {
  int dim = 0;
  /// One size may be -1.
  Shape unflattened_size{};
};

/// Splits an axis into several.
struct Unflatten : Functional<UnflattenOptions> {
  Unflatten(int dim, const Ints& unflattened_size);
};

}  // namespace plait::nn
