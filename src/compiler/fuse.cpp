#include "compiler/fuse.hpp"

#include <algorithm>
#include <set>

#include "ops/records.hpp"

namespace plait {
namespace {

/// Beyond this, fusing saves next to no traffic, and costs registers and compile time.
constexpr std::size_t most_nodes = 48;
constexpr int no_group = -1;

bool is_elementwise(const Tensor& x) { return x.node().op->is_scalar() || is_op(x, astype_op); }
bool fits_a_kernel(const Tensor& x) {
  return is_elementwise(x) || is_op(x, gather_op) || is_op(x, reduce_op);
}

class Fuser {
 public:
  Fuser(const Dag& graph, FixedNodes& fixed, const Limits& limits,
        const std::function<bool(const Tensor&)>& is_claimed)
      : limits_(limits) {
    std::unordered_set<const Node*> assigned;
    for (const Update& update : graph.updates) {
      if (update.value.defined()) assigned.insert(&update.value.node());
    }
    NodeMap<int> positions;
    for (const Tensor& x : topological_order(graph.roots())) {
      if (x.node().op == nullptr || fixed.contains(x)) continue;
      const auto position = static_cast<int>(entries_.size());
      positions.emplace(&x.node(), position);
      Entry entry{
          .node = x, .claimed = is_claimed(x), .reduction = is_op(x, reduce_op) ? x : Tensor()};
      for (const Tensor& input : x.node().inputs) {
        const auto found = positions.find(&input.node());
        if (found == positions.end()) continue;
        Entry& source = entries_[found->second];
        source.users.push_back(position);
        source.in_memory |= is_op(x, gather_op);
        if (is_elementwise(x) && source.reduction.defined() && input.shape() == x.shape())
          entry.reduction = source.reduction;
      }
      entries_.push_back(std::move(entry));
    }
    for (const Tensor& root : graph.roots()) {
      const auto found = positions.find(&root.node());
      if (found == positions.end()) continue;
      Entry& entry = entries_[found->second];
      entry.is_only_assigned = !entry.in_memory && assigned.contains(&root.node());
      entry.in_memory = true;
    }
  }

  std::vector<Group> run() && {
    // Backwards, so that of two claimed nodes that are added, the later takes the sum.
    for (int i = std::ssize(entries_); i-- > 0;) {
      if (entries_[i].claimed) grow_epilogue(i);
    }
    for (int i = std::ssize(entries_); i-- > 0;) {
      if (entries_[i].group == no_group) place(entries_[i]);
    }
    for (Group& group : groups_) std::ranges::sort(group.nodes, {}, id_of);
    std::ranges::sort(groups_, {}, [](const Group& group) { return id_of(group.root()); });
    return std::move(groups_);
  }

 private:
  struct Entry {
    Tensor node;
    bool claimed = false;
    /// The reduction that the node is, or is computed from element by element.
    Tensor reduction{};
    std::vector<int> users{};
    bool in_memory = false;
    /// It is in memory just because one variable is assigned it.
    bool is_only_assigned = false;
    int group = no_group;
  };

  static std::uint64_t id_of(const Tensor& x) { return x.node().id; }

  /// Takes the longest run of element-wise users from which only the last value escapes.
  void grow_epilogue(int anchor) {
    std::vector<int> taken{anchor};
    std::size_t closed = 1;
    Group group{
        .nodes = {entries_[anchor].node}, .claimed = true, .extent = entries_[anchor].node.shape()};
    std::set<int> frontier;
    while (!entries_[taken.back()].in_memory) {
      frontier.insert(entries_[taken.back()].users.begin(), entries_[taken.back()].users.end());
      if (frontier.empty()) break;
      const int next = frontier.extract(frontier.begin()).value();
      const Entry& entry = entries_[next];
      if (entry.group != no_group || !is_elementwise(entry.node) ||
          entry.node.shape() != group.extent || !has_room(group, entry.node))
        break;
      taken.push_back(next);
      group.nodes.push_back(entry.node);
      if (frontier.empty()) closed = taken.size();
    }
    group.nodes.resize(closed);
    for (std::size_t i = 0; i < closed; ++i)
      entries_[taken[i]].group = static_cast<int>(groups_.size());
    groups_.push_back(std::move(group));
  }

  /// Adds a node to the group of its users, or starts one.
  void place(Entry& entry) {
    const int shared = entry.users.empty() ? no_group : entries_[entry.users.front()].group;
    const auto is_shared = [&](int user) { return entries_[user].group == shared; };
    const bool is_inner = shared != no_group && std::ranges::all_of(entry.users, is_shared) &&
                          may_join(groups_[shared], entry);
    if (is_inner && !entry.in_memory) {
      entry.group = shared;
    } else if (is_inner && entry.is_only_assigned && may_store(groups_[shared], entry.node)) {
      groups_[entry.group = shared].assigned.push_back(entry.node);
    } else {
      entry.group = static_cast<int>(groups_.size());
      groups_.push_back({.nodes = {}, .extent = entry.node.shape()});
    }
    Group& group = groups_[entry.group];
    group.nodes.push_back(entry.node);
    if (is_op(entry.node, reduce_op)) {
      group.extent = input_of(entry.node, 0).shape();
      group.reduced = Call(entry.node).axes();
    }
  }

  [[nodiscard]] bool may_join(const Group& group, const Entry& entry) const {
    const Tensor& x = entry.node;
    if (group.claimed || !fits_a_kernel(group.nodes.front()) || !fits_a_kernel(x) ||
        !has_room(group, x))
      return false;
    if (is_op(x, reduce_op) && !group.assigned.empty()) return false;
    if (is_op(x, reduce_op))
      return suits(group, x) || (group.reduced.empty() && x.shape() == group.extent);
    // Something smaller would be computed many times over, unless it is a value for each row.
    return x.size() == element_count(group.extent) ||
           (entry.reduction.defined() && suits(group, entry.reduction));
  }

  [[nodiscard]] bool may_store(Group group, const Tensor& x) const {
    group.assigned.push_back(x);
    return group.reduced.empty() && x.node().op->is_scalar() && x.shape() == group.extent &&
           has_room(group, x);
  }

  static bool suits(const Group& group, const Tensor& reduction) {
    return input_of(reduction, 0).shape() == group.extent &&
           (group.reduced.empty() || group.reduced == Call(reduction).axes());
  }

  [[nodiscard]] bool has_room(const Group& group, const Tensor& x) const {
    Tensors nodes = group.nodes;
    nodes.push_back(x);
    std::set<const Node*> loaded;
    std::size_t gathered = 0;
    for (const Tensor& node : nodes) {
      for (const Tensor& input : node.node().inputs) {
        if (is_op(node, gather_op)) {
          ++gathered;
        } else if (!uniform_value(input)) {
          loaded.insert(&input.node());
        }
      }
    }
    for (const Tensor& node : nodes) loaded.erase(&node.node());
    return nodes.size() <= most_nodes &&
           loaded.size() + gathered + group.assigned.size() < limits_.kernel_buffers;
  }

  Limits limits_;
  std::vector<Entry> entries_;
  std::vector<Group> groups_;
};

}  // namespace

bool Group::contains(const Tensor& x) const {
  return std::ranges::any_of(nodes, [&](const Tensor& node) { return same_node(node, x); });
}

std::vector<Group> fuse(const Dag& graph, FixedNodes& fixed, const Limits& limits,
                        const std::function<bool(const Tensor&)>& is_claimed) {
  return Fuser(graph, fixed, limits, is_claimed).run();
}

}  // namespace plait
