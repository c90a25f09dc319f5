// Attention and its gradients, without storing the scores: on tensor cores in half precision, and
// for a few queries in float32 too. Lengths are arguments of the kernels, so a new length needs no
// compilation.
#include "ops/network/attention.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/ops/claims.hpp"
#include "backends/gpu/schedule.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"

namespace plait::cuda {
namespace {

/// The first architecture with the instructions that the kernel uses.
constexpr int ampere = 80;
/// A larger head would not fit into a warp's registers.
constexpr std::int64_t largest_head = 128;
constexpr std::int64_t elements_per_vector = gpu::vector_bytes / 2;
/// The kernels count in 32 bits.
constexpr std::int64_t most_rows = std::int64_t{1} << 30;
/// The queries, or the keys, that one block of the kernel owns.
constexpr int attention_tile = 64;
constexpr unsigned attention_threads = 128;

/// What a launch computes, numbered as in the kernel.
enum class Part : std::uint8_t { output, statistics, query, key, value };

Part part_of(const Call& call) {
  const Op* const op = call.output().node().op;
  if (op == &attention_gradient_op) return static_cast<Part>(2 + call.attr<int>("input"));
  return op == &attention_op ? Part::output : Part::statistics;
}

/// The statistics are float32 whatever the operands are.
DType operand_dtype(const Call& call, DType stored) {
  return call.input(0).dtype() == DType::float32 ? stored : call.input(0).dtype();
}

/// Whether each row is contiguous, and aligned for vector accesses.
bool has_aligned_rows(const Operand& x) {
  const Strides& strides = x.layout.strides;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && strides[axis] % elements_per_vector != 0) return false;
  }
  return strides[3] == 1 && x.layout.offset % elements_per_vector == 0;
}

/// Appends the address of `x`, and then the strides of its first `axes` axes.
void append(std::vector<gpu::Argument>& arguments, const Operand& x, std::size_t axes) {
  arguments.push_back(address_of(x));
  for (std::size_t axis = 0; axis < axes; ++axis)
    arguments.push_back({.value = x.defined() && x.shape[axis] > 1 ? x.layout.strides[axis] : 0});
}

/// `x` in `dtype`, with aligned rows.
Operand read_aligned(const Tensor& x, DType dtype, Lowering& lowering) {
  const Operand operand = lowering.read(x, dtype);
  return has_aligned_rows(operand) ? operand : lowering.read(x, dtype, row_major(4));
}

/// What both kernels take after their queries, keys and values.
struct Masks {
  explicit Masks(bool is_causal) : causal(is_causal) {}
  Masks(const Call& call, Lowering& lowering)
      : causal(call.attr<bool>("causal")), zeroes_nan_rows(call.attr<bool>("zero_nan_rows")) {
    const AttentionInputs in(call);
    if (in.mask.defined()) mask = lowering.read(in.mask, lowering.storage_dtype(in.mask));
    if (in.filled.defined()) filled = lowering.read(in.filled, DType::bool_);
    if (in.bounds.lengths.defined()) lengths = lowering.read(in.bounds.lengths, DType::int64);
  }

  [[nodiscard]] std::optional<DType> dtype() const {
    return mask.defined() ? std::optional(mask.dtype) : std::nullopt;
  }

  /// Appends them, and then the sizes and the options.
  void append_to(std::vector<gpu::Argument>& arguments, const Call& call) const {
    const AttentionInputs in(call);
    const Shape& query = in.query.shape();
    const Shape& key = in.key.shape();
    for (const Operand& x : {mask, filled}) append(arguments, x, 4);
    append(arguments, lengths, 1);
    for (const std::int64_t number : std::initializer_list<std::int64_t>{
             in.bounds.offset, std::min(in.bounds.window, most_rows), query[1], query[1] / key[1],
             query[2], key[2], key[3], in.value.shape(3),
             gpu::bits_of(call.attr<double>("scale"), DType::float32), causal,
             in.zeroes_masked_rows})
      arguments.push_back({.value = number});
  }

  Operand mask;
  Operand filled;
  Operand lengths;
  bool causal;
  bool zeroes_nan_rows = false;
};

bool heads_fit(const Call& call, std::int64_t largest) {
  const auto fits = [&](std::int64_t head) {
    return head % elements_per_vector == 0 && head <= largest;
  };
  const Shape& key = call.shape(1);
  return fits(key[3]) && fits(call.shape(2)[3]) &&
         key[0] * call.shape(0)[1] * std::max(key[2], call.shape(0)[2]) <= most_rows;
}

bool is_decoding(const Call& call) {
  // More queries are worth a tile of tensor cores, and fewer keys would leave most threads idle.
  constexpr std::int64_t most_queries = 4;
  constexpr std::int64_t fewest_keys = 32;
  constexpr std::int64_t warp_size = 32;
  return part_of(call) == Part::output && call.output().dtype() != DType::float64 &&
         call.shape(0)[2] <= most_queries && call.shape(1)[2] >= fewest_keys &&
         heads_fit(call, warp_size * elements_per_vector);
}

void lower_decoding(const Call& call, Lowering& lowering, Context& context) {
  // A block takes this many keys in about the time of a second launch.
  constexpr std::int64_t keys_in_a_block = 1024;
  constexpr std::int64_t most_heads_in_a_block = 4;
  // The size of the kernel's Partial.
  constexpr std::int64_t partial_bytes = (2 + elements_per_vector) * sizeof(float);

  const AttentionInputs in(call);
  const DType cached = lowering.read(in.key).dtype;
  const Operand query = read_aligned(in.query, lowering.read(in.query).dtype, lowering);
  const Operand key = read_aligned(in.key, cached, lowering);
  const Operand value = read_aligned(in.value, cached, lowering);
  const Masks masks(call, lowering);
  const Operand result =
      lowering.write(call.output(), lowering.storage_dtype(call.output()), {0, 2, 1, 3});

  // Once there is work for every multiprocessor, the heads of a group share their loads.
  const std::int64_t rows = element_count(result.shape) / result.shape[3];
  const std::int64_t pieces = ceil_div(key.shape[2], keys_in_a_block);
  const std::int64_t heads = rows * pieces < context.multiprocessors()
                                 ? 1
                                 : std::gcd(query.shape[1] / key.shape[1], most_heads_in_a_block);
  const std::int64_t blocks = rows / heads;
  const std::int64_t splits =
      pieces == 1 ? 1 : std::clamp<std::int64_t>(context.multiprocessors() / blocks, 1, 4 * pieces);
  const auto lanes = static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::max(key.shape[3], value.shape[3]) / elements_per_vector));
  // A multiprocessor has registers for 512 threads, and all blocks should run at once.
  const unsigned threads = 512 / std::bit_ceil<unsigned>(std::min<std::int64_t>(
                                     ceil_div(blocks, context.multiprocessors()), 4));

  gpu::Dispatch dispatch{
      .blocks = {static_cast<unsigned>(blocks), static_cast<unsigned>(splits), 1},
      .threads = {threads, 1, 1}};
  for (const Operand& x : {result, query, key, value}) append(dispatch.arguments, x, 3);
  masks.append_to(dispatch.arguments, call);
  dispatch.arguments.insert(dispatch.arguments.end(), {{gpu::Argument::scratch}, {.value = 0}});
  gpu::Program program{
      .source = decoding_source({result.dtype, query.dtype, cached, lanes, heads, masks.dtype(),
                                 masks.filled.defined(), masks.zeroes_nan_rows, threads}),
      .dispatches = {dispatch}};
  if (splits > 1) {
    dispatch.blocks[1] = 1;
    dispatch.arguments.back().value = splits;
    program.dispatches.push_back(dispatch);
    program.scratch_bytes = rows * splits * lanes * partial_bytes;
  }
  lowering.emit(make_launch(context, program),
                {query, key, value, masks.mask, masks.filled, masks.lengths}, {result});
}

/// The operands of the kernel on tensor cores. The last three may be undefined.
struct Tiled {
  Operand result;
  Operand query;
  Operand key;
  Operand value;
  Operand dy{};
  Operand statistics{};
  /// The launch does nothing where this is zero.
  Operand only_if{};

  [[nodiscard]] std::unique_ptr<StreamLaunch> launch(const Call& call, const Masks& masks,
                                                     Context& context) const {
    const Shape& shape = result.shape;
    const std::int64_t blocks = shape[0] * shape[1] * ceil_div(shape[2], attention_tile);
    gpu::Dispatch dispatch{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                           .threads = {attention_threads, 1, 1}};
    for (const Operand& x : {result, query, key, value, dy}) append(dispatch.arguments, x, 3);
    masks.append_to(dispatch.arguments, call);
    append(dispatch.arguments, part_of(call) == Part::statistics ? result : statistics, 0);
    append(dispatch.arguments, only_if, 0);
    return make_launch(
        context,
        gpu::Program{.source = attention_source({.dtype = query.dtype,
                                                 .head = std::max(key.shape[3], value.shape[3]),
                                                 .part = static_cast<int>(part_of(call)),
                                                 .mask = masks.dtype(),
                                                 .has_fills = masks.filled.defined(),
                                                 .zeroes_nan_rows = masks.zeroes_nan_rows,
                                                 .is_bounded = call.has("offset")}),
                     .dispatches = {dispatch}});
  }
};

/// Whether it may be run without its mask: there is none, or it is likely a written-out causal one.
bool may_drop_mask(const Call& call, const Tiled& tiled, const Masks& masks) {
  // In multiply-adds. Less is as fast in plait's own kernel.
  constexpr std::int64_t least_work = std::int64_t{1} << 29;
  // Encoders, whose masks are not causal, seldom have this many tokens.
  constexpr std::int64_t shortest_prompt = 1024;
  const std::int64_t keys = tiled.key.shape[2];
  if (part_of(call) != Part::output || call.has("offset") || masks.filled.defined() ||
      element_count(tiled.query.shape) < least_work / keys)
    return false;
  const Operand& mask = masks.mask;
  return !mask.defined() ||
         (keys >= shortest_prompt && mask.shape[1] == 1 && mask.shape[2] == keys &&
          mask.layout.strides[2] != 0 && mask.layout.strides[3] == 1);
}

/// On Hopper, cuDNN's kernel is up to three times as fast. It takes over once the sizes recur.
void emit_unmasked(const Call& call, const Tiled& tiled, bool causal, Lowering& lowering,
                   Libraries& libraries) {
  // cuDNN examines the stride of an axis of size 1 too.
  const auto stated = [](Operand x) {
    for (std::size_t i = 0; i < 3; ++i) {
      if (x.shape[i] == 1) x.layout.strides[i] = x.shape[3];
    }
    return x;
  };
  const Attention problem{tiled.result,
                          stated(tiled.query),
                          stated(tiled.key),
                          stated(tiled.value),
                          static_cast<float>(call.attr<double>("scale")),
                          causal};
  const auto in_cudnn = [problem, &libraries]() -> std::unique_ptr<StreamLaunch> {
    const auto moves_forward = [](const Operand& x) {
      return std::ranges::min(x.layout.strides) > 0;
    };
    if (architecture(libraries.context().device()) < hopper || !(problem.scale > 0) ||
        !std::ranges::all_of(std::array{problem.query, problem.key, problem.value}, moves_forward))
      return nullptr;
    std::shared_ptr<Routine> routine = libraries.find(problem);
    return routine ? make_launch(std::move(routine),
                                 {problem.result, problem.query, problem.key, problem.value})
                   : nullptr;
  };
  lowering.emit(make_provisional(tiled.launch(call, Masks(causal), libraries.context()), in_cudnn),
                {tiled.query, tiled.key, tiled.value}, {tiled.result});
}

}  // namespace

bool claims_attention(const Call& call, DType dtype, int architecture) {
  return is_decoding(call) || (is_half(operand_dtype(call, dtype)) && architecture >= ampere &&
                               heads_fit(call, largest_head));
}

void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries) {
  if (is_decoding(call)) return lower_decoding(call, lowering, libraries.context());
  const Part part = part_of(call);
  const DType dtype = operand_dtype(call, lowering.storage_dtype(call.output()));
  const AttentionInputs in(call);
  const Operand query = read_aligned(in.query, dtype, lowering);
  const Operand key = read_aligned(in.key, dtype, lowering);
  const Operand value = read_aligned(in.value, dtype, lowering);
  const Masks masks(call, lowering);
  const Operand dy = in.dy.defined() ? read_aligned(in.dy, dtype, lowering) : Operand();
  const Operand statistics = in.statistics.defined()
                                 ? lowering.read(in.statistics, DType::float32, row_major(4))
                                 : Operand();
  // With the heads side by side, the projection that follows needs no copy.
  const Operand result = part == Part::statistics
                             ? lowering.write(call.output(), DType::float32, row_major(4))
                             : lowering.write(call.output(), dtype, {0, 2, 1, 3});

  Tiled tiled{result, query, key, value, dy, statistics};
  if (may_drop_mask(call, tiled, masks)) {
    emit_unmasked(call, tiled, masks.causal || masks.mask.defined(), lowering, libraries);
    if (!masks.mask.defined() && !masks.zeroes_nan_rows) return;
    // If that guess was wrong, the whole op runs after all.
    tiled.only_if =
        emit_attention_check(result, in.mask, masks.mask, lowering, libraries.context());
  }
  lowering.emit(
      tiled.launch(call, masks, libraries.context()),
      {query, key, value, masks.mask, masks.filled, masks.lengths, dy, statistics, tiled.only_if},
      {result}, tiled.only_if.defined() ? "fallback" : "");
}

}  // namespace plait::cuda
