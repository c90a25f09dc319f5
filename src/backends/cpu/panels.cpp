#include "backends/cpu/panels.hpp"

#include <fmt/format.h>

#include "backends/cpu/threads.hpp"
#include "backends/cpu/tile.hpp"
#include "plait/manipulation.hpp"

namespace plait::cpu {
namespace {

void pack_all(const Panels& panels, const Matrices& matrices, const float* source, float* packed) {
  parallel_stretches(std::ssize(matrices.offsets) * panels.count(), panels.size() / panels.count(),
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

Panels::Panels(std::int64_t depth, std::int64_t columns)
    : kernel_(simd::best_product_kernel()), depth_(depth), columns_(columns) {
  const std::int64_t vectors = ceil_div(columns, kernel_.lanes);
  width_ = ceil_div(vectors, ceil_div(vectors, kernel_.most_vectors)) * kernel_.lanes;
}

void Panels::pack(std::int64_t panel, const float* source, std::int64_t depth_step,
                  std::int64_t column_step, float* packed) const {
  const std::int64_t columns = columns_in(panel);
  const std::int64_t width = round_up(columns, kernel_.lanes);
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

void Panels::multiply(std::int64_t panel, simd::Product product) const {
  const std::int64_t column = first_column(panel);
  product.b += offset(panel);
  product.c += column;
  product.depth = depth_;
  product.columns = columns_in(panel);
  if (product.bias != nullptr) product.bias += column;
  if (product.residual != nullptr) product.residual += column;
  kernel_.run(product);
}

Operand read_panels(Lowering& lowering, const Tensor& x, const std::optional<Order>& order,
                    const Panels& panels,
                    const std::function<Matrices(const Strides&)>& matrices_in) {
  if (lowering.is_fixed(x)) {
    const std::string recipe =
        fmt::format("panels of {} x {} in vectors of {}{}", panels.depth(), panels.columns(),
                    panels.kernel().lanes, order ? ", reordered" : "");
    return lowering.read_packed(x, recipe, [&](const Tensor& value) {
      Tensor source = value.astype(real);
      if (order) source = permute_dims(source, Shape(order->begin(), order->end())).contiguous();
      const Matrices matrices =
          matrices_in(order ? dense_strides(x.shape(), *order) : source.strides());
      Tensor packed = allocate_tensor({std::ssize(matrices.offsets), panels.size()}, real);
      pack_all(panels, matrices, static_cast<const float*>(source.data()),
               mutable_data<float>(packed));
      return packed;
    });
  }
  const Operand source = order ? lowering.read(x, real, *order) : lowering.read(x, real);
  const Matrices matrices = matrices_in(source.layout.strides);
  Operand packed = lowering.scratch({std::ssize(matrices.offsets), panels.size()}, real);
  lowering.emit(launch([=](Buffers buffers) {
                  pack_all(panels, matrices, floats(source, buffers), floats(packed, buffers));
                }),
                {source}, {packed}, "pack");
  return packed;
}

}  // namespace plait::cpu
