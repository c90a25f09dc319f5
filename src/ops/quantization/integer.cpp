#include "ops/quantization/integer.hpp"

#include "ops/convolution/window.hpp"

namespace plait {

const Op integer_product_op{
    .name = "integer_product",
    .dtype = dtype_attribute,
    .shape =
        [](const Call& call) {
          const std::int64_t filters = call.shape(integer_product::b)[0];
          Shape shape = call.shape(integer_product::a);
          if (convolves(call)) return windowed_shape(shape[0], filters, window_of(call));
          shape.back() = filters;
          return shape;
        },
};

const Op block_product_op{
    .name = "block_product",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(block_product::x);
          shape.back() = call.shape(block_product::bytes)[0];
          return shape;
        },
};

const Op lookup_op{.name = "lookup", .shape = same_as_input};

}  // namespace plait
