#include "formats/common/open_sizes.hpp"

#include <algorithm>

#include "core/graph/identity.hpp"
#include "model/specs.hpp"

namespace plait {
namespace {

Shape agreed(const Shape& found, const Shape& declared) {
  const std::optional<Shape> shape = merged(found, declared);
  if (!shape) {
    fail("a result has the shape {}, where the file has {}", to_string(found), to_string(declared));
  }
  return *shape;
}

/// (x; shape)
const Op with_shape_op{
    .name = "with_shape",
    .shape = [](const Call& call) { return agreed(call.shape(0), call.ints("shape")); },
    .expand = [](const Call& call) { return call.input(0); },
    .view = same_layout,
};

/// (x, number; lowest, highest, message)
const Op provided_op{
    .name = "assert",
    .shape = same_as_input,
    .expand =
        [](const Call& call) {
          const auto number = call.input(1).item<std::int64_t>();
          if (number >= call.attr<std::int64_t>("lowest") &&
              number <= call.attr<std::int64_t>("highest")) {
            return call.input(0);
          }
          auto message = call.attr<std::string>("message");
          if (message.ends_with("{}"))
            message.replace(message.size() - 2, 2, std::to_string(number));
          throw Error(message);
        },
    .value_inputs = 1,
    .view = same_layout,
};

}  // namespace

Tensor with_shape(const Tensor& x, const Shape& shape) {
  if (x.node().type.ranked && agreed(x.shape(), shape) == x.shape()) return x;
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < unknown_dim; }))
    fail("the shape {} has a negative size", to_string(shape));
  Tensor y = apply(with_shape_op, {x}, {{"shape", shape}});
  // apply() leaves a result unranked if any input is unranked.
  if (!y.node().type.ranked) y.node().type = {y.dtype(), shape};
  return y;
}

Tensor provided_that(const Tensor& x, const Tensor& number, std::int64_t lowest,
                     std::int64_t highest, const std::string& message) {
  return apply(provided_op, {x, number},
               {{"lowest", lowest}, {"highest", highest}, {"message", message}});
}

}  // namespace plait
