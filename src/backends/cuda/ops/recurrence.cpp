// A recurrent layer whose input is already projected, as one launch for all of its steps.
#include "ops/recurrent/recurrence.hpp"

#include "backends/cuda/ops/claims.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cuda {
namespace {

constexpr std::int64_t recurrence_lanes = 32;
constexpr std::int64_t units_in_a_block = 8;

/// How the blocks divide a layer. All run at once, one on each multiprocessor.
struct RecurrenceGrid {
  RecurrenceGrid(const Call& call, int multiprocessors)
      : batch(call.shape(recurrence::sequence)[1]),
        hidden(call.output().shape(2)),
        blocks(ceil_div(hidden, units_in_a_block)),
        bands(std::min(batch, multiprocessors / blocks)) {}

  std::int64_t batch;
  std::int64_t hidden;
  std::int64_t blocks;
  /// Parts of the batch, which never wait for one another. Zero if the layer is too wide.
  std::int64_t bands;
};

constexpr std::int64_t sequences_in_a_tile = 8;

/// Whether the layer suits the kernel in which a cluster of blocks has all hidden units.
bool fits_clusters(const Call& call, DType dtype, const Context& context) {
  // Every GPU with clusters allows 8 blocks in one. A Hopper of this size has room for 16.
  constexpr int large_hopper = 128;
  // With more rounds of clusters, a step is faster as a matmul and a kernel for the gates.
  constexpr std::int64_t most_rounds = 6;
  const int version = architecture(context.device());
  const std::int64_t blocks = ceil_div(call.output().shape(2), recurrence_lanes);
  const std::int64_t clusters = ceil_div(call.output().shape(1), sequences_in_a_tile);
  return is_half(dtype) && version >= hopper &&
         blocks <= (version == hopper && context.multiprocessors() >= large_hopper ? 16 : 8) &&
         blocks * clusters <= most_rounds * context.multiprocessors();
}

}  // namespace

bool claims_recurrence(const Call& call, DType dtype, const Context& context) {
  // More weights would not fit a warp's registers.
  constexpr std::int64_t widest = 1024;
  // A step with more multiply-adds in each warp is faster as a matmul and a kernel for the gates.
  constexpr std::int64_t most_work = 32 << 10;
  // The count of arrivals has 32 bits.
  constexpr std::int64_t most_steps = 1 << 23;
  if (dtype == DType::float64 || !is_projected_standard_cell(call) ||
      recurrence_options(call).resets_first)
    return false;
  const RecurrenceGrid grid(call, context.multiprocessors());
  const Shape& x = call.shape(recurrence::sequence);
  return x[0] <= most_steps &&
         (fits_clusters(call, dtype, context) ||
          (grid.hidden <= widest && grid.bands > 0 &&
           ceil_div(grid.batch, grid.bands) * std::max(x[2], widest) <= most_work));
}

void lower_recurrence(const Call& call, Lowering& lowering, Context& context) {
  using namespace recurrence;
  const Tensors in = recurrence_inputs(call);
  const RecurrenceOptions options = recurrence_options(call);
  const RecurrenceGrid grid(call, context.multiprocessors());
  const DType dtype = lowering.storage_dtype(call.output());
  const auto read = [&](Input i, DType as = DType::float32) {
    return in[i].defined() ? lowering.read(in[i], as, row_major(in[i].ndim())) : Operand();
  };
  const std::vector inputs{read(sequence, dtype),
                           read(weight_hh),
                           read(bias_hh),
                           read(first_h),
                           read(first_c),
                           read(step_counts, DType::int64),
                           read(step_mask, DType::bool_)};
  const Operand result = lowering.write(call.output(), dtype, row_major(3));
  const RecurrenceVariant variant{dtype,
                                  options.kind,
                                  !options.activations.empty(),
                                  ceil_div(grid.hidden, recurrence_lanes),
                                  grid.bands == grid.batch ? 1 : sequences_in_a_tile,
                                  fits_clusters(call, dtype, context)};

  gpu::Dispatch steps{.threads = {units_in_a_block * recurrence_lanes, 1, 1},
                      .arguments = {address_of(result)}};
  std::ranges::transform(inputs, std::back_inserter(steps.arguments), address_of);
  steps.arguments.insert(
      steps.arguments.end(),
      {{in[step_counts].defined() ? gpu::Argument::bad_index : gpu::Argument::number},
       {.value = call.shape(sequence)[0]},
       {.value = grid.batch},
       {.value = grid.hidden},
       {.value = options.reverse}});
  gpu::Program program{.source = recurrence_source(variant)};
  if (variant.in_clusters) {
    steps.cluster = variant.terms;
    steps.blocks[0] = variant.terms * ceil_div(grid.batch, sequences_in_a_tile);
    program.dispatches = {steps};
    return lowering.emit(make_launch(context, program), inputs, {result});
  }
  const Operand states = lowering.scratch({3, grid.batch, grid.hidden}, DType::float32);
  const Operand arrivals = lowering.scratch({grid.bands}, DType::uint32);
  steps.blocks = {static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.bands), 1};
  steps.arguments.insert(steps.arguments.end(), {address_of(states), address_of(arrivals), {}});
  program.dispatches = {steps, steps};
  program.dispatches[0].arguments.back().value = 1;
  program.dispatches[1].is_cooperative = true;
  lowering.emit(make_launch(context, program), inputs, {result, states, arrivals});
}

}  // namespace plait::cuda
