// A copy whose innermost axes are too short for vectors, such as a shuffle of channels. The
// interpreter would spend its time between tiles, so the source is read through a table.
#include "backends/cpu/launch.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// An innermost axis of at least this size is left to the interpreter.
constexpr std::int64_t long_axis = 8;
/// The table stays in the first-level cache, and is long enough to amortise the outer indexing.
constexpr std::int64_t longest_table = 4096;
constexpr std::int64_t shortest_table = 16;

}  // namespace

std::unique_ptr<Launch> compile_shuffle(const Kernel& kernel) {
  const auto is_real = [](const Access& access) { return access.dtype == real; };
  if (kernel.code.size() != 2 || kernel.code[0].kind != Instruction::Kind::load ||
      kernel.code[1].kind != Instruction::Kind::store || kernel.extent.back() >= long_axis ||
      !std::ranges::all_of(kernel.accesses, is_real))
    return nullptr;
  const Access& from = kernel.accesses[kernel.code[0].access];
  const Access& to = kernel.accesses[kernel.code[1].access];
  std::size_t outer = kernel.extent.size();
  std::int64_t length = 1;
  while (outer > 0 && to.strides[outer - 1] == length &&
         length * kernel.extent[outer - 1] <= longest_table)
    length *= kernel.extent[--outer];
  if (length < shortest_table) return nullptr;

  const auto inner = [outer](const Shape& all) { return Shape(all.begin() + outer, all.end()); };
  const std::vector table = offsets_of(inner(kernel.extent), {inner(from.strides)});
  const Shape lines(kernel.extent.begin(), kernel.extent.begin() + outer);
  return launch([=](Buffers buffers) {
    const auto start = [&](const Access& access, std::int64_t line) {
      float* place = reinterpret_cast<float*>(buffers[access.buffer].address()) + access.offset;
      for (std::size_t axis = outer; axis-- > 0; line /= lines[axis])
        place += line % lines[axis] * access.strides[axis];
      return place;
    };
    parallel_ranges(element_count(lines), length, [&](std::int64_t line, std::int64_t last) {
      for (; line < last; ++line) {
        std::ranges::transform(table, start(to, line),
                               [source = start(from, line)](std::int64_t i) { return source[i]; });
      }
    });
  });
}

}  // namespace plait::cpu
