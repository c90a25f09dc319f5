// Define-then-run graphs, as in TensorFlow 1. A placeholder, a constant() and a Variable are nodes
// of a Graph, and so is the result of any op on a node. A node is a Tensor without data; a Session
// computes its value.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/model.hpp"

namespace plait {

namespace detail {
class GraphState;
struct Naming;
}  // namespace detail

/// A function of a SavedModel: its input and output nodes, by name.
struct Signature {
  TensorMap inputs;
  TensorMap outputs;
};

struct GraphSaveOptions {
  /// Saves only the nodes that these depend on. The default is the whole graph.
  Tensors outputs{};
  /// Fixes the unknown shapes of placeholders. A size given as `unknown_dim` stays dynamic.
  ShapeMap shapes{};
  /// For a diagram: values to show beside the nodes of these names.
  TensorMap values{};
};

/// A set of nodes, with their names and collections. It is a cheap, shared handle. Nodes can be
/// added from any thread, and are never removed. They keep working after the last handle is
/// destroyed, but can then not be looked up.
class Graph {
 public:
  Graph();
  explicit Graph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

  /// The node "scope/x", or in TensorFlow's syntax "scope/x:0". Throws, suggesting a similar name,
  /// if there is none.
  [[nodiscard]] Tensor get_tensor_by_name(std::string_view name) const;
  /// All nodes, in the order of creation.
  [[nodiscard]] Tensors nodes() const;

  /// Adds `node` to the named list `key`.
  void add_to_collection(const std::string& key, const Tensor& node) const;
  /// The nodes in the collection `key` whose names start with `scope`.
  [[nodiscard]] Tensors get_collection(std::string_view key, std::string_view scope = "") const;

  /// The signatures of the SavedModel that the graph was loaded from.
  [[nodiscard]] std::map<std::string, Signature> signatures() const;

  /// Writes the graph, in the format that the suffix selects: .pb and .pbtxt are a TensorFlow
  /// GraphDef, and .graphml and .dot are a diagram. A variable that came from a checkpoint or a
  /// module gets that value as its initialiser. A Session's values are not written. The file is
  /// replaced atomically.
  void save(const std::filesystem::path& path, const GraphSaveOptions& options = {}) const;

  bool operator==(const Graph& other) const { return state_ == other.state_; }
  /// For plait's internal use.
  [[nodiscard]] detail::GraphState& state() const { return *state_; }

 private:
  std::shared_ptr<detail::GraphState> state_;
};

/// The graph that new placeholders, constants and variables are added to: the graph of this
/// thread's innermost GraphScope, or else the global default graph.
Graph get_default_graph();
/// Replaces the global default graph with an empty one.
void reset_default_graph();

/// Whether x is a node of a Graph.
bool is_node(const Tensor& x);
/// The graph that `node` belongs to.
Graph graph_of(const Tensor& node);
/// The node's name, which includes its scopes and is unique in its graph: "layer/add_1".
const std::string& name_of(const Tensor& node);
/// The shape as far as it is known: sizes may be `unknown_dim`, and an unknown rank gives nullopt.
std::optional<Shape> static_shape(const Tensor& x);

struct LoadGraphOptions {
  /// Selects a graph of a SavedModel. The default is the one tagged "serve", or else the first.
  std::vector<std::string> tags{};
  /// Receives warnings about nodes that plait cannot run.
  Warn warn{};
};
/// Reads a TensorFlow GraphDef or MetaGraphDef, binary or text, or the folder of a SavedModel. A
/// SavedModel's variables start from their saved values, and a variable that is missing from its
/// checkpoint is an error. A node that plait cannot run is an error only in a run that needs it.
Graph load_graph(const std::filesystem::path& path, const LoadGraphOptions& options = {});

/// The base of the four scopes below. Each applies to this thread until it is destroyed.
class NodeScope {
 public:
  ~NodeScope();
  NodeScope(const NodeScope&) = delete;
  NodeScope& operator=(const NodeScope&) = delete;

 protected:
  NodeScope();

 private:
  std::unique_ptr<detail::Naming> outer_;
};

/// Changes get_default_graph(), and suspends the other scopes.
struct GraphScope : NodeScope {
  explicit GraphScope(Graph graph);
};
/// Prefixes the names of new nodes with "name/". A name that was used before gets a number.
struct NameScope : NodeScope {
  explicit NameScope(std::string_view name);
};

/// Whether get_variable() creates variables or finds existing ones.
enum class Reuse : std::uint8_t {
  /// As in the enclosing scope. Outside of any scope, get_variable() only creates.
  inherit,
  /// Only finds existing variables.
  yes,
  /// Finds a variable if it exists, and creates it otherwise.
  automatic,
};
/// A NameScope that also applies to get_variable(), which uses the name without any added number.
struct VariableScope : NodeScope {
  explicit VariableScope(std::string_view name, Reuse reuse = Reuse::inherit);
};
/// New nodes run after `nodes`, and see their assignments.
struct ControlDependencies : NodeScope {
  explicit ControlDependencies(const Tensors& nodes);
};

// In the functions below, `name` is prefixed with the current scopes, and gets a number if it is
// already taken. An empty name defaults to the name of the function.

/// An input of the graph. Without `shape`, a value of any shape may be fed.
Tensor placeholder(DType dtype, const std::optional<Shape>& shape = {}, std::string_view name = "");
/// An input whose value is `fallback` unless it is fed.
Tensor placeholder_with_default(const Tensor& fallback, const std::optional<Shape>& shape = {},
                                std::string_view name = "");
/// A value as a node, so that ops on it run only in a Session. An ordinary tensor can also be
/// combined with a node directly.
Tensor constant(const Tensor& value, std::string_view name = "");
/// A node with the value of x and the given name, which obeys the current ControlDependencies.
Tensor identity(const Tensor& x, std::string_view name = "");
/// As identity(), but no gradient flows through it.
Tensor stop_gradient(const Tensor& x, std::string_view name = "");
/// A node without a value, which runs all of `nodes`.
Tensor group(const Tensors& nodes, std::string_view name = "");

/// uniform() as a node, which draws new numbers in each run.
Tensor random_uniform(const Ints& shape, double low = 0, double high = 1,
                      DType dtype = DType::float32);
/// normal() as a node, which draws new numbers in each run.
Tensor random_normal(const Ints& shape, double mean = 0, double std = 1,
                     DType dtype = DType::float32);

struct VariableOptions {
  std::string name{};
  /// Whether minimize() updates it. A variable that is not floating-point is never trainable.
  bool trainable = true;
};
/// A node whose value each Session keeps from run to run. It has no value until its initializer()
/// has run. `initial` may be a node, whose shape must then be fully known.
///
/// A node sees an assignment if it depends on that assignment, through its inputs or through
/// ControlDependencies. A node that depends on no assignment sees the values from before the run.
struct Variable : Tensor {
  explicit Variable(const Tensor& initial, const VariableOptions& options = {});
};

struct GetVariableOptions {
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
  /// Returns the initial value. The default is Glorot uniform for floats, and zeros otherwise.
  std::function<Tensor(const Shape&, DType)> initializer{};
  bool trainable = true;
};
/// Creates or finds the variable `name` in the current VariableScope, as the scope's Reuse directs.
Tensor get_variable(std::string_view name, const GetVariableOptions& options = {});
/// The int64 variable "global_step", which starts at 0.
Tensor get_or_create_global_step();

/// The default graph's collection "variables", limited to names that start with `scope`.
Tensors global_variables(std::string_view scope = "");
/// As global_variables(), for the collection "trainable_variables".
Tensors trainable_variables(std::string_view scope = "");
/// The node that assigns a variable its initial value.
Tensor initializer(const Tensor& variable);
/// A node that runs the initializer() of each of `variables`.
Tensor variables_initializer(const Tensors& variables, std::string_view name = "");
/// variables_initializer() of global_variables().
Tensor global_variables_initializer();

/// A node that sets `variable` to `value` when it runs. Its result is the new value.
Tensor assign(const Tensor& variable, const TensorLike& value, std::string_view name = "");
/// As assign(), but adds `value` to the variable.
Tensor assign_add(const Tensor& variable, const TensorLike& value, std::string_view name = "");
/// As assign(), but subtracts `value` from the variable.
Tensor assign_sub(const Tensor& variable, const TensorLike& value, std::string_view name = "");

/// Nodes for the gradient of the sum of all elements of `ys` with respect to each of `xs`.
/// `grad_ys`, if given, weight the elements. A gradient is undefined if `ys` do not depend on its
/// x.
Tensors gradients(const Tensors& ys, const Tensors& xs, const Tensors& grad_ys = {});

/// A branch is called once, to build its nodes. The nodes run only if the branch is taken.
using Branch = std::function<Tensors()>;
/// The results of the branch that `predicate` selects. Both branches must return the same number of
/// results, with the same dtypes.
Tensors cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false);
/// The results of the first branch whose predicate is true, or else of `otherwise`. Python calls it
/// `case`.
Tensors case_(const std::vector<std::pair<Tensor, Branch>>& branches, const Branch& otherwise);

struct WhileOptions {
  /// For each loop value, the shape that it has in every iteration. The default is its first shape.
  std::vector<std::optional<Shape>> shape_invariants{};
  std::optional<std::int64_t> maximum_iterations{};
};
/// Starts from `initial`, and replaces the values with body(values) while condition(values) is
/// true. Both functions are called once, to build nodes.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                   const Tensors& initial, const WhileOptions& options = {});

/// A node with the value of x. Running it writes `message` and `data` to standard error.
Tensor print(const Tensor& x, const Tensors& data, const std::string& message = "");
/// A node without a value. Unless all of `condition` is true, it fails the run with an error that
/// shows `message` and `data`. A run that fails this way assigns nothing.
Tensor assert_that(const Tensor& condition, const Tensors& data = {},
                   const std::string& message = "");
/// A node with the value of x, which fails like assert_that() if x has a NaN or an infinity.
Tensor check_numerics(const Tensor& x, const std::string& message = "");

/// The node as a formula: "tanh(x @ w + b)". Placeholders, variables and explicitly named nodes
/// appear by name. A long subexpression that is used more than once gets its own line.
std::string to_math(const Tensor& node);

}  // namespace plait
