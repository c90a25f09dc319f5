// Formats types, strings and numbers in MLIR's syntax.
#pragma once

#include <string>
#include <string_view>

#include "core/graph/node.hpp"

namespace plait::mlir {

/// "tensor<?x3xf32>"
std::string type_of(const Type& type);
/// A string literal. Any bytes can be escaped.
std::string quoted(std::string_view text);
/// A literal that reads back as the same number of `dtype`.
std::string number(Scalar value, DType dtype);

/// The text before and after the body of `main`, the only function of a module. The types are
/// comma-separated lists without brackets.
std::string open_main(std::string_view argument_types, std::string_view result_types,
                      std::string_view attributes);
inline constexpr std::string_view close_main = ") : () -> ()\n}) : () -> ()\n";

}  // namespace plait::mlir
