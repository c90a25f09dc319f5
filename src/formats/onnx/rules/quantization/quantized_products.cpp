// Matrix products and convolutions of 8-bit codes.
//
// Only floats have fast kernels, and float32 holds every integer up to 2^24. Where the result is
// int32, each sum is cut into pieces that stay below that, and the pieces are added as integers.
// The other ops turn their sums into float32 in any case, so they take one product.
#include "formats/onnx/rules/families.hpp"
#include "ops/network/layers.hpp"
#include "plait/quantization.hpp"

namespace plait::onnx {
namespace {

/// 256 · 255 · 255 < 2^24
constexpr std::int64_t exact_terms = 256;
/// What one code counts for in an operand. It keeps the sum of a piece within the range of float16,
/// for a Model that stores its intermediate results so. A power of two changes no digit.
constexpr double step = 0x1p-8;

/// A scale or a zero point, or none. A vector is made to run along `axis`, which is negative.
Tensor spread_along(int axis, const Tensor& values) {
  if (!values.defined()) return {};
  const Tensor numbers = astype(values, DType::float32);
  if (numbers.size() == 1) return reshape(numbers, Shape{});
  return numbers.ndim() == 1 ? along(0, -axis, numbers) : numbers;
}
Tensor by_row(const Tensor& values) { return spread_along(-2, values); }
Tensor by_column(const Tensor& values) { return spread_along(-1, values); }

/// How far each code is from its zero point, in steps.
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

/// A product of centred operands, in whole codes.
Tensor unstepped(const Tensor& product) {
  // The compiler would move a factor, and any that follows, into the weights. It leaves a divisor.
  return product / (step * step);
}

/// Adds such a product to the int32 `total`, which starts out undefined.
void accumulate(Tensor& total, const Tensor& product) {
  // A GPU may convolve by a transform, whose results are slightly off.
  const Tensor whole = astype(round(unstepped(product)), DType::int32);
  total = total.defined() ? total + whole : whole;
}

Tensor float_product(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  return unstepped(matmul(centred(a, by_row(a_zero)), centred(b, by_column(b_zero))));
}

Tensor integer_product(const Node& n) {
  const Tensor a = centred(at_least(1, n.input(0)), by_row(n.optional_input(2)));
  const Tensor b = centred(at_least(1, n.input(1)), by_column(n.optional_input(3)));
  const int axis = b.ndim() == 1 ? -1 : -2;
  const std::int64_t depth = checked_count("the length of each sum", a.shape(-1));
  if (depth != b.shape(axis))
    fail("cannot multiply {} by {}", to_string(a.shape()), to_string(b.shape()));
  Tensor total;
  for (std::int64_t first = 0; first < depth || !total.defined(); first += exact_terms) {
    const std::int64_t stop = first + exact_terms;
    accumulate(total, matmul(narrow(a, -1, first, stop), narrow(b, axis, first, stop)));
  }
  return total;
}

/// Input `i` of a convolution, centred on input `zero_point`, which may run along `axis`.
Tensor centred_on(const Node& n, std::size_t i, std::size_t zero_point, int axis) {
  const Tensor codes = at_least(3, n.input(i));
  return centred(codes, spread_along(axis - codes.ndim(), n.optional_input(zero_point)));
}

Tensor convolved(const Node& n, const Tensor& x, const Tensor& w) {
  return call(n, "Conv", {x, w}, n.attributes);
}

/// A piece has a few channels of each group. Of a very large kernel, it has only some taps.
Tensor integer_convolution(const Node& n) {
  const Tensor x = centred_on(n, 0, 2, 1);
  const Tensor w = centred_on(n, 1, 3, 0);
  const std::int64_t groups = n.attr("group", 1);
  checked_count("the length of each sum", size_between(w, 1, w.ndim()));
  if (w.size() == 0 || x.shape(1) != groups * w.shape(1)) {
    fail("the weight {} cannot take {} channels in {} groups", to_string(w.shape()), x.shape(1),
         groups);
  }
  const Tensor grouped = unflatten(x, 1, {groups, w.shape(1)});
  const std::int64_t taps = size_between(w, 2, w.ndim());
  const Tensor tap_pieces = reshape(floor_divide(arange(taps), exact_terms),
                                    Shape(w.shape().begin() + 2, w.shape().end()));
  const std::int64_t channels = std::max<std::int64_t>(exact_terms / taps, 1);
  Tensor total;
  for (std::int64_t first = 0; first < w.shape(1); first += channels) {
    const Tensor input = flatten(narrow(grouped, 2, first, first + channels), 1, 2);
    const Tensor kernel = narrow(w, 1, first, first + channels);
    for (std::int64_t i = 0; i * exact_terms < taps; ++i) {
      const Tensor piece = taps <= exact_terms ? kernel : where(tap_pieces == i, kernel, 0);
      accumulate(total, convolved(n, input, piece));
    }
  }
  return total;
}

/// Sums that each stand for `unit`, as codes by the scale in input `i` and the zero point after it.
Tensor requantized(const Node& n, const Tensor& sums, const Tensor& unit, std::size_t i) {
  return quantize(sums * (unit / by_row(n.input(i))), 1, n.input(i + 1));
}

Tensor quantized_product(const Node& n) {
  const Tensor sums = float_product(n.input(0), n.input(2), n.input(3), n.input(5));
  return requantized(n, sums, by_row(n.input(1)) * by_column(n.input(4)), 6);
}

Tensor quantized_convolution(const Node& n) {
  Tensor sums = unstepped(convolved(n, centred_on(n, 0, 2, 1), centred_on(n, 3, 5, 0)));
  if (n.has_input(8)) sums = sums + along(1, sums.ndim(), n.input(8));
  const auto by_channel = [&](std::size_t i) { return spread_along(1 - sums.ndim(), n.input(i)); };
  return requantized(n, sums, by_channel(1) * by_channel(4), 6);
}

Tensor quantized_gemm(const Node& n) {
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    return n.attr(transposed, false) ? matrix_transpose(n.input(i)) : n.input(i);
  };
  Tensor sums = float_product(operand(0, "transA"), n.input(2), operand(3, "transB"), n.input(5));
  if (n.has_input(6)) sums = sums + n.input(6);
  const Tensor unit = n.attr("alpha", 1.0) * by_row(n.input(1)) * by_column(n.input(4));
  return n.has_input(7) ? requantized(n, sums, unit, 7) : sums * unit;
}

Type type_of_gemm(const Node& n, std::size_t /*output*/) {
  return {n.has_input(7) ? n.input(8).dtype() : DType::float32};
}

/// The schema puts a vector of A's scales or zero points along A's columns. ONNX Runtime has no
/// such zero points, and puts the scales along the result's columns, because its fusion may have
/// swapped A's scale with B's. Where that fits, the file means that.
Tensor dequantized_product(const Node& n) {
  enum Input : std::uint8_t { a, b, a_scale, b_scale, a_zero, b_zero };
  const auto numbers = [&](Input i) { return by_column(n.optional_input(i)); };
  Tensor left = centred(n.input(a), numbers(a_zero));
  Tensor unit = numbers(a_scale);
  const bool has_one_zero = !n.has_input(a_zero) || n.input(a_zero).size() == 1;
  if (unit.ndim() == 1 && (!has_one_zero || unit.size() != n.input(b).shape(-1)))
    left = left * std::exchange(unit, scalar_tensor(1, DType::float32));
  const Tensor y =
      unstepped(matmul(left, centred(n.input(b), numbers(b_zero)))) * (unit * numbers(b_scale));
  return astype(n.has_input(6) ? y + n.input(6) : y, n.input(2).dtype());
}

Tensor dynamically_quantized_product(const Node& n) {
  Node quantizer("DynamicQuantizeLinear", n.opset(), {1, 1, 1});
  quantizer.inputs = {n.input(0)};
  const Tensors a = find_rule(quantizer.op())->run(quantizer);
  return call(n, "com.microsoft.MatMulIntegerToFloat",
              {a[0], n.input(1), a[1], n.input(2), a[2], n.optional_input(3), n.optional_input(4)});
}

}  // namespace

Rules quantized_product_rules() {
  constexpr std::string_view window = "kernel_shape strides pads dilations auto_pad group";
  return {
      {"MatMulInteger",
       {.needs = Needs::shapes, .settings = slots(2, 3), .type = gives<DType::int32>},
       integer_product},
      {"ConvInteger",
       {window, Needs::shapes, 1, slots(2, 3), gives<DType::int32>},
       integer_convolution},
      {"QLinearMatMul",
       {.needs = Needs::shapes, .settings = ~slots(0, 3), .type = like_input<7>},
       quantized_product},
      {"QLinearConv",
       {window, Needs::shapes, 1, ~slots(0, 3, 8), like_input<7>},
       quantized_convolution},
      {"com.microsoft.QGemm",
       {"alpha transA transB", Needs::shapes, 1, ~slots(0, 3, 6), type_of_gemm},
       quantized_gemm},
      {"com.microsoft.MatMulIntegerToFloat",
       {.needs = Needs::shapes, .settings = slots(2, 3, 4, 5), .type = like_input<2>},
       dequantized_product},
      {"com.microsoft.DynamicQuantizeMatMul",
       {.needs = Needs::shapes, .settings = slots(2, 3)},
       dynamically_quantized_product},
  };
}

}  // namespace plait::onnx
