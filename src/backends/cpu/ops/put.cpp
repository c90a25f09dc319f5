// Writes at indices. Only the written elements are touched, a whole row at a time where they can
// be.
#include "backends/cpu/launch.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cpu {
namespace {

/// It runs on one thread, since several points may write one element.
struct Put {
  Shape extent;
  Access source;
  Access indices;
  Access destination;
  Instruction::Index index;

  /// An offset into each of the three accesses, in elements.
  struct Offsets {
    std::int64_t source;
    std::int64_t index;
    std::int64_t destination;
  };

  void operator()(Buffers buffers) const {
    write(buffers, 0, {source.offset, indices.offset, destination.offset});
  }

  /// Writes the points that differ only from `axis` on.
  void write(Buffers buffers, std::size_t axis, Offsets at) const {
    const bool is_row = axis + 1 == extent.size() && indices.strides[axis] == 0;
    if (axis < extent.size() && !is_row) {
      for (std::int64_t i = 0; i < extent[axis]; ++i) {
        write(buffers, axis + 1,
              {at.source + (i * source.strides[axis]), at.index + (i * indices.strides[axis]),
               at.destination + (i * destination.strides[axis])});
      }
      return;
    }
    const auto address = [&](const Access& access, std::int64_t offset) {
      return buffers[access.buffer].address() + byte_size(access.dtype, offset);
    };
    const std::int64_t place = *reinterpret_cast<const std::int64_t*>(address(indices, at.index));
    if (place < 0 || place >= index.size) return;
    convert(address(source, at.source), source.dtype, source.strides.back(),
            address(destination, at.destination + (place * index.stride)), destination.dtype,
            destination.strides.back(), is_row ? extent.back() : 1);
  }
};

}  // namespace

std::unique_ptr<Launch> compile_put(const Kernel& kernel) {
  const Instruction& put = kernel.code.back();
  return launch(Put{kernel.extent, kernel.accesses[kernel.code.front().access],
                    kernel.accesses[put.index.access], kernel.accesses[put.access], put.index});
}

}  // namespace plait::cpu
