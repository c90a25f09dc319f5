// How MLIR spells types, strings and numbers.
#pragma once

#include <string>
#include <string_view>

#include "core/graph/node.hpp"

namespace plait::mlir {

/// "f32"
std::string_view element_type(DType dtype);
/// "tensor<?x3xf32>"
std::string type_of(const Type& type);
/// With its quotes. Any bytes survive.
std::string quoted(std::string_view text);
/// A literal that reads back as the same number of `dtype`.
std::string number(Scalar value, DType dtype);

/// A module whose one function is `main`, up to the region of that, and after it. The types are
/// lists without their brackets.
std::string open_main(std::string_view argument_types, std::string_view result_types,
                      std::string_view attributes);
inline constexpr std::string_view close_main = ") : () -> ()\n}) : () -> ()\n";

}  // namespace plait::mlir
