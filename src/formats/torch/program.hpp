// A program of torch.export, as its JSON describes it.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/node.hpp"

namespace plait::torch {

/// The sizes for which a dynamic axis was exported.
struct Range {
  std::int64_t lowest = 0;
  std::int64_t highest = std::numeric_limits<std::int64_t>::max();
  bool operator==(const Range&) const = default;
};

/// A dynamic size, as factor · symbol + offset. `symbol` is empty if the size has another form.
struct OpenSize {
  std::string symbol{};
  std::int64_t factor = 1;
  std::int64_t offset = 0;
  Range range{};
};

/// What the file declares about a tensor, or about a computed number.
struct Declaration {
  /// A complex tensor has an extra last axis, for the real and the imaginary part.
  Type type;
  bool is_complex = false;
  bool requires_grad = false;
  /// One for each of PyTorch's axes.
  std::vector<OpenSize> sizes{};

  struct Example {
    Shape shape;
    Layout layout;
  };
  /// The shape and the layout during the export, unless they depend on data.
  std::optional<Example> example{};
};

struct Block;

/// An argument or a result.
struct Argument {
  enum class Kind : std::uint8_t {
    none,
    number,
    /// A string, or the name of a dtype.
    text,
    tensor,
    /// A number that the program computes, such as a dynamic size.
    symbol,
    complex_number,
    list,
    block,
    /// A device, a memory format, an object: nothing that a rule could use.
    other,
  };

  [[nodiscard]] bool is_computed() const { return kind == Kind::tensor || kind == Kind::symbol; }

  Kind kind = Kind::none;
  /// The name of the op's parameter.
  std::string key{};
  Scalar number{};
  /// The string, or the name of a tensor or a symbol.
  std::string text{};
  /// The items of a list, or the two parts of a complex number.
  std::vector<Argument> items{};
  std::shared_ptr<const Block> block{};
  /// Set for a tensor or a symbol.
  std::shared_ptr<const Declaration> declared{};
  /// The value of a tensor or a symbol, once the program runs. A symbol has rank 0.
  Tensor value{};
};

/// Calls `visit` on each of `arguments`, descending into lists.
template <class Arguments, class Visit>
void for_each_leaf(Arguments& arguments, const Visit& visit) {
  for (auto& argument : arguments) {
    if (argument.kind == Argument::Kind::list) {
      for_each_leaf(argument.items, visit);
    } else {
      visit(argument);
    }
  }
}

/// How an instruction's training flag, such as dropout's "train", is treated.
enum class Mode : std::uint8_t {
  pinned,
  /// The Model's mode replaces the flag.
  follows,
  /// As `follows`, for a batch norm that also counts its batches in num_batches_tracked.
  counts,
};

/// A node of the file.
struct Instruction {
  std::string name;
  /// Such as "aten.add" and "Tensor".
  std::string op;
  std::string overload;
  /// The enclosing module calls, outermost first: "layer1", "layer1.relu". The second call of a
  /// module is "layer1.relu@1".
  std::vector<std::string> modules;
  /// Arguments that have their default value are left out.
  std::vector<Argument> arguments;
  /// A list of results is flattened. A result that nothing reads may have the kind `none`.
  std::vector<Argument> results;
  Mode mode = Mode::pinned;
  /// The class of the innermost module, and the file and the line of the innermost forward().
  std::string module_class{};
  std::string file{};
  std::string code{};

  [[nodiscard]] bool follows_mode() const { return mode != Mode::pinned; }
  /// The name to show to users.
  [[nodiscard]] const std::string& title() const { return modules.empty() ? name : modules.back(); }
};

struct Block {
  std::vector<Argument> inputs;
  std::vector<Instruction> instructions;
  std::vector<Argument> outputs;
};

/// The role of an input or an output of the program.
struct Port {
  enum class Role : std::uint8_t {
    /// An argument or a result of the module.
    user,
    parameter,
    buffer,
    /// A tensor that is not in the state_dict(), such as a buffer that is not persistent.
    constant,
    /// The new value of the parameter or buffer `name`.
    update,
    /// The new value of an argument of the module.
    input_update,
    ignored,
  };

  Role role = Role::ignored;
  std::string name{};
};

struct Program {
  Block block;
  /// One for each input and output of the block.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Conditions on the sizes of the inputs, in Python.
  std::vector<std::string> guards{};
  /// The names of all submodules, called or not.
  std::vector<std::string> modules{};
  /// The program's name in its archive.
  std::string name{};
};

/// What from_torch() exported for some sizes of the inputs.
struct Variant {
  /// The names of the programs. `training` is empty if `evaluation` serves both modes, or if the
  /// module could not be exported in training mode.
  std::string evaluation;
  std::string training{};
  /// Describes what the module does in training that `evaluation` lacks, if anything.
  std::string difference{};
};

/// A tensor in the archive.
struct Payload {
  std::string file;
  bool is_pickled = false;
  Declaration declared;
};

Program parse_program(std::string_view text);
/// A graph alone, without the program around it.
Block parse_block(std::string_view json);
std::vector<Variant> parse_variants(std::string_view json);
/// Keyed by the names of the tensors.
std::map<std::string, Payload> parse_payloads(std::string_view json);

/// The field names of each namedtuple class.
using FieldNames = std::map<std::string, std::vector<std::string>>;
/// `tree` describes (args, kwargs), and `arguments` has a name for each item of both. Returns no
/// names if the two do not match.
std::vector<std::string> name_inputs(const std::string& tree,
                                     const std::vector<std::string>& arguments,
                                     const FieldNames& fields);
/// A path that does not start with a key is prefixed by "output".
std::vector<std::string> name_outputs(const std::string& tree, const FieldNames& fields);

}  // namespace plait::torch
