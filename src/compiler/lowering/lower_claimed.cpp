// The Lowering that a Target is given for one claimed group.
#include <algorithm>

#include "compiler/lowering/kernel_builder.hpp"
#include "compiler/lowering/lower.hpp"
#include "compiler/lowering/lowering.hpp"
#include "compiler/passes/pattern.hpp"
#include "ops/control/exchange.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

std::vector<int> buffers_of(const std::vector<Operand>& operands) {
  std::vector<int> buffers;
  for (const Operand& operand : operands) {
    if (operand.defined()) buffers.push_back(operand.buffer);
  }
  return buffers;
}

bool is_bias(const Tensor& x, const Shape& shape, int channel_axis) {
  const int axis = normalize_axis(channel_axis, shape.size()) - static_cast<int>(shape.size());
  return x.ndim() >= -axis && x.size() == x.shape(axis) && x.size() == shape.end()[axis];
}

/// Adds `next`, the only user of the epilogue's result, to the epilogue if it fits.
bool extend(Epilogue& epilogue, const Tensor& next, int channel_axis, Epilogue::Abilities able) {
  const Epilogue plain;
  const bool capped = epilogue.highest != plain.highest;
  const bool clamped = capped || epilogue.lowest != plain.lowest;
  if (epilogue.gelu) return false;
  if (!clamped &&
      ((is_op(next, gelu_op) && able.gelu) || (is_op(next, gelu_tanh_op) && able.gelu_tanh))) {
    epilogue.gelu = true;
    return true;
  }
  if (is_op(next, relu_op) && able.relu && !clamped) {
    epilogue.lowest = 0;
    return true;
  }
  if (next.node().inputs.size() != 2) return false;
  const Tensor& other = input_of(next, same_node(input_of(next, 0), epilogue.result) ? 1 : 0);
  if (other.dtype() != next.dtype()) return false;

  if (is_op(next, add_op) && !clamped) {
    if (able.bias && !epilogue.bias.defined() && is_bias(other, next.shape(), channel_axis)) {
      epilogue.bias = other;
      return true;
    }
    if (able.residual && !epilogue.residual.defined() && other.shape() == next.shape()) {
      epilogue.residual = other;
      return true;
    }
  }
  const std::optional<double> bound = number_in(other);
  if (!bound || !able.clamp) return false;
  if (is_op(next, maximum_op) && !capped && *bound >= epilogue.lowest) {
    epilogue.lowest = static_cast<float>(*bound);
    return true;
  }
  if (is_op(next, minimum_op) && !capped && *bound >= epilogue.lowest) {
    epilogue.highest = static_cast<float>(*bound);
    return true;
  }
  return false;
}

class GroupLowering final : public Lowering {
 public:
  GroupLowering(const Group& group, PlanBuilder& builder, const FindDestination& find_destination)
      : group_(group), builder_(builder), find_destination_(find_destination) {}

  [[nodiscard]] DType storage_dtype(const Tensor& x) const override {
    return builder_.storage_dtype(x);
  }
  [[nodiscard]] bool is_fixed(const Tensor& x) const override { return builder_.is_fixed(x); }
  [[nodiscard]] const Buffer& buffer(const Operand& operand) const override {
    return builder_.buffer(operand);
  }

  Operand read(const Tensor& x) override { return builder_.locate(x); }
  Operand read(const Tensor& x, DType dtype) override {
    return builder_.read(x, dtype, std::nullopt);
  }
  Operand read(const Tensor& x, DType dtype, const Order& order) override {
    return builder_.read(x, dtype, order);
  }
  Operand read_packed(const Tensor& x, std::string_view recipe, const Repack& pack,
                      const Repack& unpack) override {
    return builder_.constant(x, recipe, pack, unpack);
  }

  [[nodiscard]] Epilogue epilogue(int channel_axis, Epilogue::Abilities able) const override {
    const DType own = storage_dtype(group_.nodes.front());
    Epilogue matched{.result = group_.nodes.front()};
    const auto is_result = [&](const Tensor& x) { return same_node(x, matched.result); };
    for (const Tensor& next : std::span(group_.nodes).subspan(1)) {
      std::ptrdiff_t uses = 0;
      for (const Tensor& x : group_.nodes)
        uses += std::ranges::count_if(x.node().inputs, is_result);
      if (would_narrow(next, own) || uses != 1 || next.dtype() != matched.result.dtype() ||
          !extend(matched, next, channel_axis, able))
        break;
      matched.result = next;
    }
    return matched;
  }

  Operand write(const Tensor& result, DType dtype, const Order& order) override {
    return write_to(builder_.temporary(result.shape(), dtype, order), result, order);
  }

  Operand write_rows(const Tensor& result, DType dtype, const Order& order) override {
    const std::optional<Operand> destination = find_destination_(order);
    return destination && destination->dtype == dtype && row_step(*destination, order)
               ? write_to(*destination, result, order)
               : write(result, dtype, order);
  }

  std::optional<Kernel> take_rest() override {
    const Tensors nodes = rest();
    if (nodes.empty() || nodes.back().dtype() != group_.nodes.front().dtype() ||
        would_narrow(nodes.back(), written_.dtype))
      return std::nullopt;
    KernelBuilder kernel_builder(group_.extent, &builder_);
    for (const Tensor& x : nodes) kernel_builder.add(x);
    kernel_builder.store(kernel_builder.value_of(group_.root()), written_);
    std::optional<Kernel> kernel = kernel_builder.finish_as_matrix(order_);
    if (!kernel) return kernel;
    for (const Access& access : kernel->accesses) rest_reads_.push_back(access.buffer);
    done_ = group_.nodes.size();
    builder_.place(group_.root(), written_);
    return kernel;
  }

  Operand scratch(const Shape& shape, DType dtype) override {
    return builder_.temporary(shape, dtype, row_major(shape.size()));
  }

  void emit(std::unique_ptr<Launch> launch, const std::vector<Operand>& reads,
            const std::vector<Operand>& writes, std::string_view name) override {
    std::vector<int> buffers = buffers_of(reads);
    std::ranges::copy(rest_reads_, std::back_inserter(buffers));
    builder_.emit(name.empty() ? name_of({group_.nodes.begin(), group_.nodes.begin() + done_})
                               : std::string(name),
                  std::move(launch), std::move(buffers), buffers_of(writes));
  }

  void emit_late(std::unique_ptr<Launch> launch, const Operand& result,
                 std::string_view name) override {
    emit(std::move(launch), {}, {result}, name);
    builder_.postpone_last_step();
  }

  [[nodiscard]] Tensors rest() const { return {group_.nodes.begin() + done_, group_.nodes.end()}; }

 private:
  /// Whether a launch that computes in `dtype` would round a value that the Plan keeps in float32.
  [[nodiscard]] bool would_narrow(const Tensor& x, DType dtype) const {
    return bit_width(storage_dtype(x)) > bit_width(dtype);
  }

  Operand write_to(const Operand& place, const Tensor& result, const Order& order) {
    while (!same_node(group_.nodes[done_ - 1], result)) ++done_;
    order_ = order;
    builder_.place(result, place);
    return written_ = place;
  }

  const Group& group_;
  PlanBuilder& builder_;
  const FindDestination& find_destination_;
  /// How many of the group's nodes the target computes.
  std::size_t done_ = 1;
  Operand written_;
  Order order_;
  std::vector<int> rest_reads_;
};

}  // namespace

std::optional<std::int64_t> row_step(const Operand& x, const Order& order) {
  const Shape shape = arranged_by(x.shape, order);
  const Strides strides = arranged_by(x.layout.strides, order);
  const std::optional<Strides> steps =
      reshape_strides(shape, strides, {element_count(shape) / shape.back(), shape.back()});
  if (!steps || (shape.back() > 1 && steps->back() != 1)) return std::nullopt;
  return steps->front();
}

Tensors lower_claimed(const Group& group, PlanBuilder& builder,
                      const FindDestination& find_destination) {
  GroupLowering lowering(group, builder, find_destination);
  const Tensor& claimed = group.nodes.front();
  builder.work_on(claimed);
  if (is_op(claimed, exchange_op)) {
    builder.target().lower_exchange(Call(claimed), lowering);
  } else {
    builder.target().lower(Call(claimed), lowering);
  }
  return lowering.rest();
}

}  // namespace plait
