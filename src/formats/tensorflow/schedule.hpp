// The order of a graph's nodes, and the branches and loops that TensorFlow 1 expresses with Switch
// and Merge. A node runs only if the Switches before it let their values through.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "formats/tensorflow/file.hpp"

namespace plait::tensorflow {

struct Guard {
  enum class Kind : std::uint8_t { if_false, if_true, loop };

  /// The predicate, or the loop's frame.
  std::string name;
  Kind kind = Kind::loop;

  auto operator<=>(const Guard&) const = default;
};

/// One cond or one while_loop. Its strings are References.
struct Construct {
  /// The inputs of a Merge: the false and the true value of a cond, or the initial and the next
  /// value of a loop.
  struct Join {
    int merge = 0;
    std::string first;
    std::string second;
  };

  /// As in Guard.
  std::string name;
  bool is_loop = false;
  std::string predicate{};
  std::vector<Join> joins{};
};

struct Schedule {
  /// An input that names no node is either a function's argument or an error, which the caller
  /// detects.
  explicit Schedule(const NodeDefs& nodes);

  /// The node that a reference names. Empty for a function's argument.
  [[nodiscard]] std::optional<int> find(std::string_view reference) const;

  struct ScheduledNode {
    std::set<Guard> guards;
    /// For a Merge or an Exit of a construct: the index of the construct, and the index among its
    /// joins.
    std::optional<std::pair<std::size_t, std::size_t>> join;
    /// One more than the highest index of an output that another node reads.
    std::size_t outputs_used = 0;
    bool is_used = false;
  };

  /// The file's order, as far as dependencies allow. The nodes that give a construct's results come
  /// after all the nodes inside it.
  std::vector<int> order;
  std::map<std::string_view, int> by_name;
  std::vector<ScheduledNode> steps;
  std::vector<Construct> constructs;
};

/// Whether the node's op is `op` or its "Ref" variant.
bool is_a(const proto::NodeDef& node, std::string_view op);

}  // namespace plait::tensorflow
