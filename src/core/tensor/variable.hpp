// Variables: the only mutable tensors.
//
// Ops never see a variable, only a read of it: an immutable value that shares its memory. An
// assignment writes in place if no such value is alive, and moves the variable to new memory
// otherwise. A variable is always row-major, and fills its whole Storage.
#pragma once

#include <string_view>

#include "core/graph/node.hpp"

namespace plait {

/// Shares the memory of `initial` if that is dense and not borrowed, and copies it otherwise.
Tensor make_variable(const Tensor& initial);
/// A variable that shares even borrowed memory until it is assigned. `value` must fill its Storage.
Tensor variable_over(const Tensor& value);

/// A variable's current value, or an undefined tensor if it is empty. Other tensors pass through.
Tensor read(const Tensor& x);
/// read(), which throws unless the result is concrete. `need` names the caller in the error.
Tensor read_data(const Tensor& x, std::string_view need);
/// The variable's concrete value, even inside a trace. No gradient flows back from it.
Tensor snapshot(const Tensor& variable);

/// Assigns the variable, or records that in the current trace. An undefined value empties it.
void write(const Tensor& variable, const Tensor& value);
/// Copies the variable to new memory if its memory is shared, and increments its version.
void prepare_to_write(const Tensor& variable);
void move_variable(const Tensor& variable, Device device);

/// The variable that holds the gradient of this one.
const Tensor& gradient_cell(const Tensor& variable);
/// Whether the variable holds the gradient of another. Any other variable of floats has a gradient.
inline bool is_gradient_cell(const Tensor& variable) {
  const Cell& cell = *variable.node().cell;
  return is_floating(variable.dtype()) && !cell.grad.defined() && !cell.stored;
}

}  // namespace plait
