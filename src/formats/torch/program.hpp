// A program of torch.export, as its JSON describes it.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/node.hpp"

namespace plait::torch {

/// The sizes for which an open axis was exported.
struct Range {
  std::int64_t lowest = 0;
  std::int64_t highest = std::numeric_limits<std::int64_t>::max();
  bool operator==(const Range&) const = default;
};

/// What the file says of a tensor, or of a number that is computed.
struct Declaration {
  /// That of a complex tensor has a further, last axis, for the real and the imaginary part.
  Type type;
  bool is_complex = false;
  bool requires_grad = false;
  /// For a number: elements decide it, and not sizes alone.
  bool follows_data = false;
  /// One for each of PyTorch's axes.
  std::vector<Range> ranges{};

  struct Example {
    Shape shape;
    Layout layout;
  };
  /// Where the elements lay during the export, unless data decides that.
  std::optional<Example> example{};
};

struct Block;

/// An argument or a result.
struct Argument {
  enum class Kind : std::uint8_t {
    none,
    number,
    /// So is a dtype, by its name.
    text,
    tensor,
    /// A number that the program computes, such as an open size.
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
  /// The text, or the name of what is computed.
  std::string text{};
  /// Those of a list, or the two parts of a complex number.
  std::vector<Argument> items{};
  std::shared_ptr<const Block> block{};
  /// Set for what is computed.
  std::shared_ptr<const Declaration> declared{};
  /// What is computed, once the program runs. A symbol has rank 0.
  Tensor value{};
};

/// Calls `visit` with each of `arguments`, and in the place of a list, with each of its items.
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

/// A node of the file.
struct Instruction {
  std::string name;
  /// "aten.add" and "Tensor"
  std::string op;
  std::string overload;
  /// The modules within whose call it lies, from the outermost on: "layer1", "layer1.relu". The
  /// second call of a module is "layer1.relu@1".
  std::vector<std::string> modules;
  /// Those that have their default are left out.
  std::vector<Argument> arguments;
  /// A list is spelled out. One that nothing reads may be of the kind `none`.
  std::vector<Argument> results;

  /// What people know it by.
  [[nodiscard]] const std::string& title() const { return modules.empty() ? name : modules.back(); }
};

struct Block {
  std::vector<Argument> inputs;
  std::vector<Instruction> instructions;
  std::vector<Argument> outputs;
};

/// The meaning of an input or an output of the program.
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
};

/// A tensor in the archive.
struct Payload {
  std::string file;
  bool is_pickled = false;
  Declaration declared;
};

Program parse_program(std::string_view json);
/// A graph alone, without the program around it.
Block parse_block(std::string_view json);
/// By the names of the tensors.
std::map<std::string, Payload> parse_payloads(std::string_view json);

}  // namespace plait::torch
