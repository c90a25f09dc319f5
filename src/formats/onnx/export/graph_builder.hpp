// An ONNX graph under construction. Its tensors are numbered, and are named only when it is
// encoded.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/onnx/marks.hpp"
#include "formats/onnx/rule.hpp"
#include "plait/model.hpp"

namespace plait::onnx {

/// A file with a later opset is treated as having this one.
inline constexpr std::int64_t newest_opset = 29;

/// A tensor of a GraphBuilder. The default value stands for an omitted optional input.
struct OnnxValue {
  std::size_t id = 0;

  explicit operator bool() const { return id != 0; }
  bool operator==(const OnnxValue&) const = default;
};
using OnnxValues = std::vector<OnnxValue>;

struct Branch;

/// An attribute, or a metadata mark (marks.hpp), which is written with the value "1".
struct Field {
  template <class T>
  Field(std::string_view key, T setting) : name(key) {
    if constexpr (IntegerLike<T>) {
      value = static_cast<std::int64_t>(setting);
    } else if constexpr (std::is_convertible_v<T, std::string>) {
      value = std::string(std::move(setting));
    } else {
      value.emplace<T>(std::move(setting));
    }
  }

  std::string_view name;
  std::variant<std::int64_t, double, std::string, Integers, Reals, Texts, Tensor, TensorSpec,
               std::shared_ptr<Branch>>
      value;
};
using Fields = std::vector<Field>;

/// A node of the graph under construction.
struct OnnxNode {
  /// As in Node::op().
  std::string op;
  OnnxValues inputs;
  OnnxValues outputs;
  Fields fields;
  std::shared_ptr<const Origin> origin;
};

/// An input or an output of the graph.
struct Port {
  TensorSpec spec;
  OnnxValue value;
  /// The dynamic axes whose size is the batch size.
  Integers batch_axes{};
};

/// A subgraph of a node. It may read any value that is defined before that node.
struct Branch {
  OnnxValues inputs;
  std::vector<OnnxNode> nodes;
  OnnxValues results;
};

struct Initializer {
  std::string name;
  /// See marks::role.
  std::string_view role;
  Tensor elements;
  OnnxValue value;
  /// See marks::transposed.
  bool is_transposed = false;
};

class GraphBuilder {
 public:
  OnnxValue new_value() { return {++last_id_}; }
  /// Adds a node, which gets the origin of the current OriginScope.
  OnnxValues add(std::string_view op, OnnxValues operands, Fields fields, std::size_t results);
  OnnxValue add(std::string_view op, OnnxValues operands, Fields fields = {}) {
    return add(op, std::move(operands), std::move(fields), 1).front();
  }
  OnnxValue constant(const Tensor& elements);
  OnnxValue list(const Integers& numbers);
  OnnxValue cast(OnnxValue x, DType dtype);
  /// Drops the nodes and initialisers that no output needs.
  void prune();
  /// Stores a matrix transposed if it is only ever read so. Other tools, such as quantisers, take
  /// a MatMul for a layer only if its weight is an initialiser.
  void store_transposes();
  void require_opset(std::int64_t least) { opset = std::max(opset, least); }

  /// Any export rule may raise this. So no rule may use an op whose semantics change in a later
  /// opset.
  std::int64_t opset = 18;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Initializer> initializers;
  /// In topological order.
  std::vector<OnnxNode> nodes;
  /// See marks::unsupported_in_training.
  std::set<std::string> unsupported_in_training;

 private:
  std::size_t last_id_ = 0;
};

/// The graph for any batch size, generalised from the graphs for sample_batches. The batch is axis
/// 0 of the input `batched`. Empty if the samples do not follow one pattern.
std::optional<GraphBuilder> open_batch(const std::vector<GraphBuilder>& samples,
                                       std::size_t batched);

/// Replaces the model at `path` atomically, even if its weights go to a separate file.
void write_file(const GraphBuilder& builder, const Metadata& metadata,
                const std::filesystem::path& path, std::size_t most_inline_bytes);

}  // namespace plait::onnx
