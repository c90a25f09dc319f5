#include "compiler/lowering/fuse.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "ops/records.hpp"

namespace plait {
namespace {

/// Beyond this, fusing saves next to no traffic, and costs registers and compile time.
constexpr std::size_t most_nodes = 48;

bool is_among(const Tensors& list, const Tensor& x) {
  return std::ranges::any_of(list, std::bind_front(same_node, x));
}

bool is_elementwise(const Tensor& x) { return x.node().op->is_scalar() || is_op(x, astype_op); }
bool fits_a_kernel(const Tensor& x) {
  return is_elementwise(x) || is_op(x, gather_op) || is_op(x, reduce_op);
}

/// Whether `x` is a few steps from a tensor of bytes, as when it dequantises them. Taking those
/// steps again is cheaper than storing floats.
bool widens_bytes(const Tensor& x, int steps = 3) {
  if (steps == 0 || !x.node().is_recorded()) return false;
  if (is_op(x, astype_op))
    return bit_width(input_of(x, 0).dtype()) == 8 && x.dtype() == DType::float32;
  return (is_op(x, subtract_op) || is_op(x, multiply_op)) && uniform_value(input_of(x, 1)) &&
         widens_bytes(input_of(x, 0), steps - 1);
}

bool are_last(const std::vector<std::int64_t>& axes, const Shape& shape) {
  return axes.front() + std::ssize(axes) == std::ssize(shape);
}
bool is_along_rows(const Tensor& reduction) {
  return reduction.defined() && are_last(Call(reduction).axes(), reduction.shape());
}

class Fuser {
 public:
  Fuser(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed)
      : target_(claimed.target()), limits_(target_.limits()) {
    const auto assigned = graph.assigned_values();
    for (const Tensor& x : fixed.ops_to_run(graph.roots())) {
      const auto position = static_cast<int>(entries_.size());
      positions_.emplace(&x.node(), position);
      Entry entry{.node = x,
                  .claimed = claimed.contains(x),
                  .reduction = is_op(x, reduce_op) ? x : Tensor()};
      for (const Tensor& input : x.node().inputs) {
        Entry* const source = entry_of(input);
        if (source == nullptr) continue;
        source->users.push_back(position);
        source->is_gathered |= is_op(x, gather_op);
        source->in_memory |= source->is_gathered;
        if (is_elementwise(x) && source->reduction.defined() && input.shape() == x.shape())
          entry.reduction = source->reduction;
      }
      entries_.push_back(std::move(entry));
    }
    for (const Tensor& root : graph.roots()) {
      Entry* const entry = entry_of(root);
      if (entry == nullptr) continue;
      entry->is_only_assigned = !entry->in_memory && assigned.contains(&root.node());
      entry->in_memory = true;
    }
  }

  std::vector<Group> run() && {
    // Backwards, so that when two claimed nodes are added, the later one fuses the sum.
    for (int i = std::ssize(entries_); i-- > 0;) {
      if (entries_[i].claimed) grow_epilogue(i);
    }
    if (limits_.is_bound_by_traffic) trace_origins();
    for (int i = std::ssize(entries_); i-- > 0;) {
      if (entries_[i].groups.empty()) place(entries_[i]);
    }
    for (Group& group : groups_) std::ranges::sort(group.nodes, {}, id_of);
    std::ranges::sort(groups_, {}, [](const Group& group) { return id_of(group.root()); });
    return std::move(groups_);
  }

 private:
  struct Entry {
    Tensor node;
    bool claimed = false;
    /// The node itself if it is a reduction, or else the one that it follows from element-wise.
    Tensor reduction{};
    std::vector<int> users{};
    bool in_memory = false;
    /// A gather reads it, so an earlier launch has to store it.
    bool is_gathered = false;
    /// It is in memory only because it is assigned to one variable.
    bool is_only_assigned = false;
    /// It reaches memory however the other nodes are grouped.
    bool is_stored_anyway = false;
    /// The single tensor of its size from which it can be recomputed, if that is stored anyway.
    Tensor origin{};
    /// It follows from reductions along its own rows, which its kernel could compute too.
    bool ends_rows = false;
    /// The groups that compute it.
    std::vector<int> groups{};
  };

  static std::uint64_t id_of(const Tensor& x) { return x.node().id; }

  /// Null for a node that no launch computes.
  Entry* entry_of(const Tensor& x) {
    const auto found = positions_.find(&x.node());
    return found == positions_.end() ? nullptr : &entries_[found->second];
  }

  /// A group runs at the position of its root. Before sorting, that is a kernel's first node.
  [[nodiscard]] std::uint64_t time_of(int group) const {
    const Group& own = groups_[group];
    return id_of(own.claimed ? own.nodes.back() : own.nodes.front());
  }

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
      if (!entry.groups.empty() || !is_elementwise(entry.node) ||
          entry.node.shape() != group.extent || !has_room(group, entry.node) ||
          !target_.may_follow(Call(group.nodes.front()), entry.node))
        break;
      taken.push_back(next);
      group.nodes.push_back(entry.node);
      if (frontier.empty()) closed = taken.size();
    }
    group.nodes.resize(closed);
    for (std::size_t i = 0; i < closed; ++i)
      entries_[taken[i]].groups = {static_cast<int>(groups_.size())};
    groups_.push_back(std::move(group));
  }

  /// Adds a node to the groups of its users, or starts one.
  void place(Entry& entry) {
    std::vector<int> readers = groups_using(entry);
    if (readers.size() == 1 && may_join(groups_[readers[0]], entry)) {
      if (!entry.in_memory) return join(entry, readers[0]);
      if (entry.is_only_assigned && groups_[readers[0]].reduced.empty() &&
          entry.node.node().op->is_scalar() && entry.node.shape() == groups_[readers[0]].extent &&
          may_store(groups_[readers[0]], entry.node))
        return store(entry, readers[0]);
    }
    if (!entry.in_memory && widens_bytes(entry.node) &&
        std::ranges::all_of(readers, [&](int group) { return may_join(groups_[group], entry); })) {
      for (const int group : readers) join(entry, group);
      return;
    }
    if (limits_.is_bound_by_traffic && !entry.is_gathered) {
      recompute(entry, readers);
      if (readers.empty() && !entry.in_memory) return;
      if (const std::optional<int> storer = group_to_store(entry, readers))
        return store(entry, *storer);
    }
    groups_.push_back({.nodes = {}, .extent = entry.node.shape()});
    join(entry, static_cast<int>(groups_.size()) - 1);
  }

  /// The groups that use the node, the earliest first.
  [[nodiscard]] std::vector<int> groups_using(const Entry& entry) const {
    std::vector<int> groups;
    for (const int user : entry.users)
      std::ranges::copy(entries_[user].groups, std::back_inserter(groups));
    std::ranges::sort(groups, {}, [&](int group) { return time_of(group); });
    groups.erase(std::ranges::unique(groups).begin(), groups.end());
    return groups;
  }

  void join(Entry& entry, int index) {
    entry.groups.push_back(index);
    Group& group = groups_[index];
    group.nodes.push_back(entry.node);
    if (is_op(entry.node, reduce_op)) {
      group.extent = input_of(entry.node, 0).shape();
      group.reduced = Call(entry.node).axes();
    }
  }

  void store(Entry& entry, int group) {
    groups_[group].stored.push_back(entry.node);
    join(entry, group);
  }

  [[nodiscard]] bool may_join(const Group& group, const Entry& entry) const {
    const Tensor& x = entry.node;
    if (group.claimed || !fits_a_kernel(group.nodes.front()) || !fits_a_kernel(x) ||
        !has_room(group, x))
      return false;
    if (is_op(x, reduce_op) && !group.stored.empty() && !limits_.is_bound_by_traffic) return false;
    if (is_op(x, reduce_op))
      return suits(group, x) || (group.reduced.empty() && x.shape() == group.extent);
    // A smaller node would be computed many times over, unless it has one value for each row.
    return x.size() == element_count(group.extent) ||
           (entry.reduction.defined() && suits(group, entry.reduction));
  }

  [[nodiscard]] bool may_store(Group group, const Tensor& x) const {
    group.stored.push_back(x);
    return has_room(group, x);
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
           loaded.size() + gathered + group.stored.size() < limits_.kernel_buffers;
  }

  // Trading arithmetic for traffic.

  bool is_stored_anyway(const Tensor& x) {
    const Entry* const entry = entry_of(x);
    return entry == nullptr || entry->is_stored_anyway;
  }

  /// Adds to `sources` the tensors that a kernel has to load for those inputs of `x` that have
  /// `size` elements, apart from the input `except`.
  void add_sources(const Tensor& x, std::int64_t size, const Tensor& except, Tensors& sources) {
    for (const Tensor& input : x.node().inputs) {
      if (input.size() != size || uniform_value(input) || same_node(input, except)) continue;
      const Entry* const entry = entry_of(input);
      const Tensor& source = entry != nullptr && entry->origin.defined() ? entry->origin : input;
      if (!is_among(sources, source)) sources.push_back(source);
    }
  }

  Tensors sources_of(const Tensor& x) {
    Tensors sources;
    add_sources(x, x.size(), x, sources);
    return sources;
  }

  /// Runs while only claimed nodes and their epilogues have groups.
  void trace_origins() {
    const auto stands_apart = [](const Entry& entry) {
      return !fits_a_kernel(entry.node) || !entry.groups.empty();
    };
    for (Entry& entry : entries_) {
      entry.is_stored_anyway =
          entry.in_memory || stands_apart(entry) ||
          std::ranges::any_of(entry.users, [&](int user) { return stands_apart(entries_[user]); });
      if (!entry.groups.empty() || !is_elementwise(entry.node)) continue;
      entry.ends_rows = std::ranges::any_of(entry.node.node().inputs, [&](const Tensor& input) {
        const Entry* const source = entry_of(input);
        return source != nullptr && source->users.size() == 1 &&
               (source->ends_rows || is_along_rows(source->reduction));
      });
      const Tensors sources = sources_of(entry.node);
      if (sources.size() == 1 && is_stored_anyway(sources[0])) entry.origin = sources[0];
    }
  }

  /// Lets groups recompute the node where that moves less memory than loading it, as the backward
  /// pass of a batch norm does with the ReLU after it. Such groups are removed from `readers`.
  void recompute(Entry& entry, std::vector<int>& readers) {
    const Tensor& x = entry.node;
    if (!is_elementwise(x) || entry.reduction.defined()) return;
    const Tensors sources = sources_of(x);
    if (!std::ranges::all_of(sources, [&](const Tensor& y) { return is_stored_anyway(y); })) return;

    const auto can = [&](int group) { return may_join(groups_[group], entry); };
    const auto further_loads = [&](int group) {
      Tensors loaded;
      for (const Tensor& y : groups_[group].nodes) add_sources(y, x.size(), x, loaded);
      return std::ranges::count_if(sources, [&](const Tensor& y) { return !is_among(loaded, y); });
    };
    // Only kernels are counted, since a concat may have any number of inputs.
    const auto all_loads = [&] {
      std::int64_t loads = 0;
      for (const int group : readers) loads += further_loads(group);
      return loads;
    };
    // Storing the node would cost one write, and a load in each reader.
    const bool is_never_stored = !entry.in_memory && std::ranges::all_of(readers, can) &&
                                 all_loads() <= std::ssize(readers) + 1;
    std::erase_if(readers, [&](int group) {
      const bool computes = is_never_stored || (can(group) && further_loads(group) == 0);
      if (computes) join(entry, group);
      return computes;
    });
  }

  /// An existing group that can also compute the node, and store it in time for all `readers`.
  std::optional<int> group_to_store(const Entry& entry, const std::vector<int>& readers) {
    const Tensor& x = entry.node;
    std::vector<int> candidates(readers.begin(), readers.begin() + (readers.empty() ? 0 : 1));
    // Reductions of one tensor share their pass over it.
    if (const Entry* input = is_op(x, reduce_op) ? entry_of(input_of(x, 0)) : nullptr) {
      std::ranges::copy_if(groups_using(*input), std::back_inserter(candidates),
                           [&](int group) { return !groups_[group].reduced.empty(); });
    }
    for (const int index : candidates) {
      const Group& group = groups_[index];
      const bool is_in_time = readers.empty() || time_of(index) <= time_of(readers.front());
      if (is_in_time && may_join(group, entry) && may_store(group, x) && gains(group, entry))
        return index;
    }
    return std::nullopt;
  }

  /// Whether this group can store the node without an extra pass over memory for either of them.
  static bool gains(const Group& group, const Entry& entry) {
    if (!entry.reduction.defined()) {
      return entry.node.shape() == group.extent &&
             (!entry.ends_rows || group.reduced.empty() || are_last(group.reduced, group.extent));
    }
    if (!suits(group, entry.reduction)) return false;
    // A kernel that maps a whole tensor should not wait for sums over its outer axes.
    return is_along_rows(entry.reduction) ||
           (!group.reduced.empty() && group.nodes.front().shape() == entry.node.shape());
  }

  const Target& target_;
  Limits limits_;
  std::vector<Entry> entries_;
  NodeMap<int> positions_;
  std::vector<Group> groups_;
};

}  // namespace

bool Group::contains(const Tensor& x) const { return is_among(nodes, x); }

std::vector<Group> fuse(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed) {
  return Fuser(graph, fixed, claimed).run();
}

}  // namespace plait
