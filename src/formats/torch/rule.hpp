// The importer's rules, and an ATen node as its rule sees it.
#pragma once

#include <functional>

#include "core/support/fail.hpp"
#include "formats/torch/program.hpp"

namespace plait::torch {

using Integers = std::vector<std::int64_t>;

/// Thrown when a rule asks for a size or a number that is still dynamic. evaluate() then defers the
/// node, and the rule runs again at replay. So only the nodes that need such a size are deferred.
class StillOpen : public Error {
 public:
  StillOpen() : Error("it needs a size that only the data decides") {}
};

/// An instruction whose arguments have their values. All ranks are known.
struct Node : Instruction {
  /// An argument's name, or the position of one that has no default.
  struct Key {
    Key(int index) : index(index) {}
    Key(const char* name) : name(name) {}
    int index = -1;
    std::string_view name;
  };

  /// Whether the argument is there, and is not None.
  [[nodiscard]] bool has(Key key) const;
  [[nodiscard]] const Argument& argument(Key key) const;
  [[nodiscard]] const std::vector<Argument>& list(Key key) const;

  /// The argument as a tensor. A number becomes a tensor of rank 0, with a 64-bit dtype unless it
  /// is a bool.
  [[nodiscard]] Tensor operator[](Key key) const;
  [[nodiscard]] Tensor optional(Key key) const { return has(key) ? (*this)[key] : Tensor(); }
  [[nodiscard]] Tensor tensor_or(Key key, Scalar fallback) const;
  /// The tensor in the dtype of the result, as autocast and `dtype=` want it; undefined for None.
  [[nodiscard]] Tensor cast(Key key) const;
  [[nodiscard]] Tensors tensors(Key key) const;
  /// One integer or a list of integers, which may be dynamic.
  [[nodiscard]] Ints ints(Key key, const Ints& fallback = {}) const;

  // These throw StillOpen for a symbol.
  [[nodiscard]] Scalar number(Key key) const;
  [[nodiscard]] std::int64_t integer(Key key) const;
  [[nodiscard]] std::int64_t integer(Key key, std::int64_t fallback) const {
    return has(key) ? integer(key) : fallback;
  }
  [[nodiscard]] double real(Key key) const { return number(key).as<double>(); }
  [[nodiscard]] double real(Key key, double fallback) const {
    return has(key) ? real(key) : fallback;
  }
  [[nodiscard]] bool flag(Key key, bool fallback = false) const {
    return has(key) ? number(key).as<bool>() : fallback;
  }
  [[nodiscard]] Integers integers(Key key, const Integers& fallback = {}) const;
  [[nodiscard]] std::vector<double> reals(Key key) const;
  [[nodiscard]] std::string_view text(Key key, std::string_view fallback = {}) const;
  /// An axis of the first argument, made non-negative. As in PyTorch, rank 0 counts as rank 1.
  [[nodiscard]] int axis(Key key, std::int64_t fallback = 0) const;

  /// The type that the file declares for a result.
  [[nodiscard]] const Type& type(std::size_t result = 0) const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] bool wants(std::size_t result) const {
    return result < results.size() && results[result].is_computed();
  }
};

/// The conversions behind Node::operator[] and Node::number().
Tensor tensor_of(const Argument& argument);
Scalar number_of(const Argument& argument);

/// For a batch norm or an instance norm: whether its flag, or else its name, says training.
bool uses_own_statistics(const Node& norm);

/// Computes a node's results. It may omit the unwanted ones, or leave them undefined.
using Meaning = std::function<Tensors(const Node&)>;

/// The results of `meaning`, in the dtypes and shapes that the file declares for them. The node is
/// deferred if `meaning` throws StillOpen.
Tensors evaluate(const Meaning& meaning, const Node& node);

/// For an op whose results share the memory of its first argument.
struct View {
  /// The first argument, updated so that the views have these values. If this is null, the results
  /// alias any argument where `shares` says so, and a write that would be visible through the alias
  /// is refused.
  Tensor (*write_back)(const Node&, const Tensors& results) = nullptr;
  /// For an op that only sometimes copies: whether this node shares memory.
  bool (*shares)(const Node&) = nullptr;
  /// The results after a write to the argument, for an op that must not run twice.
  Tensors (*refresh)(const Node&, const Tensors& results) = nullptr;
};

inline constexpr View untracked_view{.shares = [](const Node&) { return true; }};

struct Rule {
  using One = Tensor (*)(const Node&);
  using Several = Tensors (*)(const Node&);
  /// New values for arguments, keyed by their names.
  using Writes = std::vector<std::pair<const char*, Tensor>>;

  Rule(std::string_view ops, One meaning, View view = {})
      : ops(ops), meaning([meaning](const Node& n) { return Tensors{meaning(n)}; }), view(view) {}
  Rule(std::string_view ops, Several meaning, View view = {})
      : ops(ops), meaning(meaning), view(view) {}

  [[nodiscard]] Rule writing(Writes (*function)(const Node&)) && {
    writes = function;
    return std::move(*this);
  }

  /// The names of its ops, separated by spaces. A name without a dot is ATen's. A rule handles all
  /// overloads, and the variants that work in place or end in "_copy".
  std::string_view ops;
  Meaning meaning;
  View view;
  /// For an op that writes to arguments although its name does not say so.
  Writes (*writes)(const Node&) = nullptr;
};

/// The rule for Instruction::op, or null. Nodes with complex numbers use a separate table.
const Rule* find_rule(std::string_view op, bool is_complex = false);
/// The rule that a user has registered with register_torch_rule(). Empty if there is none.
Meaning custom_meaning(const std::string& op);

}  // namespace plait::torch
