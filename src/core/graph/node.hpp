// What a Tensor points to. One structure serves as eager value, autograd tape entry and graph node:
// a node with data is a concrete value, and a node with an op says how it is computed.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/graph/attributes.hpp"
#include "core/graph/symbol.hpp"
#include "core/tensor/backend.hpp"
#include "core/tensor/layout.hpp"

namespace plait {

struct Op;
struct Trial;
struct ReadFrom;
class StoredWeights;

struct Type {
  /// An op with several results returns them as one sequence. See core/tensor/sequence.hpp.
  enum class Kind : std::uint8_t { tensor, sequence };

  DType dtype = DType::float32;
  /// Sizes may be `unknown_dim`.
  Shape shape{};
  /// If false, `shape` is empty and means nothing.
  bool ranked = true;
  Kind kind = Kind::tensor;

  [[nodiscard]] bool is_static() const;
};
/// Such as "float32[2, 3]".
std::string to_string(const Type& type);

/// Elements in memory.
struct Data {
  std::shared_ptr<Storage> storage;
  Layout layout;
};

/// The node of the source model that a node came from, for error messages and reports.
struct Origin {
  std::string name;
  /// The op's name in the source format, such as "Gemm".
  std::string kind;
  std::string file;
  /// The device that it was placed on. Only nodes of a dataflow graph have one.
  std::optional<Device> device{};
};

/// The extra state of a variable.
struct Cell {
  /// Counts assignments, so that caches derived from the value can detect that they are stale.
  std::uint64_t version = 0;
  /// Itself a variable, which is empty while there is no gradient.
  Tensor grad;
  /// False for a loaded Model's hidden weights. See core/tensor/exposure.hpp.
  std::atomic<bool> is_exposed{true};
  /// Optional functions of the value, from a model file. The regulariser returns a term of the
  /// loss, and the constraint returns the value to keep after an optimiser step.
  std::function<Tensor(const Tensor&)> regularizer;
  std::function<Tensor(const Tensor&)> constraint;
  /// If set, it has the elements. See core/tensor/stored_weights.hpp.
  std::shared_ptr<StoredWeights> stored;
};

struct detail::Node {
  Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Frees a chain of any length without recursion.
  ~Node();

  /// True for a concrete value. False for a variable, whose data is reached through read().
  [[nodiscard]] bool has_data() const { return data.storage != nullptr && cell == nullptr; }
  /// True for a recorded op, whose result is not concrete yet.
  [[nodiscard]] bool is_recorded() const { return op != nullptr && !has_data(); }
  /// True for a traced read of a variable: its value when the graph starts to run.
  [[nodiscard]] bool is_reading() const { return source.defined() && op == nullptr && !has_data(); }
  /// The location of the first element.
  [[nodiscard]] Region region() const;

  /// Unique, and larger than that of every node that this one depends on.
  const std::uint64_t id;
  /// Null for a constant, a variable, a graph input, and an eager result that is not on the tape.
  const Op* op = nullptr;
  Tensors inputs;
  Attributes attributes;
  /// Nodes that must run first, although their values are not used.
  Tensors after;
  Type type;
  Device device;
  Data data;
  std::shared_ptr<const Origin> origin;
  /// Set for a variable.
  std::unique_ptr<Cell> cell;
  /// Set for a node of a dataflow graph.
  std::unique_ptr<Symbol> symbol;
  /// The variable that this value was read from, which receives its gradient.
  Tensor source;
  /// The hooks from Tensor::register_hook(), or null.
  std::shared_ptr<std::map<std::uint64_t, GradientHook>> hooks;
  /// Set if it was computed from hidden weights alone. See core/tensor/exposure.hpp.
  std::shared_ptr<const Trial> trial;
  /// Set for a gradient or an entry of a state_dict(). See core/tensor/in_place.hpp.
  std::shared_ptr<const ReadFrom> read_from;
  bool requires_grad = false;
  /// It was recorded under NoGrad, so it also blocks gradients when replayed.
  bool blocks_grad = false;
};

using detail::Node;

/// Compares identity, whereas Tensor's == compares elements.
inline bool same_node(const Tensor& a, const Tensor& b) { return &a.node() == &b.node(); }
inline bool is_ranked(const Tensor& x) { return x.node().type.ranked; }
inline bool has_static_shape(const Tensor& x) { return x.node().type.is_static(); }
inline bool is_symbol(const Tensor& x) { return x.node().symbol != nullptr; }
inline bool is_op(const Tensor& x, const Op& op) {
  return x.node().op == &op && !x.node().has_data();
}

/// A value over existing memory.
Tensor make_value(const Type& type, Device device, Data data);
/// A new row-major value, to be filled through mutable_data() before anyone else sees it.
Tensor allocate_tensor(const Shape& shape, DType dtype, Device device = {});
template <class T = std::byte>
T* mutable_data(const Tensor& fresh) {
  return reinterpret_cast<T*>(fresh.node().region().address());
}
/// A rank-0 value on the CPU. It may be combined with tensors on any device.
Tensor scalar_tensor(Scalar value, DType dtype);
/// The value of all elements of `x`, if it is a CPU constant that broadcasts a single number.
std::optional<Scalar> uniform_value(const Tensor& x);
/// A constant up to this size counts as a setting, not a weight: traces fold it and caches hash it.
inline constexpr std::int64_t most_setting_elements = 64;
/// A graph input: a node with a type and nothing else.
Tensor make_placeholder(const Type& type, Device device = {});

/// In its scope, the nodes that this thread creates get this origin.
class OriginScope {
 public:
  explicit OriginScope(std::shared_ptr<const Origin> origin);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

  static const std::shared_ptr<const Origin>& current();

 private:
  std::shared_ptr<const Origin> outer_;
};

/// Throws `message`, followed by a line that names `origin` unless it has such a line already.
[[noreturn]] void fail_at(const Origin* origin, const std::string& message);

}  // namespace plait
