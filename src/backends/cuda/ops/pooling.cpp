// The gradient of max pooling, with the channels last.
#include <algorithm>
#include <numeric>

#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cuda {
namespace {

constexpr unsigned threads = 256;
/// The position of a maximum within its window is kept in a byte.
constexpr std::int64_t most_taps = 255;

/// A first launch finds the first maximum of each window. In a second, each pixel sums the
/// gradients of the windows that it won, so there are no atomics.
constexpr std::string_view gradient_kernel = R"(
extern "C" __global__ void __launch_bounds__(256) plait_kernel(
    int finds, int count, T* dx, const T* x, const T* dy, u8* winners, int channels,
    int height, int rows, int top, int width, int columns, int left) {
  const int point = blockIdx.x * blockDim.x + threadIdx.x;
  const int pixel = point / (channels / lanes), channel = point * lanes - pixel * channels;
  const int line = pixel / (finds ? columns : width), j = pixel - line * (finds ? columns : width);
  const int image = line / (finds ? rows : height), i = line - image * (finds ? rows : height);
  await_inputs();
  if (point >= count) return;
  float values[lanes], results[lanes]{};
  int taps[lanes]{};
  if (finds) {
    bool is_first = true;
#pragma unroll
    for (int tap = 0; tap < tall * wide; ++tap) {
      const int y = i * down - top + tap / wide, z = j * across - left + tap % wide;
      const bool found = y >= 0 && y < height && z >= 0 && z < width;
      load_vector(values, x + (found ? (image * height + y) * width + z : 0) * channels + channel);
#pragma unroll
      for (int v = 0; v < lanes; ++v) {
        const bool wins = is_first | (!(values[v] <= results[v]) & (results[v] == results[v]));
        results[v] = found & wins ? values[v] : results[v];
        taps[v] = found & wins ? tap : taps[v];
      }
      is_first &= !found;
    }
    return store_vector(taps, winners + point * lanes);
  }
  constexpr int most_rows = (tall + down - 1) / down, most_columns = (wide + across - 1) / across;
#pragma unroll
  for (int turn = 0; turn < most_rows * most_columns; ++turn) {
    const int row = (i + top) / down - turn / most_columns, y = i + top - row * down;
    const int column = (j + left) / across - turn % most_columns, z = j + left - column * across;
    const bool found = row >= 0 && row < rows && y < tall && column >= 0 && column < columns && z < wide;
    const int at = (found ? (image * rows + row) * columns + column : 0) * channels + channel;
    load_vector(values, dy + at);
    load_vector(taps, winners + at);
#pragma unroll
    for (int v = 0; v < lanes; ++v) results[v] += taps[v] == (found ? y * wide + z : -1) ? values[v] : 0;
  }
  store_vector(results, dx + point * lanes);
}
)";

Window planar_window(const Call& call) {
  Window window = window_of(call);
  if (window.size() == 1) window.insert(window.begin(), WindowAxis{});
  return window;
}

}  // namespace

std::string max_pool_gradient_source(DType dtype, std::int64_t lanes, const Window& window) {
  return fmt::format(
      "using T = {};\nconstexpr int lanes = {}, tall = {}, down = {}, wide = {}, across = {};{}",
      type_of(dtype), lanes, window[0].size, window[0].stride, window[1].size, window[1].stride,
      gradient_kernel);
}

bool claims_max_pool_gradient(const Call& call, DType dtype) {
  const Window window = planar_window(call);
  return window.size() == 2 && (dtype == DType::float32 || is_half(dtype)) &&
         std::max(call.input(0).size(), call.input(1).size()) <= most_elements / 2 &&
         call.shape(0)[1] % 2 == 0 && window[0].dilation * window[1].dilation == 1 &&
         window[0].size * window[1].size <= most_taps;
}

void lower_max_pool_gradient(const Call& call, Lowering& lowering, Libraries& libraries) {
  const DType dtype = lowering.storage_dtype(call.output());
  const Order order = channels_last(call.shape(0).size());
  const Operand x = lowering.read(call.input(0), dtype, order);
  const Operand dy = lowering.read(call.input(1), dtype, order);
  const Operand dx = lowering.write(call.output(), dtype, order);
  const Window window = planar_window(call);
  const std::int64_t channels = x.shape[1];
  const std::int64_t lanes = std::gcd<std::int64_t>(channels, gpu::vector_bytes / byte_size(dtype));
  const Operand winners = lowering.scratch(dy.shape, DType::uint8);

  gpu::Program program{.source = max_pool_gradient_source(dtype, lanes, window)};
  for (const std::int64_t finds : {1, 0}) {
    const std::int64_t count = element_count(finds == 1 ? dy.shape : x.shape) / lanes;
    gpu::Dispatch dispatch{.blocks = {static_cast<unsigned>(ceil_div(count, threads)), 1, 1},
                           .threads = {threads, 1, 1},
                           .arguments = {{.value = finds},
                                         {.value = count},
                                         address_of(dx),
                                         address_of(x),
                                         address_of(dy),
                                         address_of(winners),
                                         {.value = channels}}};
    for (const WindowAxis& axis : window) {
      for (const std::int64_t number : {axis.input, axis.output, axis.before})
        dispatch.arguments.push_back({.value = number});
    }
    program.dispatches.push_back(std::move(dispatch));
  }
  lowering.emit(make_launch(libraries.context(), program), {x, dy}, {dx, winners});
}

}  // namespace plait::cuda
