// Variables: the only things that change.
//
// Ops never see a variable, only a reading of it: a value that shares its memory. An assignment
// writes in place if no reading is left, and moves the variable to new memory otherwise. The memory
// of a variable is always row-major, and the whole of its Storage.
#pragma once

#include <string_view>

#include "core/graph/node.hpp"

namespace plait {

/// Shares the memory of `initial` if that is dense and not borrowed, and copies it otherwise.
Tensor make_variable(const Tensor& initial);
/// A variable that shares even borrowed memory until it is assigned. `value` must fill its Storage.
Tensor variable_over(const Tensor& value);

/// A variable's present value, or an undefined tensor if it is empty. Anything else is returned as
/// it is.
Tensor read(const Tensor& x);
/// read(), for something that needs the elements now. `need` names it in the error.
Tensor read_data(const Tensor& x, std::string_view need);
/// What the variable holds now, even inside a trace, and with no link to it.
Tensor snapshot(const Tensor& variable);

/// Assigns it, or records that in the present trace. An undefined value empties it.
void write(const Tensor& variable, const Tensor& value);
/// Gives it memory that nothing else sees, with the same contents, and counts an assignment.
void prepare_to_write(const Tensor& variable);
void move_variable(const Tensor& variable, Device device);

/// The variable that holds the gradient of this one.
const Tensor& gradient_cell(const Tensor& variable);
/// Whether the variable holds the gradient of another. Any other variable of floats has a gradient.
inline bool is_gradient_cell(const Tensor& variable) {
  return is_floating(variable.dtype()) && !variable.node().cell->grad.defined();
}

}  // namespace plait
