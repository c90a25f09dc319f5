#include "backends/portable/claims.hpp"

#include <algorithm>

#include "backends/gpu/reduction.hpp"
#include "backends/portable/executor.hpp"

namespace plait::portable {
namespace {

/// A tile would be mostly empty with fewer rows or columns, and is slow to compile for less work.
constexpr std::int64_t fewest_lines = 8;
constexpr std::int64_t least_work = 1 << 16;
/// Tiled kernels use 32-bit indices.
constexpr std::int64_t most_elements = 1 << 30;

bool gains_from_tiles(std::int64_t batch, std::int64_t rows, std::int64_t columns,
                      std::int64_t depth) {
  return std::min(rows, columns) >= fewest_lines && batch * rows * columns * depth >= least_work;
}

/// A small operand may still reach far: as a view of a huge tensor, or as a table to gather from.
bool counts_in_32_bits(const gpu::BoundedKernel& kernel) {
  return gpu::choose_index_dtype(kernel) == DType::int32;
}

Gemm matmul_gemm(const Call& call, Lowering& lowering, DType dtype) {
  const Shape& shape = call.output().shape();
  Gemm gemm{lowering.read(call.input(0), dtype), lowering.read(call.input(1), dtype),
            lowering.write(call.output(), dtype, row_major(shape.size()))};
  const auto strides_of = [&](const Operand& x) {
    Shape whole = shape;
    std::ranges::copy(std::span(x.shape).last(2), whole.end() - 2);
    return broadcast_strides(x.shape, x.layout.strides, whole);
  };
  const Strides a = strides_of(gemm.a);
  const Strides b = strides_of(gemm.b);
  const Strides& y = gemm.y.layout.strides;
  const std::size_t rows = shape.size() - 2;
  // Where one matrix serves the whole batch, that makes one tall matmul.
  for (std::size_t i = 0; i < rows; ++i)
    (b[i] == 0 ? gemm.rows : gemm.batch).push_back({shape[i], a[i], b[i], y[i]});
  gemm.rows.push_back({.size = shape[rows], .a = a[rows], .y = y[rows]});
  gemm.columns = {{.size = shape.back(), .b = b.back(), .y = y.back()}};
  gemm.depth = {{.size = gemm.a.shape.back(), .a = a.back(), .b = b[rows]}};
  return gemm;
}

/// Channels last, unless the channels do not fill whole vectors.
Operand read_image(const Tensor& x, Lowering& lowering, DType dtype) {
  return x.shape(1) % 4 == 0 ? lowering.read(x, dtype, channels_last(x.ndim()))
                             : lowering.read(x, dtype);
}

/// The axes of a convolution, with the strides of the image as `a`, those of the filters as `b`,
/// and those of the result as `y`.
struct ConvolutionAxes {
  ConvolutionAxes(Operand& x, const Operand& weight, const Operand& y, const Window& window,
                  std::int64_t groups) {
    const Strides& in = x.layout.strides;
    const Strides& filter = weight.layout.strides;
    const Strides& out = y.layout.strides;
    const std::int64_t inputs = weight.shape[1];
    const std::int64_t outputs = weight.shape[0] / groups;
    group = {{groups, inputs * in[1], outputs * filter[0], outputs * out[1]}};
    filters = {{.size = outputs, .b = filter[0], .y = out[1]}};
    pixels = {{.size = x.shape[0], .a = in[0], .y = out[0]}};
    for (int i = 0; i < std::ssize(window); ++i) {
      const WindowAxis& axis = window[i];
      pixels.push_back({axis.output, axis.stride * in[2 + i], 0, out[2 + i], i, axis.stride});
      taps.push_back({axis.size, axis.dilation * in[2 + i], filter[2 + i], 0, i, axis.dilation});
      edges.push_back({.start = -axis.before, .size = axis.input});
      x.layout.offset -= axis.before * in[2 + i];
    }
    taps.push_back({.size = inputs, .a = in[1], .b = filter[1]});
  }

  Gemm::Axes group;
  Gemm::Axes pixels;
  Gemm::Axes filters;
  /// With the input's channels.
  Gemm::Axes taps;
  std::vector<Gemm::Edge> edges;
};

Gemm convolution(const Call& call, Lowering& lowering, DType dtype) {
  const std::size_t rank = call.shape(0).size();
  Order filters_last = channels_last(rank);
  std::ranges::rotate(filters_last, filters_last.begin() + 1);
  Operand x = read_image(call.input(0), lowering, dtype);
  const Operand weight = lowering.read(call.input(1), dtype, filters_last);
  const Operand y = lowering.write(call.output(), dtype, channels_last(rank));
  const ConvolutionAxes axes(x, weight, y, window_of(call), call.attr<std::int64_t>("groups"));
  return {x, weight, y, axes.group, axes.pixels, axes.filters, axes.taps, axes.edges};
}

/// The same axes in other roles: the result is the weight, and the sum is over the pixels.
Gemm weight_gradient(const Call& call, Lowering& lowering, DType dtype) {
  Operand x = read_image(call.input(0), lowering, dtype);
  const Operand dy = read_image(call.input(1), lowering, dtype);
  const Operand weight = lowering.write(call.output(), dtype, channels_last(x.shape.size()));
  ConvolutionAxes axes(x, weight, dy, window_of_adjoint(call), call.attr<std::int64_t>("groups"));
  for (Gemm::Axes* group : {&axes.group, &axes.pixels, &axes.filters, &axes.taps}) {
    for (Gemm::Axis& axis : *group)
      std::tie(axis.a, axis.b, axis.y) = std::tuple(axis.y, axis.a, axis.b);
  }
  for (Gemm::Edge& edge : axes.edges) edge.of_b = true;
  return {dy, x, weight, axes.group, axes.filters, axes.taps, axes.pixels, axes.edges};
}

/// Split-K: one launch sums each part of the depth into scratch memory, and the next adds those up.
void emit_split(const Gemm& gemm, const Tuner::Choice& choice, Lowering& lowering,
                const Dialect& dialect, const gpu::Compile& compile) {
  const std::int64_t split = round_up(ceil_div(size_of(gemm.depth), choice.splits), Tile::slab);
  const std::int64_t splits = ceil_div(size_of(gemm.depth), split);
  const std::int64_t size = element_count(gemm.y.shape);
  Gemm parts = gemm;
  parts.y = lowering.scratch({splits, size}, DType::float32);
  parts.batch.insert(parts.batch.begin(), {.size = splits, .y = size});
  lowering.emit(make_launch([=, &dialect](bool aligned) {
                  return generate_tiled(parts, {}, split, choice.tile, dialect, aligned);
                }),
                {gemm.a, gemm.b}, {parts.y});

  const std::optional<Kernel> rest = lowering.take_rest();
  const std::int64_t channels = rest ? rest->extent[1] : size;
  gpu::Reduction sum({size / channels, channels, splits}, gemm.y, {channels, 1});
  const int terms = sum.load(parts.y, {channels, 1, size});
  lowering.emit(compile(std::move(sum).finish(Reducer::sum, terms, rest)), {parts.y}, {gemm.y});
}

}  // namespace

bool claims_gemm(const Call& call, DType dtype) {
  const Op* const op = call.output().node().op;
  if (op != &matmul_op && op != &convolution_op && op != &convolution_weight_gradient_op)
    return false;
  const auto fits = [](const Tensor& x) { return x.size() < most_elements; };
  if (!is_floating(dtype) || !fits(call.output()) || !std::ranges::all_of(call.inputs(), fits))
    return false;
  const Shape& shape = call.output().shape();
  if (op == &convolution_op) return true;
  // The other weight gradients decompose into reductions too, which fuse with more.
  if (op == &convolution_weight_gradient_op)
    return shape[1] > 1 || shape[0] != call.attr<std::int64_t>("groups");
  const std::int64_t matrices = call.input(1).size() / call.shape(1).end()[-2] / shape.back();
  const std::int64_t depth = call.shape(0).back();
  // A small matmul is claimed as a plain reduction, which can fuse its epilogue. A large thin one
  // is decomposed, since its definition reads the operands in memory order.
  return call.output().size() * depth < least_work ||
         (dtype != DType::float64 &&
          gains_from_tiles(matrices, call.output().size() / matrices / shape.back(), shape.back(),
                           depth));
}

void lower_gemm(const Call& call, Lowering& lowering, const Dialect& dialect, Tuner& tuner,
                const gpu::Compile& compile) {
  const Op* const op = call.output().node().op;
  const DType dtype = lowering.storage_dtype(call.output());
  const auto of_windows = op == &convolution_op ? convolution : weight_gradient;
  Gemm gemm = (op == &matmul_op ? matmul_gemm : of_windows)(call, lowering, dtype);
  gemm.simplify();
  const bool has_tiles = dtype != DType::float64 && counts_in_32_bits(gemm.kernel({})) &&
                         gains_from_tiles(size_of(gemm.batch), size_of(gemm.rows),
                                          size_of(gemm.columns), size_of(gemm.depth));
  const std::optional<Tuner::Choice> choice = has_tiles ? tuner.choose(gemm) : std::nullopt;
  if (choice && choice->splits > 1) return emit_split(gemm, *choice, lowering, dialect, compile);

  const std::optional<Kernel> rest = lowering.take_rest();
  const gpu::BoundedKernel plain = gemm.kernel(rest);
  if (!choice || !counts_in_32_bits(plain))
    return lowering.emit(compile(plain), {gemm.a, gemm.b}, {gemm.y});
  lowering.emit(make_launch([=, &dialect, tile = choice->tile](bool aligned) {
                  return generate_tiled(gemm, rest, {}, tile, dialect, aligned);
                }),
                {gemm.a, gemm.b}, {gemm.y});
}

}  // namespace plait::portable
