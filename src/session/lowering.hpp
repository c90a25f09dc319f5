// From the nodes of a Graph to a plain Dag, in which an assignment is just the next value of its
// variable, and a branch or a loop hands on the variables that it assigns.
#pragma once

#include <unordered_set>

#include "plait/session.hpp"
#include "session/subgraphs.hpp"

namespace plait {

/// Where the nodes find their variables.
class Surroundings {
 public:
  Surroundings() = default;
  Surroundings(const Surroundings&) = delete;
  Surroundings& operator=(const Surroundings&) = delete;
  virtual ~Surroundings() = default;

  virtual Tensor read(const Tensor& variable, const Tensor& reader) = 0;
  virtual void write(const Tensor& variable, const Tensor& value, const Tensor& writer) = 0;
  /// What the users of `node` get in the place of its value.
  virtual Tensor finish(const Tensor& /*node*/, const Tensor& value) { return value; }
};

/// Each reading gives what was written last.
class Timeline : public Surroundings {
 public:
  /// `first` gives the value of a variable that is read before it is written.
  explicit Timeline(std::function<Tensor(const Tensor& variable)> first)
      : first_(std::move(first)) {}

  Tensor read(const Tensor& variable, const Tensor& reader) override;
  void write(const Tensor& variable, const Tensor& value, const Tensor& writer) override;
  [[nodiscard]] const Tensors& written() const { return written_; }

 private:
  std::function<Tensor(const Tensor&)> first_;
  NodeMap<Tensor> values_;
  Tensors written_;
  std::unordered_set<const Node*> is_written_;
};

/// Prints, checks and breakpoints count as assignments to this, which keeps them in order.
const Tensor& effects_token();
/// Its first value, and that of any node that has none.
Tensor nothing();

struct LoweringOptions {
  /// Values for the nodes that are not to be computed.
  NodeMap<Tensor> given{};
  /// If not, prints and checks are left out.
  bool has_effects = true;
  NodeMap<Breakpoint> breakpoints{};
};

/// The nodes that `roots` need, in the order in which they run: first all that see the variables as
/// the run found them.
Tensors schedule(const Tensors& roots, const NodeTest& is_given, bool has_effects);
/// Those among `order` that assign, or that depend on one that does.
std::unordered_set<const Node*> late_nodes(const Tensors& order);

/// Records what `fetches` need into the present Trace, whose mode is `deferred`, and gives their
/// values.
Tensors lower_nodes(const Tensors& fetches, Surroundings& surroundings,
                    const LoweringOptions& options);

}  // namespace plait
