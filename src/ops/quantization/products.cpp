// Matmul and convolution of 8-bit codes.
//
// Only floats have fast kernels, and float32 holds every integer up to 2^24. For an int32 result,
// each sum is cut into pieces that stay below that, and the pieces are added as integers. Any other
// result goes through float32 anyway, so it takes a single matmul or convolution.
#include "ops/network/layers.hpp"
#include "ops/quantization/codes.hpp"
#include "plait/quantization.hpp"

namespace plait {
namespace {

/// 256 · 255 · 255 < 2^24
constexpr std::int64_t exact_terms = 256;
/// The value of one code in an operand. It keeps the sum of a piece within the range of float16,
/// for a Model that stores its activations in that dtype. A power of two causes no rounding.
constexpr double step = 0x1p-8;

/// The distance of each code from its zero point, times `step`.
Tensor centred(const Tensor& codes, const Tensor& zero_point) {
  if (bit_width(codes.dtype()) != 8)
    fail("the codes must be 8 bits wide, not {}", to_string(codes.dtype()));
  const Tensor x = astype(codes, DType::float32);
  const Tensor distances = zero_point.defined() ? x - zero_point : x;
  if (distances.shape() != x.shape()) {
    fail("the zero point {} does not fit the codes {}", to_string(zero_point.shape()),
         to_string(x.shape()));
  }
  return distances * step;
}

/// Undoes `step` in the matmul of two centred operands.
Tensor unstepped(const Tensor& product) {
  // fold_scales() would move a factor, and any that follows, into the weights, but not a divisor.
  return product / (step * step);
}

/// Adds such a matmul to the int32 `total`, which starts out undefined.
void accumulate(Tensor& total, const Tensor& product) {
  // A GPU may convolve by FFT or Winograd's algorithm, whose results are slightly off.
  const Tensor whole = astype(round(unstepped(product)), DType::int32);
  total = total.defined() ? total + whole : whole;
}

Tensor exact_matmul(const Tensor& x, const Tensor& y) {
  const int axis = y.ndim() == 1 ? -1 : -2;
  const std::int64_t depth = y.shape(axis);
  require_few(depth, "terms in each sum");
  if (!sizes_fit(depth, x.shape(-1)))
    fail("cannot multiply {} by {}", to_string(x.shape()), to_string(y.shape()));
  Tensor total;
  for (std::int64_t first = 0; first < depth || !total.defined(); first += exact_terms) {
    const std::int64_t stop = first + exact_terms;
    accumulate(total,
               matmul(slice(x, first, stop, {.axes = -1}), slice(y, first, stop, {.axes = axis})));
  }
  return total;
}

Tensor float_convolution(const Call& call, const Tensor& x, const Tensor& w) {
  return convolution(x, w, {},
                     {.stride = call.ints("stride"),
                      .padding = call.ints("padding"),
                      .dilation = call.ints("dilation"),
                      .groups = call.attr<std::int64_t>("groups"),
                      .auto_pad = call.attr<AutoPad>("auto_pad")});
}

/// A piece has a few channels of each group, or, for a very large kernel, some taps of one channel.
Tensor exact_convolution(const Call& call, const Tensor& x, const Tensor& w) {
  const auto groups = call.attr<std::int64_t>("groups");
  const Shape kernel_shape(w.shape().begin() + 2, w.shape().end());
  const std::int64_t taps = element_count(kernel_shape);
  require_few(element_count({w.shape(1), taps}), "terms in each sum");
  if (w.size() == 0) fail("the weight {} is empty", to_string(w.shape()));
  const Tensor grouped = unflatten(x, 1, {groups, w.shape(1)});
  const Tensor tap_pieces = reshape(floor_divide(arange(taps), exact_terms), kernel_shape);
  const std::int64_t channels = std::max<std::int64_t>(exact_terms / taps, 1);
  Tensor total;
  for (std::int64_t first = 0; first < w.shape(1); first += channels) {
    const Tensor input = flatten(slice(grouped, first, first + channels, {.axes = 2}), 1, 2);
    const Tensor kernel = slice(w, first, first + channels, {.axes = 1});
    for (std::int64_t i = 0; i * exact_terms < taps; ++i) {
      const Tensor piece = taps <= exact_terms ? kernel : where(tap_pieces == i, kernel, 0);
      accumulate(total, float_convolution(call, input, piece));
    }
  }
  return total;
}

bool is_exact_sum(const Tensors& inputs, DType dtype) {
  return dtype == DType::int32 && !inputs[quantized_product::result_zero].defined();
}

template <bool convolves>
Tensor multiply_codes(const Call& call, const Tensors& given) {
  using namespace quantized_product;
  Tensors in = given;
  in.resize(a_scale + 1);
  Tensor x = centred(in[a], in[a_zero]);
  if (in[a_scale].defined()) x = x * in[a_scale];
  const Tensor w = centred(in[b], in[b_zero]);
  const DType dtype = call.output().dtype();
  if (is_exact_sum(in, dtype))
    return convolves ? exact_convolution(call, x, w) : exact_matmul(x, w);
  return finish_quantized_product(
      unstepped(convolves ? float_convolution(call, x, w) : matmul(x, w)), in, dtype);
}

}  // namespace

Tensor finish_quantized_product(const Tensor& sums, const Tensors& inputs, DType dtype) {
  using namespace quantized_product;
  if (is_exact_sum(inputs, dtype)) return sums;
  Tensor y = astype(sums, DType::float32);
  if (inputs[bias].defined()) y = y + inputs[bias];
  if (inputs[scale].defined()) y = y * inputs[scale];
  return inputs[result_zero].defined() ? quantize(y, 1, inputs[result_zero]) : y;
}

const Op quantized_matmul_op = op_on_codes<multiply_codes<false>>("quantized_matmul");
const Op quantized_convolution_op = op_on_codes<multiply_codes<true>>("quantized_convolution");

}  // namespace plait
