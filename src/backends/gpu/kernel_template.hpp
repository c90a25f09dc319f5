// Kernels whose threads cooperate in ways that the kernel IR cannot express. Each is written once,
// in a subset of C with one statement on a line, and translated to any dialect.
//
// - Operators work on `int`, `bool` and `index`, which is wide enough for any address. WGSL wants
//   braces after each `if`, and brackets where operators of different kinds are mixed.
// - A declaration is `int a = 1;`, `int a[4];` or `shared int a[4];`.
// - A `shared atomic int` array takes only `add(a[i], n)` and `exchange(a[i], n)`, which give the
//   old value.
// - `x(at)` loads from a buffer, and `x(at, value);` stores to it.
// - `each (4) {` starts a block that is unrolled for each `v` below 4.
// - A line with `$` in it is repeated, with 0, 1 and so on in its place.
// - `lane` is the thread's number among the `threads` of its `block`.
// - There are also `barrier;`, `pick(condition, yes, no)` on integers, and `shift_right(a, bits)`.
//
// A block may run twice, so a kernel must not load an element that it stores.
#pragma once

#include <functional>
#include <map>

#include "backends/gpu/program.hpp"
#include "backends/gpu/schedule.hpp"
#include "compiler/lowering/lowering.hpp"

namespace plait::gpu {

/// What it takes to turn a template into a launch on one device.
struct TemplateTarget {
  const Dialect& dialect;
  Machine machine;
  std::function<std::unique_ptr<Launch>(Program)> load;
};

class KernelTemplate {
 public:
  using Arguments = std::vector<std::string>;

  /// `repeats` is the number of values that `$` takes.
  KernelTemplate(const TemplateTarget& target, int threads, int repeats = 1);

  /// Makes `name` a type for declarations.
  void type(const std::string& name, DType dtype);
  // Arguments of the launch, whose values do not affect the source.
  void number(const std::string& name, Scalar value, DType dtype = DType::int32);
  void index(const std::string& name, std::int64_t value);
  /// Elements are converted to and from the type `registers`. A kernel may load from an output too.
  void input(const std::string& name, const Operand& x, const std::string& registers);
  void output(const std::string& name, const Operand& y, const std::string& registers);
  /// Replaces `name` or `name(...)` by more template text, with its arguments for @0, @1 and so on.
  void macro(const std::string& name, std::string_view text);
  /// The same for text in the dialect's own language.
  void function(const std::string& name, std::function<std::string(const Arguments&)> print);

  void emit(std::string_view text, std::int64_t blocks, Lowering& lowering);

 private:
  void buffer(const Parameter& parameter, const Operand& x, const std::string& registers);
  [[nodiscard]] std::string convert(const std::string& value, DType from, DType to) const;
  std::string translate(std::string_view text);
  std::string statement(std::string_view line);
  std::string expand(std::string_view text);

  const TemplateTarget& target_;
  const Dialect& dialect_;
  int repeats_;
  Source source_;
  /// One for each parameter.
  std::vector<Argument> arguments_;
  /// The parameters that have the type `index`.
  std::vector<std::size_t> indices_;
  /// The largest distance between two elements of a buffer.
  std::int64_t farthest_ = 0;
  std::vector<Operand> reads_;
  std::vector<Operand> writes_;
  std::map<std::string, DType, std::less<>> types_{{"int", DType::int32}, {"bool", DType::bool_}};
  std::map<std::string, std::function<std::string(const Arguments&)>, std::less<>> macros_;
};

/// `text` with `to` for each `from`.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace plait::gpu
