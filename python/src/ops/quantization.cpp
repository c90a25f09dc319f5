// The functions of plait/quantization.hpp.
#include "plait/quantization.hpp"

#include "binding.hpp"

namespace plait::python {

void bind_quantization(nb::module_& m) {
  using ZeroPoint = std::optional<TensorLike>;
  m.def(
      "quantize",
      wrap([](const Tensor& x, const TensorLike& scale, const ZeroPoint& zero_point,
              const std::optional<DType>& dtype, int axis, std::int64_t block_size, bool saturate) {
        return quantize(x, scale, zero_point, {dtype, axis, block_size, saturate});
      }),
      "x"_a, "scale"_a, "zero_point"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(),
      "axis"_a = 1, "block_size"_a = 0, "saturate"_a = true,
      "round(x / scale) + zero_point, within the range of the dtype.");
  m.def("dequantize",
        wrap([](const Tensor& codes, const TensorLike& scale, const ZeroPoint& zero_point,
                const std::optional<DType>& dtype, int axis, std::int64_t block_size) {
          return dequantize(codes, scale, zero_point, {dtype, axis, block_size});
        }),
        "codes"_a, "scale"_a, "zero_point"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(),
        "axis"_a = 1, "block_size"_a = 0, "(codes - zero_point) * scale");
}

}  // namespace plait::python
