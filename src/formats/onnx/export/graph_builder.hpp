// An ONNX graph while it is being written. Its tensors are numbered, and get their names last.
#pragma once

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

/// A file of a later opset is read as one of this.
inline constexpr std::int64_t newest_opset = 29;

/// A tensor of a GraphBuilder. The default is none, as for an optional input that is left out.
struct OnnxValue {
  std::size_t id = 0;

  explicit operator bool() const { return id != 0; }
  bool operator==(const OnnxValue&) const = default;
};
using OnnxValues = std::vector<OnnxValue>;

struct Branch;

/// An attribute, or a mark (marks.hpp), which has the value "1".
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

/// A node.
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
  /// The axes whose unknown size is the batch's.
  Integers batch_axes{};
};

/// A graph within a node. It may read any value that comes before that node.
struct Branch {
  OnnxValues inputs;
  std::vector<OnnxNode> steps;
  OnnxValues results;
};

struct Initializer {
  std::string name;
  /// See marks::role.
  std::string_view role;
  Tensor elements;
  OnnxValue value;
};

class GraphBuilder {
 public:
  OnnxValue new_value();
  /// Adds a node, which gets the origin of the present OriginScope.
  OnnxValues add(std::string_view op, OnnxValues operands, Fields fields, std::size_t results);
  OnnxValue add(std::string_view op, OnnxValues operands, Fields fields = {});
  OnnxValue constant(const Tensor& elements);
  OnnxValue list(const Integers& numbers);
  OnnxValue cast(OnnxValue x, DType dtype);
  /// Drops the steps and initialisers that no output needs.
  void prune();

  /// No row may use an op whose meaning changes after this opset, so that any row can ask for a
  /// later one.
  std::int64_t opset = 18;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Initializer> initializers;
  /// Each comes after those that it reads.
  std::vector<OnnxNode> steps;
  /// See marks::unsupported_in_training.
  std::set<std::string> unsupported_in_training;

 private:
  std::size_t last_id_ = 0;
};

/// The graph for any size of the batch, which is axis 0 of the input `batched`, unless its drafts
/// for the sample_batches do not show what that is.
std::optional<GraphBuilder> open_batch(const std::vector<GraphBuilder>& samples,
                                       std::size_t batched);

/// Replaces the model at `path` in one step, even if its weights go to a file of their own.
void write_file(const GraphBuilder& builder, const Metadata& metadata,
                const std::filesystem::path& path, std::size_t most_inline_bytes);

}  // namespace plait::onnx
