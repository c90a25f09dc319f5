// Nodes that look alike, and where few values are alive, are candidates for the ends of a block's
// instances. A walk goes back from all of those ends in lockstep. What it finds equal is the block,
// and where the instances differ, the block has an input.
//
// Only "data" nodes pass between segments: those that depend on the elements of an input. Each
// segment repeats the shape arithmetic and the work on weights that it needs, and so folds them.
#include "compiler/passes/repeats.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

#include "core/tensor/sequence.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

constexpr std::size_t fewest_instances = 3;
/// A smaller block would spend much of its time on being called.
constexpr std::size_t fewest_block_nodes = 12;
/// Each value that passes from one instance to the next is stored, which may prevent a fusion.
constexpr std::size_t most_carried_values = 2;
/// How many nodes, going back from an end, must look alike.
constexpr int likeness_depth = 8;
constexpr std::size_t most_candidates = 4;
/// Enough for an encoder and a decoder, with a few stages each.
constexpr int most_nested_splits = 3;

/// One node of the block, in each instance.
using Column = Tensors;

bool is_shared(const Column& column) {
  return std::ranges::all_of(column, [&](const Tensor& x) { return same_node(x, column.back()); });
}

/// Exporters write an identity for each further use of a value that they have merged.
const Tensor& past_identities(const Tensor& x) {
  const Tensor* source = &x;
  while (is_op(*source, identity_op) && !source->node().blocks_grad)
    source = source->node().inputs.data();
  return *source;
}

bool have_equal_types(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

bool are_equal_constants(const Tensor& a, const Tensor& b) {
  if (!a.node().has_data() || !b.node().has_data() || a.is_gpu() || b.is_gpu() ||
      !have_equal_types(a, b) || a.strides() != b.strides())
    return false;
  if (a.size() == 0) return true;
  const auto [lowest, highest] = reach_of(a.shape(), a.strides());
  return lowest == 0 && std::memcmp(a.data(), b.data(), byte_size(a.dtype(), highest + 1)) == 0;
}

/// What the search knows about each node of a graph.
class Survey {
 public:
  struct Facts {
    std::size_t position = 0;
    bool is_input = false;
    bool is_data = false;
    /// Equal for nodes with the same op, attributes and number of operands.
    std::size_t operation = 0;
    /// Of a data node: the position of its last user, and how many users it has.
    std::size_t last_use = 0;
    int uses = 0;
    /// Of an op with several results: the nodes that pick them. They stay in its segment.
    Tensors results{};
  };

  explicit Survey(const Dag& graph) {
    for (const Tensor& x : graph.inputs) facts_[&x.node()] = {.is_input = true, .is_data = true};
    const auto is_leaf = [this](const Node& x) { return x.has_data() || facts_.contains(&x); };
    order_ = topological_order(graph.outputs, is_leaf);
    std::unordered_map<std::string, std::size_t> operations;
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const Node& node = order_[i].node();
      Facts& own = facts_[&node];
      own.position = i;
      if (own.is_input || !node.is_recorded()) continue;
      Key key;
      key << node.op << node.blocks_grad << node.inputs.size() << node.attributes;
      own.operation = operations.try_emplace(key.str(), operations.size() + 1).first->second;
      for (const Tensor& operand : node.inputs) {
        Facts& used = facts_.at(&past_identities(operand).node());
        own.is_data |= used.is_data && node.op != &shape_of_op;
        used.last_use = i;
        // An op with several results is likely to use its operand several times.
        if (node.op != &shape_of_op) used.uses += is_sequence(order_[i]) ? 2 : 1;
        if (node.op == &item_op) used.results.push_back(order_[i]);
      }
    }
  }

  const Facts& operator[](const Tensor& x) const { return facts_.at(&x.node()); }

  /// Calls `enter` on `roots`, and then on the operands and picked results of each op for which it
  /// returns true.
  template <class Enter>
  void walk(Tensors roots, const Enter& enter) const {
    while (!roots.empty()) {
      const Tensor x = past_identities(roots.back());
      roots.pop_back();
      const Facts& own = (*this)[x];
      if (own.is_input || !x.node().is_recorded() || !enter(x)) continue;
      roots.insert(roots.end(), x.node().inputs.begin(), x.node().inputs.end());
      roots.insert(roots.end(), own.results.begin(), own.results.end());
    }
  }

  /// Groups of similar nodes that have several users, which makes a Plan store them anyway. The
  /// groups with the fewest live values around their nodes come first.
  [[nodiscard]] std::vector<Tensors> candidate_ends() const {
    struct Group {
      Tensors nodes;
      std::size_t live_values = 0;
    };
    std::map<std::string, Group> groups;
    std::vector<std::size_t> deaths(order_.size());
    std::size_t live_values = 0;
    for (const Tensor& x : order_) {
      const Facts& own = (*this)[x];
      live_values -= deaths[own.position];
      if (!own.is_data || own.is_input) continue;
      if (own.last_use > own.position) {
        ++live_values;
        ++deaths[own.last_use];
      }
      if (is_sequence(x)) continue;
      Group& group = groups[likeness(x)];
      // The last instance's result may have a single user.
      if (own.uses < 2 && group.nodes.empty()) continue;
      group.nodes.push_back(x);
      group.live_values += live_values;
    }
    std::vector<std::tuple<double, std::size_t, const Tensors*>> ranked;
    for (const auto& [nodes, live] : std::views::values(groups)) {
      if (nodes.size() < fewest_instances) continue;
      ranked.emplace_back(static_cast<double>(live) / static_cast<double>(nodes.size()),
                          (*this)[nodes.front()].position, &nodes);
    }
    std::ranges::sort(ranked);
    std::vector<Tensors> best;
    for (const auto& each : std::views::take(ranked, most_candidates))
      best.push_back(*std::get<const Tensors*>(each));
    return best;
  }

 private:
  /// Describes x and the nodes behind it, following the youngest data operand of each.
  [[nodiscard]] std::string likeness(Tensor x) const {
    Key key;
    for (int depth = 0; depth < likeness_depth && !(*this)[x].is_input; ++depth) {
      key << (*this)[x].operation;
      Tensor youngest;
      for (const Tensor& input : x.node().inputs) {
        const Tensor& operand = past_identities(input);
        if (!(*this)[operand].is_data) {
          key << operand.node().type.shape;
        } else if (!youngest.defined() || operand.node().id > youngest.node().id) {
          youngest = operand;
        }
      }
      x = youngest;
    }
    return key.str();
  }

  Tensors order_;
  NodeMap<Facts> facts_;
};

/// A graph as what comes before a repeated block, the block, and what comes after it.
struct Repeat {
  Dag before;
  Segment block;
  Dag after;
  std::size_t carried_values = 0;
  /// The data nodes that need not be compiled.
  std::size_t saved_nodes = 0;
};

/// Tries to match the instances that end at given nodes.
class BlockMatcher {
 public:
  /// `levels` has, for each node, the first of all candidate ends that depends on it. `ends` are
  /// those from `first_level` on.
  BlockMatcher(const Dag& graph, const Survey& survey, const NodeMap<std::size_t>& levels,
               std::size_t first_level, Column ends)
      : graph_(graph),
        survey_(survey),
        levels_(levels),
        first_level_(first_level),
        waiting_{std::move(ends)} {}

  std::optional<Repeat> run() && {
    weights_.instances = waiting_.front().size();
    while (!waiting_.empty()) {
      const Column column = std::move(waiting_.back());
      waiting_.pop_back();
      if (!match(column)) return std::nullopt;
    }
    if (block_nodes_ < fewest_block_nodes || !connect_inputs()) return std::nullopt;
    connect_outputs();
    const auto passes_sequence = [](const Tensors& x) {
      return std::ranges::any_of(x, is_sequence);
    };
    const Dag& block = repeat_.block.graph;
    if (passes_sequence(block.inputs) || passes_sequence(repeat_.after.inputs) ||
        passes_sequence(block.outputs) || repeat_.carried_values > most_carried_values)
      return std::nullopt;
    repeat_.saved_nodes = block_nodes_ * (weights_.instances - 1);
    repeat_.block.weights = std::make_shared<const BlockWeights>(std::move(weights_));
    return std::move(repeat_);
  }

 private:
  struct Member {
    std::size_t instance;
    const Column* column;
  };

  /// Makes the column a node, a variable or an input of the block. False if it can be none.
  bool match(const Column& found) {
    const Tensor& last = found.back();
    const auto all = [&](const auto& holds) { return std::ranges::all_of(found, holds); };
    if (last.node().has_data())
      return all(
          [&](const Tensor& x) { return same_node(x, last) || are_equal_constants(x, last); });
    const auto [known, is_new] = columns_.try_emplace(&last.node(), found);
    const Column& column = known->second;
    if (!is_new) return std::ranges::equal(found, column, same_node);
    const bool is_data = survey_[last].is_data;
    if (!all([&](const Tensor& x) { return survey_[x].is_data == is_data; })) return false;
    if (!is_data && last.node().is_reading()) return match_variables(column);

    if (!is_one_operation(column) || (is_data && (is_shared(column) || !is_inside(column)))) {
      inputs_.push_back(&column);
      return is_data;
    }
    // Convolutions keep their channels last, and would have to transpose at each end.
    if (is_op(last, convolution_op) && last.node().inputs[1].node().type.shape.size() > 3)
      return false;
    for (std::size_t i = 0; is_data && i < column.size(); ++i)
      members_.try_emplace(&column[i].node(), Member{i, &column});
    block_nodes_ += is_data ? 1 : 0;
    for (std::size_t i = 0; i < last.node().inputs.size(); ++i) {
      Column& operands = waiting_.emplace_back();
      for (const Tensor& x : column) operands.push_back(past_identities(x.node().inputs[i]));
    }
    const std::size_t results = survey_[last].results.size();
    if (!all([&](const Tensor& x) { return survey_[x].results.size() == results; })) return false;
    for (std::size_t i = 0; i < results; ++i) {
      Column& picked = waiting_.emplace_back();
      for (const Tensor& x : column) picked.push_back(survey_[x].results[i]);
    }
    return true;
  }

  bool match_variables(const Column& column) {
    Tensors variables;
    for (const Tensor& x : column) {
      if (!x.node().is_reading() || !have_equal_types(x, column.back())) return false;
      variables.push_back(x.node().source);
    }
    const auto [known, is_new] =
        weights_.variables.try_emplace(&variables.back().node(), variables);
    return is_new || std::ranges::equal(known->second, variables, same_node);
  }

  [[nodiscard]] bool is_one_operation(const Column& column) const {
    const std::size_t operation = survey_[column.back()].operation;
    return operation != 0 && std::ranges::all_of(column, [&](const Tensor& x) {
             return survey_[x].operation == operation;
           });
  }

  /// The first instance has no end before it, so the others tell how far back it goes.
  [[nodiscard]] bool is_inside(const Column& column) const {
    for (std::size_t i = 1; i < column.size(); ++i) {
      if (levels_.at(&column[i].node()) != first_level_ + i) return false;
    }
    return true;
  }

  /// Makes `x` available to later segments, if the block or the segment before it computes it.
  bool pass_on(const Tensor& x) {
    const auto member = members_.find(&x.node());
    if (member != members_.end()) {
      const Column& column = *member->second.column;
      if (!passed_.insert(&column.back().node()).second) return true;
      repeat_.block.graph.outputs.push_back(column.back());
      for (std::size_t i = 0; i < column.size(); ++i)
        repeat_.block.calls[i].outputs.push_back(column[i]);
      return true;
    }
    if (!survey_[x].is_data || !earlier_.contains(&x.node())) return false;
    if (passed_.insert(&x.node()).second) repeat_.before.outputs.push_back(x);
    return true;
  }

  /// False if an instance would need something that can only be computed after it.
  bool connect_inputs() {
    bool is_ordered = true;
    const auto add_earlier = [&](const Tensor& x) {
      is_ordered &= !members_.contains(&x.node());
      return is_ordered && earlier_.insert(&x.node()).second;
    };
    repeat_.before.inputs = graph_.inputs;
    repeat_.block.calls.resize(weights_.instances);
    for (const Column* column : inputs_) {
      repeat_.block.graph.inputs.push_back(column->back());
      repeat_.carried_values += members_.contains(&column->back().node()) ? 1 : 0;
      for (std::size_t i = 0; const Tensor& x : *column) {
        if (const auto member = members_.find(&x.node()); member != members_.end()) {
          is_ordered &= member->second.instance < i;
        } else {
          survey_.walk({x}, add_earlier);
        }
        pass_on(x);
        repeat_.block.calls[i++].inputs.push_back(x);
      }
    }
    return is_ordered;
  }

  void connect_outputs() {
    Dag& after = repeat_.after;
    after.inputs = graph_.inputs;
    for (const Tensor& output : graph_.outputs) {
      const Tensor& x = past_identities(output);
      if (!pass_on(x)) after.outputs.push_back(x);
    }
    std::unordered_set<const Node*> seen;
    survey_.walk(after.outputs, [&](const Tensor& x) {
      if (!seen.insert(&x.node()).second) return false;
      if (!pass_on(x)) return true;
      after.inputs.push_back(x);
      return false;
    });
  }

  const Dag& graph_;
  const Survey& survey_;
  const NodeMap<std::size_t>& levels_;
  std::size_t first_level_;
  std::vector<Column> waiting_;
  /// Keyed by their nodes of the last instance.
  NodeMap<Column> columns_;
  std::vector<const Column*> inputs_;
  /// The data nodes of all instances.
  NodeMap<Member> members_;
  std::size_t block_nodes_ = 0;
  BlockWeights weights_;
  /// The nodes that the segment before the block computes.
  std::unordered_set<const Node*> earlier_;
  std::unordered_set<const Node*> passed_;
  Repeat repeat_;
};

/// The longest run of instances of one size that end at consecutive `ends`, if they match.
std::optional<Repeat> repeat_ending_at(const Dag& graph, const Survey& survey,
                                       const Tensors& ends) {
  NodeMap<std::size_t> levels;
  std::vector<std::size_t> sizes(ends.size());
  std::size_t first = 0;
  std::size_t count = 0;
  for (std::size_t level = 0, start = 0; level < ends.size(); ++level) {
    survey.walk({ends[level]}, [&](const Tensor& x) {
      const bool is_new = levels.try_emplace(&x.node(), level).second;
      sizes[level] += is_new && survey[x].is_data ? 1 : 0;
      return is_new;
    });
    // The size of a run's first instance includes whatever comes before it.
    if (level > 0 && sizes[level] != sizes[level - 1]) start = level - 1;
    if (level + 1 - start > count) std::tie(first, count) = std::pair(start, level + 1 - start);
  }
  // The first instance may also compute something that all the others use.
  for (std::size_t skipped = 0; skipped < 2 && count >= fewest_instances + skipped; ++skipped) {
    const Column run(ends.begin() + first + skipped, ends.begin() + first + count);
    if (auto repeat = BlockMatcher(graph, survey, levels, first + skipped, run).run())
      return repeat;
  }
  return std::nullopt;
}

std::optional<Repeat> best_repeat(const Dag& graph) {
  const Survey survey(graph);
  std::optional<Repeat> best;
  for (const Tensors& ends : survey.candidate_ends()) {
    std::optional<Repeat> repeat = repeat_ending_at(graph, survey, ends);
    if (repeat && (!best || std::tie(repeat->carried_values, best->saved_nodes) <
                                std::tie(best->carried_values, repeat->saved_nodes)))
      best = std::move(repeat);
  }
  return best;
}

/// Without the inputs that it does not use, whose shapes would only make it compile more often.
Dag without_unused_inputs(Dag graph) {
  std::unordered_set<const Node*> unused;
  for (const Tensor& x : graph.inputs) unused.insert(&x.node());
  const auto is_leaf = [&](const Node& x) { return x.has_data() || unused.erase(&x) > 0; };
  topological_order(graph.outputs, is_leaf);
  std::erase_if(graph.inputs, [&](const Tensor& x) { return unused.contains(&x.node()); });
  return graph;
}

void append_segments(Repeat repeat, int splits_left, std::vector<Segment>& parts) {
  const auto append = [&](const Dag& graph) {
    if (graph.outputs.empty()) return;
    if (std::optional<Repeat> inner = splits_left > 0 ? best_repeat(graph) : std::nullopt)
      return append_segments(std::move(*inner), splits_left - 1, parts);
    const Dag used = without_unused_inputs(graph);
    parts.push_back({used, {{used.inputs, used.outputs}}});
  };
  append(repeat.before);
  parts.push_back(std::move(repeat.block));
  append(repeat.after);
}

}  // namespace

std::optional<Segments> split_at_repeats(const Dag& graph) {
  if (!graph.updates.empty() || !graph.effects.empty() ||
      std::ranges::any_of(graph.inputs, is_sequence) ||
      std::ranges::any_of(graph.outputs, is_sequence))
    return std::nullopt;
  std::optional<Repeat> repeat = best_repeat(graph);
  if (!repeat) return std::nullopt;
  Segments segments;
  std::ranges::transform(graph.outputs, std::back_inserter(segments.outputs), past_identities);
  append_segments(std::move(*repeat), most_nested_splits, segments.parts);
  return segments;
}

}  // namespace plait
