// What differs between the languages that a kernel may be printed in. Patterns are format strings
// with the named arguments that their comments list.
#pragma once

#include <array>
#include <string_view>

#include "plait/dtype.hpp"

namespace plait::gpu {

struct Dialect {
  /// Opens every program. It defines what the patterns below and the scalar table's spellings call.
  std::string_view prelude;
  /// The type of an element in memory. Arithmetic is done in it too, but for the 16-bit floats.
  std::string_view (*type)(DType dtype) = nullptr;

  /// The head of the kernel: {parameters}.
  std::string_view entry;
  /// A parameter that is a buffer: {type} {name}.
  std::string_view buffer;
  /// {type} {name} {value}, and {type} {name} {width}.
  std::string_view variable;
  std::string_view array;
  /// {type} {value}
  std::string_view convert;
  /// Goes before a loop with a constant trip count, and before one over a row.
  std::string_view unroll_fully;
  std::string_view unroll_partly;

  /// For the x and y axes of a launch.
  std::array<std::string_view, 2> thread;
  std::array<std::string_view, 2> threads;
  std::array<std::string_view, 2> block;
  std::array<std::string_view, 2> blocks;
  /// Goes before the first access to memory.
  std::string_view await_inputs;

  /// Move the array {name} from and to adjacent, aligned elements: {name} {buffer} {at}.
  std::string_view load_vector;
  std::string_view store_vector;
  /// {buffer} {at} {value}
  std::string_view atomic_add;
  /// Fills a BadIndex: {buffer} {index} {size}.
  std::string_view report_index;
  /// Give each thread the combination, by an {expression} over `a` and `b` of {type}, of the
  /// variable {name} along the block's x axis, or of the array {name} along its y axis.
  std::string_view combine_x;
  std::string_view combine_y;
};

}  // namespace plait::gpu
