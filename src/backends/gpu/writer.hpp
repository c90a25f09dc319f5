// The base of all code generators: parameters, statements, and a kernel's instructions.
//
// In the source, r3 is register 3, and an array if it differs within the thread's vector. p1 is the
// buffer of access 1, s1_0 its stride along axis 0, and n0 and i0 are that axis's size and index.
#pragma once

#include <functional>

#include "backends/gpu/program.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::gpu {

class Writer {
 protected:
  /// The axes from `first` up to `end`.
  struct Axes {
    std::size_t first = 0;
    std::size_t end = 0;
  };

  /// Only the fields of `geometry` that affect the source are needed.
  Writer(const BoundedKernel& kernel, const Dialect& dialect, const Geometry& geometry)
      : kernel_(kernel), code_(kernel.code), dialect_(dialect), geometry_(geometry) {}

  /// The program, with no dispatches yet.
  [[nodiscard]] Program finish() const;

  // Parameters. Each is declared by its first use.
  Parameter parameter(const Parameter& wanted, Argument argument);
  std::string number(const std::string& name, Scalar value, DType dtype);
  std::string number(const std::string& name, std::int64_t value);
  std::string constant(int id);
  Parameter buffer(int access, Parameter::Use use, int width);

  // Expressions.
  [[nodiscard]] bool is_array(int id) const;
  [[nodiscard]] std::string convert(const std::string& value, DType from, DType to) const;
  [[nodiscard]] std::string use(int id) const;
  /// `strides` times the thread's point, or the point of element `v` of its vector.
  std::string position(const Strides& strides, std::string_view name, Axes axes, bool at_v = false);

  // Statements.
  void line(std::string_view text);
  void block(std::string_view head, const std::function<void()>& inside);
  void variable(DType dtype, std::string_view name, std::string_view value);
  void index(std::string_view name, std::string_view value);
  void array(DType dtype, std::string_view name, int width);
  /// Repeats the statements for each element `v` of a vector, if there is one.
  void each(bool vector, const std::function<void()>& inside);
  void define(int id, std::string_view value);
  /// Defines the indices of these axes, given the number of a point. With `in_vectors`, a vector
  /// counts as one point.
  void unravel(std::string point, Axes axes, bool in_vectors = true);

  // Instructions.
  void compute(int id);
  void write(int id);

  const BoundedKernel& kernel_;
  const std::vector<Instruction>& code_;
  const Dialect& dialect_;
  Geometry geometry_;
  Source source_;
  /// One for each parameter.
  std::vector<Argument> arguments_;

 private:
  std::string quotient(const std::string& dividend, const std::string& divisor, std::int64_t value);
  std::string address(int access, bool at_v);
  void look_up(int id, bool at_v);
  bool test_bounds(int access, bool at_v);
  [[nodiscard]] bool moves_vector(int id) const;
  void load(int id);

  int depth_ = 1;
};

}  // namespace plait::gpu
