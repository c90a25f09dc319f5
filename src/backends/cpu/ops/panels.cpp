#include "backends/cpu/ops/panels.hpp"

#include <fmt/format.h>

#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/simd/bfloat16.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

void pack_all(const Panels& panels, const Matrices& matrices, const float* source, float* packed) {
  parallel_ranges(std::ssize(matrices.offsets) * panels.count(), panels.size() / panels.count(),
                  [&](std::int64_t first, std::int64_t last) {
                    for (std::int64_t i = first; i < last; ++i) {
                      const std::int64_t matrix = i / panels.count();
                      panels.pack(i % panels.count(), source + matrices.offsets[matrix],
                                  matrices.depth_step, matrices.column_step,
                                  packed + (matrix * panels.size()));
                    }
                  });
}

}  // namespace

Panels::Panels(std::int64_t depth, std::int64_t columns, simd::Words words)
    : words_(words), kernel_(simd::best_gemm_kernel(words)), depth_(depth), columns_(columns) {
  const std::int64_t vectors = ceil_div(columns, kernel_.lanes);
  width_ = ceil_div(vectors, ceil_div(vectors, kernel_.most_vectors)) * kernel_.lanes;
}

void Panels::pack(std::int64_t panel, const float* source, std::int64_t depth_step,
                  std::int64_t column_step, float* packed) const {
  const std::int64_t columns = columns_in(panel);
  const std::int64_t width = padded_columns_in(panel);
  source += first_column(panel) * column_step;
  packed += offset(panel);
  if (width > columns) std::fill_n(packed, depth_ * width, 0.0F);
  // A transposition takes a few cache lines of each column at a time.
  constexpr std::int64_t block = 32;
  for (std::int64_t first = 0; first < depth_; first += block) {
    const Tile from{reinterpret_cast<std::byte*>(const_cast<float*>(source)), real, depth_step,
                    column_step};
    const Tile to{reinterpret_cast<std::byte*>(packed), real, width, 1};
    move_tile(from.at(first, 0), to.at(first, 0), {std::min(block, depth_ - first), columns});
  }
}

Tensor Panels::pack_words(const Tensor& matrices) const {
  // The memory of a view, or of a caller, may not be aligned to words.
  const Tensor dense = matrices.contiguous();
  const Tensor words =
      reinterpret_cast<std::uintptr_t>(dense.data()) % sizeof(float) == 0 ? dense : dense.clone();
  const auto matrix_count = static_cast<std::int64_t>(byte_size(words.dtype(), words.size()) /
                                                      byte_size(real, depth_ * columns_));
  Tensor packed = allocate_tensor({matrix_count, size()}, real);
  pack_all(*this, {offsets_of({matrix_count}, {{depth_ * columns_}}), 1, depth_},
           static_cast<const float*>(words.data()), mutable_data<float>(packed));
  return packed;
}

Tensor Panels::unpack_words(const Tensor& packed, const Shape& shape, DType dtype) const {
  Tensor matrices = allocate_tensor(shape, dtype);
  parallel_for(packed.shape(0) * count(), [&](std::int64_t i) {
    const std::int64_t matrix = i / count();
    const std::int64_t panel = i % count();
    const Tile from{mutable_data(packed), real, padded_columns_in(panel), 1};
    const Tile to{mutable_data(matrices), real, 1, depth_};
    move_tile(from.at(0, (matrix * size()) + offset(panel)),
              to.at(0, (matrix * columns_) + first_column(panel)), {depth_, columns_in(panel)});
  });
  return matrices;
}

Tensor Panels::paired(const Tensor& packed) const {
  if (!has_pairs()) return packed;
  Tensor pairs = allocate_tensor({packed.size() / 2}, real);
  parallel_for(pairs.size() / size() * count(), [&](std::int64_t i) {
    const std::int64_t width = padded_columns_in(i % count());
    const std::int64_t start = (i / count() * size()) + offset(i % count());
    for (std::int64_t at = start; at < start + (depth_ * width); at += width) {
      const float* low = static_cast<const float*>(packed.data()) + (2 * at);
      simd::pair_up(low, low + width, mutable_data<float>(pairs) + at, width);
    }
  });
  return pairs;
}

bool Panels::leave_unpacked(std::int64_t step, Reads reads) {
  // The rows of a larger matrix would evict each other from the second-level cache.
  constexpr std::int64_t most_floats = 128 << 10;
  const bool thrashes = step != width_ && std::abs(step) * depth_ > most_floats;
  if (columns_ % kernel_.lanes != 0 || (thrashes && reads == Reads::many_times)) return false;
  row_step_ = step;
  return true;
}

void Panels::multiply(std::int64_t panel, simd::GemmBlock problem, Range terms) const {
  const std::int64_t column = first_column(panel);
  problem.b_step = row_step_.value_or(padded_columns_in(panel));
  problem.b += offset(panel) + (terms.first * problem.b_step);
  problem.c += column;
  problem.depth_offsets += terms.first;
  problem.depth = terms.size();
  problem.columns = columns_in(panel);
  problem.finish = problem.finish.at(0, column);
  kernel_.run(problem);
}

simd::Words words_for(const Call& call, std::int64_t run, const Lowering& lowering) {
  return lowering.storage_dtype(call.output()) == DType::bfloat16 && run % 2 == 0 &&
                 lowering.is_fixed(call.input(1)) && simd::multiplies_pairs()
             ? simd::Words::bfloat16_pairs
             : simd::Words::floats;
}

Operand read_words(Lowering& lowering, const Tensor& x, const Order& order, simd::Words words) {
  if (words == simd::Words::floats) return lowering.read(x, real, order);
  Shape shape = x.shape();
  shape[order.back()] /= 2;
  return {
      lowering.read(x, DType::bfloat16, order).buffer, real, shape, {dense_strides(shape, order)}};
}

Operand read_panels(Lowering& lowering, const Tensor& x, const std::optional<Order>& order,
                    Panels& panels, const std::function<Matrices(const Strides&)>& matrices_in) {
  if (lowering.is_fixed(x)) {
    const std::string recipe = fmt::format(
        "panels of {} x {} {} in vectors of {}{}", panels.depth(), panels.columns(),
        panels.has_pairs() ? "pairs" : "floats", panels.kernel().lanes, order ? ", reordered" : "");
    return lowering.read_packed(x, recipe, [&](const Tensor& value) {
      Tensor source = value.astype(real);
      if (order) source = permute_dims(source, Shape(order->begin(), order->end())).contiguous();
      const Matrices matrices =
          matrices_in(order ? dense_strides(x.shape(), *order) : source.strides());
      const Panels plain = panels.unpaired();
      const Tensor packed = allocate_tensor({std::ssize(matrices.offsets), plain.size()}, real);
      pack_all(plain, matrices, static_cast<const float*>(source.data()),
               mutable_data<float>(packed));
      return panels.paired(packed);
    });
  }
  Operand source = order ? lowering.read(x, real, *order) : lowering.read(x, real);
  const Matrices matrices = matrices_in(source.layout.strides);
  if (matrices.offsets.size() == 1 && matrices.column_step == 1 &&
      panels.leave_unpacked(matrices.depth_step))
    return source;
  Operand packed = lowering.scratch({std::ssize(matrices.offsets), panels.size()}, real);
  lowering.emit(launch([=](Buffers buffers) {
                  pack_all(panels, matrices, floats(source, buffers), floats(packed, buffers));
                }),
                {source}, {packed}, "pack");
  return packed;
}

}  // namespace plait::cpu
