#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/hashes.hpp"
#include "backends/cpu/threads.hpp"

namespace plait::cpu {

void lower_random(const Call& call, Lowering& lowering) {
  // A hash takes about as long as reading this many floats.
  constexpr std::int64_t hash_cost = 4;
  const Tensor& y = call.output();
  const Operand key = lowering.read(call.input(0), DType::uint64);
  const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));
  const auto run = [key, result, count = y.size()](Buffers buffers) {
    parallel_ranges(count, hash_cost, [&](std::int64_t first, std::int64_t last) {
      simd::fill_random(*reinterpret_cast<const std::uint64_t*>(key.address(buffers)), first,
                        result.address(buffers) + byte_size(result.dtype, first), result.dtype,
                        last - first);
    });
  };
  lowering.emit(launch(run), {key}, {result});
}

}  // namespace plait::cpu
