// Deferring a rule (a function from an op's inputs to its outputs, written with other ops) until
// enough is known about its inputs. Importers use this for graphs with dynamic sizes.
#pragma once

#include <functional>
#include <string_view>
#include <variant>

#include "core/graph/op.hpp"

namespace plait {

/// What a rule must know before it can run, beyond the dtypes of its inputs.
enum class Needs : std::uint8_t {
  nothing,
  /// The rank of each input.
  ranks,
  /// The shape of each input.
  shapes,
  /// The same as `shapes`. It names the rules that also set DeferOptions::values.
  values,
  /// The shapes, and inputs that are not nodes of a Session's Graph. It suits a rule that calls
  /// grad() or reads the items of a sequence. The Graph still tries the rule to infer shapes.
  no_symbols,
  /// The elements of all inputs, as when they decide the shape of a result. The rule runs on the
  /// host, between two Plans.
  elements,
  /// The shapes, and a replay: the rule never runs while a Model's graph is being recorded.
  replay,
  /// The shapes, and the mode of the replaying Model. See in_training().
  mode,
};

struct DeferOptions {
  Needs needs = Needs::shapes;
  /// The positions of the inputs whose elements the rule reads, in addition to `needs`.
  std::vector<std::size_t> values{};
  /// For each result, whether the caller uses it. Empty means all. The rule may leave the other
  /// results undefined, and so may defer().
  std::vector<bool> wanted{};
  /// Plain attributes for the recorded node.
  Attributes attributes{};
};

/// It may be called several times, from any thread, and must capture no tensor of the graph.
using DeferredRule = std::function<Tensors(const Tensors& inputs)>;

/// A rule that captures nothing, because the node's attributes describe it in full. Equal nodes
/// therefore merge and share cached weights, and an exporter can write them back.
struct StatelessRule {
  /// The Op::name of its nodes, as a literal.
  std::string_view name;
  /// It gets ".op", DeferOptions::attributes, and ".wanted", which has a flag for each result.
  Tensors (*run)(Tensors inputs, Attributes attributes);
};

/// Whether defer() would run a rule at once. It lets a caller skip working out the result types.
bool can_run_now(const Tensors& inputs, const DeferOptions& options = {});

/// The results of `rule`. It runs at once if it can. Otherwise it is recorded as one node, and runs
/// at each replay that knows enough. Inputs may be undefined. Errors call the op `op`.
///
/// `results` gives the types of the outputs until the rule has run. A shape is kept only if a
/// single result is wanted and the rule waits for nothing but shapes; otherwise the rank is
/// unknown.
///
/// A recorded DeferredRule can be exported only with its sizes pinned, or with just a dynamic
/// batch.
Tensors defer(std::string_view op, Tensors inputs, const std::vector<Type>& results,
              std::variant<DeferredRule, StatelessRule> rule, DeferOptions options = {});

/// The first input in evaluation mode. In training mode, the one result of `rule`, which has the
/// same type.
Tensor in_training(std::string_view op, Tensors inputs, DeferredRule rule);

/// The inputs of a deferred node in the order in which defer() got them, up to the last defined
/// one.
Tensors deferred_inputs(const Call& call);

}  // namespace plait
