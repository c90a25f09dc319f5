// Define, then run. A placeholder, a constant() and a Variable are nodes of a Graph, and so is the
// result of any op on one. A node is a Tensor without elements; a Session computes those.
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

/// A function of a SavedModel: its nodes, by the names that callers know.
struct Signature {
  TensorMap inputs;
  TensorMap outputs;
};

struct GraphSaveOptions {
  /// Only what these nodes need is saved. The default is all.
  Tensors outputs{};
  /// Pins the unknown shapes of placeholders. A size that is given as `unknown_dim` stays open.
  ShapeMap shapes{};
  /// For a picture: what to show beside the nodes of these names.
  TensorMap values{};
};

/// A cheap, shared handle. Nodes are only ever added, from any thread. They go on working when the
/// last handle is gone, but can no longer be looked up.
class Graph {
 public:
  Graph();
  explicit Graph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

  /// "scope/x", or as in TensorFlow "scope/x:0". Throws, with a name that is close, if there is
  /// none.
  [[nodiscard]] Tensor get_tensor_by_name(std::string_view name) const;
  /// In the order of their making.
  [[nodiscard]] Tensors nodes() const;

  void add_to_collection(const std::string& key, const Tensor& node) const;
  /// Those whose names start with `scope`.
  [[nodiscard]] Tensors get_collection(std::string_view key, std::string_view scope = "") const;

  /// Those of the SavedModel that it was loaded from.
  [[nodiscard]] std::map<std::string, Signature> signatures() const;

  /// By the suffix: .pb and .pbtxt are a GraphDef of TensorFlow; .graphml and .dot are a picture.
  /// A variable that came from a checkpoint or a module gets that value as its initialiser. A
  /// Session's values are not written. The file is replaced in one step.
  void save(const std::filesystem::path& path, const GraphSaveOptions& options = {}) const;

  bool operator==(const Graph& other) const { return state_ == other.state_; }
  /// For plait's own use.
  [[nodiscard]] detail::GraphState& state() const { return *state_; }

 private:
  std::shared_ptr<detail::GraphState> state_;
};

/// Where new placeholders, constants and variables go: the graph of this thread's innermost
/// GraphScope, or else the process's own.
Graph get_default_graph();
/// Replaces the latter by an empty one.
void reset_default_graph();

bool is_node(const Tensor& x);
Graph graph_of(const Tensor& node);
/// Unique in its graph, and with its scopes: "layer/add_1".
const std::string& name_of(const Tensor& node);
/// As far as it is known: sizes may be `unknown_dim`, and there is none if the rank is unknown.
std::optional<Shape> static_shape(const Tensor& x);

struct LoadGraphOptions {
  /// Which graph of a SavedModel. The default is the one tagged "serve", or else the first.
  std::vector<std::string> tags{};
  /// Is told of the nodes that plait cannot run.
  Warn warn{};
};
/// Reads TensorFlow's GraphDef or MetaGraphDef, as binary or text, or the folder of a SavedModel,
/// whose variables then start from their saved values. One that the checkpoint lacks is an error.
/// A node that plait cannot run is an error only in a run that needs it.
Graph load_graph(const std::filesystem::path& path, const LoadGraphOptions& options = {});

/// What the four scopes below share. Each holds on this thread for as long as it lives.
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
/// Puts "name/" before the names of new nodes. A name that was used before gains a number.
struct NameScope : NodeScope {
  explicit NameScope(std::string_view name);
};

enum class Reuse : std::uint8_t {
  /// As in the scope around it. Outside of any, get_variable() only creates.
  inherit,
  /// It only finds.
  yes,
  /// It finds, or else creates.
  automatic,
};
/// A NameScope that get_variable() follows too, without the number.
struct VariableScope : NodeScope {
  explicit VariableScope(std::string_view name, Reuse reuse = Reuse::inherit);
};
/// New nodes run after these, and see the assignments that these make.
struct ControlDependencies : NodeScope {
  explicit ControlDependencies(const Tensors& nodes);
};

// A `name` is put behind the present scopes, and gains a number if it is taken. An empty one
// stands for the function's own.

/// An input. With no `shape`, any may be fed.
Tensor placeholder(DType dtype, const std::optional<Shape>& shape = {}, std::string_view name = "");
/// An input that is `fallback` unless it is fed.
Tensor placeholder_with_default(const Tensor& fallback, const std::optional<Shape>& shape = {},
                                std::string_view name = "");
/// A value as a node, so that ops on it wait for a Session. Any tensor may meet a node without it.
Tensor constant(const Tensor& value, std::string_view name = "");
/// The same value, under a name of your choice and after the present ControlDependencies.
Tensor identity(const Tensor& x, std::string_view name = "");
Tensor stop_gradient(const Tensor& x, std::string_view name = "");
/// A node without a value, which runs all of these.
Tensor group(const Tensors& nodes, std::string_view name = "");

/// uniform() and normal() as nodes, which draw anew in each run.
Tensor random_uniform(const Ints& shape, double low = 0, double high = 1,
                      DType dtype = DType::float32);
Tensor random_normal(const Ints& shape, double mean = 0, double std = 1,
                     DType dtype = DType::float32);

struct VariableOptions {
  std::string name{};
  /// Whether minimize() changes it. One that does not hold floats never is.
  bool trainable = true;
};
/// A node whose value each Session keeps from run to run. It has none until its initializer() has
/// run. `initial` may be a node, whose shape is then known in full.
///
/// A node sees an assignment if it depends on it, by its inputs or by ControlDependencies. A node
/// that depends on no assignment sees the values from before the run.
struct Variable : Tensor {
  explicit Variable(const Tensor& initial, const VariableOptions& options = {});
};

struct GetVariableOptions {
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
  /// Gives the initial value. The default is Glorot's uniform distribution for floats, else zeros.
  std::function<Tensor(const Shape&, DType)> initializer{};
  bool trainable = true;
};
/// Creates or finds the variable `name` of the present VariableScope, as its Reuse says.
Tensor get_variable(std::string_view name, const GetVariableOptions& options = {});
/// The int64 variable "global_step", which starts at 0.
Tensor get_or_create_global_step();

/// The collections "variables" and "trainable_variables" of the default graph.
Tensors global_variables(std::string_view scope = "");
Tensors trainable_variables(std::string_view scope = "");
/// The node that assigns a variable its initial value.
Tensor initializer(const Tensor& variable);
Tensor variables_initializer(const Tensors& variables, std::string_view name = "");
Tensor global_variables_initializer();

/// Nodes that change a variable when they run. Their value is its new one.
Tensor assign(const Tensor& variable, const TensorLike& value, std::string_view name = "");
Tensor assign_add(const Tensor& variable, const TensorLike& value, std::string_view name = "");
Tensor assign_sub(const Tensor& variable, const TensorLike& value, std::string_view name = "");

/// Nodes for the gradient of the sum of all elements of `ys`, weighed by `grad_ys` if they are
/// given, with respect to each of `xs`. One is undefined if `ys` do not depend on that x.
Tensors gradients(const Tensors& ys, const Tensors& xs, const Tensors& grad_ys = {});

/// It is called once, to make nodes. Those run only if their branch is taken.
using Branch = std::function<Tensors()>;
/// Both branches give as many results, of the same dtypes.
Tensors cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false);
/// The first branch whose predicate holds, or else `otherwise`. Python calls it `case`.
Tensors case_(const std::vector<std::pair<Tensor, Branch>>& branches, const Branch& otherwise);

struct WhileOptions {
  /// For each value, the shape that it keeps throughout. The default is its initial one.
  std::vector<std::optional<Shape>> shape_invariants{};
  std::optional<std::int64_t> maximum_iterations{};
};
/// Replaces the values by `body` of them for as long as `condition` of them holds. Both functions
/// are called once, to make nodes.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                   const Tensors& initial, const WhileOptions& options = {});

/// x. Running it writes `message` and `data` to standard error.
Tensor print(const Tensor& x, const Tensors& data, const std::string& message = "");
/// A node without a value. Unless all of `condition` holds, it ends the run with an error that
/// shows `message` and `data`. A run that ends so assigns nothing.
Tensor assert_that(const Tensor& condition, const Tensors& data = {},
                   const std::string& message = "");
/// x, or such an error if it has a NaN or an infinity.
Tensor check_numerics(const Tensor& x, const std::string& message = "");

/// A formula: "tanh(x @ w + b)". Placeholders, variables and nodes that were given a name show as
/// that name. A long part that is used more than once gets a line of its own.
std::string to_math(const Tensor& node);

}  // namespace plait
