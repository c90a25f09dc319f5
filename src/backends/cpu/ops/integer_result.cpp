#include "backends/cpu/ops/integer_result.hpp"

#include <array>
#include <bit>

#include "ops/support.hpp"

namespace plait::cpu {

IntegerResult::IntegerResult(const Call& product, Lowering& lowering, const Order& order)
    : a_zero_(read_optional(lowering, product.input(integer_product::a_zero))),
      filter_sums_(lowering.read_packed(
          product.input(integer_product::b), "sums",
          [](const Tensor& filters) {
            return astype(sum(flatten(filters, 1), 1), DType::int32).contiguous();
          })),
      bias_(read_optional(lowering, product.input(integer_product::bias))),
      scale_(read_optional(lowering, product.input(integer_product::scale))),
      shift_(read_optional(lowering, product.input(integer_product::shift))),
      bounds_{.lowest = static_cast<float>(product.attr<double>("lowest")),
              .highest = static_cast<float>(product.attr<double>("highest"))},
      zero_(static_cast<float>(product.attr<double>("zero"))) {
  const Tensor& y = product.output();
  const Tensor& b_zero = product.input(integer_product::b_zero);
  if (const auto zero = uniform_value(b_zero); !zero || zero->as<double>() != 0)
    b_zero_ = read_optional(lowering, b_zero);
  if (product.has("sum")) {
    residual_ = read_rows(lowering, product.input(integer_product::residual), order, DType::uint8);
    std::array<float, sizeof sum_ / sizeof(float)> numbers;
    std::ranges::copy(product.attr<std::vector<double>>("sum"), numbers.begin());
    sum_ = std::bit_cast<ResidualSum>(numbers);
  }
  if (y.dtype() == real) {
    floats_.emplace(lowering, order);
  } else {
    const Operand place = lowering.write_rows(y, y.dtype(), order);
    integers_ = {place, row_step(place, order).value()};
  }
}

void IntegerResult::write(Buffers buffers, simd::Sums sums, const simd::InputSums& inputs,
                          TileSize first) const {
  const auto columns = [&](const Operand& x) {
    return simd::Columns{floats(x, buffers), !x.shape.empty()}.at(first.columns);
  };
  if (has_filter_zeros()) simd::subtract_zero_points(sums, columns(b_zero_), inputs);
  sums.filter_sums = elements<const std::int32_t>(filter_sums_, buffers) + first.columns;
  sums.bias = columns(bias_);
  sums.scale = columns(scale_);
  sums.shift = columns(shift_);
  sums.result_zero = zero_;
  if (floats_) {
    sums.finish = floats_->finish(buffers).at(first.rows, first.columns);
    simd::finish_sums(sums, real,
                      reinterpret_cast<std::byte*>(floats_->at(buffers, first.rows, first.columns)),
                      floats_->step());
    return floats_->complete(buffers, first, {sums.rows, sums.columns});
  }
  sums.finish = bounds_;
  if (residual_.defined()) {
    sums.residual = elements<const std::uint8_t>(residual_, buffers) +
                    (first.rows * residual_.step) + first.columns;
    sums.residual_step = residual_.step;
    sums.sum = sum_;
  }
  simd::finish_sums(sums, integers_.dtype,
                    advanced(integers_.address(buffers), integers_.dtype,
                             (first.rows * integers_.step) + first.columns),
                    integers_.step);
}

void IntegerResult::emit(Lowering& lowering, std::function<void(Buffers)> body,
                         std::vector<Operand> operands) const {
  operands.insert(operands.end(),
                  {a_zero_, b_zero_, filter_sums_, bias_, scale_, shift_, residual_});
  if (floats_) return floats_->emit(lowering, std::move(body), std::move(operands));
  lowering.emit(launch(std::move(body)), operands, {integers_});
}

}  // namespace plait::cpu
