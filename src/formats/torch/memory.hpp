// PyTorch's tensors share memory and are written in place, whereas plait's are immutable values. So
// a write to a view produces a new value of its base, and the other views are recomputed when they
// are next read.
#pragma once

#include <deque>

#include "formats/torch/rule.hpp"

namespace plait::torch {

class Memory {
  struct Entry;

 public:
  /// One of PyTorch's tensors.
  struct Place {
    Entry* entry = nullptr;
    std::size_t index = 0;
  };

  /// A tensor with memory of its own.
  Place allocate(Tensor value);
  /// A result of `op` that aliases `bases` in a way that is not tracked. It is an error to write to
  /// it, or to read it after a write to one of the bases.
  Place allocate_alias(Tensor value, const std::vector<Place>& bases, const std::string& op);
  /// The results of a node that is a view of `base`, which is its first argument.
  std::vector<Place> view(Place base, const Rule& rule, Node node);

  static Tensor read(Place place);
  static void write(Place place, Tensor value);

 private:
  struct Entry {
    Tensors values;
    /// The entry that owns the memory.
    Entry* root = nullptr;
    /// For a root, the number of writes so far. For a view, the root's version when the view was
    /// computed.
    std::uint64_t version = 0;
    // Only for a view.
    Place base{};
    const Rule* rule = nullptr;
    Node node{};
    bool has_gradient = true;
    // Only for allocate_alias(): the roots of the bases, each with its version at that time.
    std::vector<std::pair<const Entry*, std::uint64_t>> aliased{};
  };

  [[noreturn]] static void fail_untracked(const Entry& alias);

  std::deque<Entry> entries_;
};

/// The result of overwriting `old` outside autograd: it has the elements of `value`, but its
/// gradient flows to `old`.
Tensor overwritten(const Tensor& old, const Tensor& value);

}  // namespace plait::torch
