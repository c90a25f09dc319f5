// What the interpreter decides once for a kernel: its tiles, its registers and its tasks.
#include <algorithm>
#include <bit>

#include "backends/cpu/interpreter/interpreter.hpp"

namespace plait::cpu {

using Kind = Instruction::Kind;
using Schedule = Kernel::Schedule;

Interpreter::Interpreter(Kernel kernel)
    : kernel_(std::move(kernel)), prepared_(kernel_.code.size()) {
  if (kernel_.accesses.size() > most_accesses || kernel_.code.size() > most_instructions)
    fail("a fused kernel is too large for the CPU");
  if (kernel_.extent.size() == 1) {
    kernel_.extent.insert(kernel_.extent.begin(), 1);
    ++kernel_.kept_axes;
    for (Access& access : kernel_.accesses) access.strides.insert(access.strides.begin(), 0);
  }
  for (std::size_t i = 0; i < prepared_.size(); ++i) prepare(i);
  // The loops for integers and bools take up to 64 elements at a time, and the rest one by one.
  // Others start afresh in each row, which costs more than a copy if there are several.
  constexpr std::int64_t widest_loop = 64;
  if (!std::ranges::all_of(kernel_.code, is_floating, &Instruction::dtype) ||
      (kernel_.schedule == Schedule::map &&
       std::ranges::count(kernel_.code, Kind::scalar, &Instruction::kind) > 1))
    short_row_ = widest_loop;
  chain_ = Chain::of(kernel_);
  choose_axes();
  choose_tiles();
  split_reductions();
  if (reduced_tiles_ == 1) drop_repeated_steps();
  if (kernel_.code.back().kind == Kind::scatter) widen_scatter();
  if (chain_) uniform_.clear();
  if (kernel_.schedule == Schedule::map && !chain_) share_slots();
}

void Interpreter::prepare(std::size_t i) {
  const std::vector<Instruction>& code = kernel_.code;
  const Instruction& instruction = code[i];
  Prepared& prepared = prepared_[i];
  prepared.slot = i;
  prepared.arity =
      std::ranges::count_if(instruction.operands, [](int operand) { return operand >= 0; });
  if (instruction.op != nullptr)
    prepared.function = {*instruction.op, code[instruction.operands[prepared.arity - 1]].dtype};
  const auto is_zero = [](std::int64_t stride) { return stride == 0; };
  prepared.is_uniform =
      instruction.kind == Kind::constant ||
      (instruction.kind == Kind::load &&
       std::ranges::all_of(kernel_.accesses[instruction.access].strides, is_zero));
  if (prepared.is_uniform) uniform_.push_back(i);
  if (instruction.kind == Kind::store && instruction.operands[0] + 1 == i &&
      instruction.varies == code[i - 1].varies && !prepared_[i - 1].is_uniform) {
    prepared_[i - 1].direct_store = instruction.access;
    prepared_[i - 1].is_only_stored = i + 1 == code.size();
  }
  if (!instruction.varies && instruction.kind != Kind::reduce) return;
  prepared.loop_body = kernel_.loop_body(static_cast<int>(i));
  for (const int operand : std::span(instruction.operands).first(prepared.arity))
    prepared_[operand].spreads = !code[operand].varies && !prepared_[operand].is_uniform;
}

/// The shares depend on the shape alone, so that no sum depends on the number of threads.
void Interpreter::split_reductions() {
  constexpr std::int64_t most_shares = 64;
  // Enough work to pay for a copy of the machine, and for waiting on the other threads.
  constexpr std::int64_t fewest_elements = 32 << 10;
  reduced_tiles_ = tile_count(kernel_.kept_axes, kernel_.extent.size());
  const std::int64_t line = tile_[kernel_.kept_axes - 1];
  const std::int64_t shares =
      std::min({reduced_tiles_ * tile_[row_axis_] * tile_[column_axis_] / fewest_elements,
                most_shares, tile_capacity / line});
  if (!by_points_ && shares > tile_count(0, kernel_.kept_axes)) shares_ = shares;
  // The last level may take twice the terms, which spares short sums the cost of another.
  for (std::int64_t terms = ceil_div(reduced_tiles_, shares_); terms > 2 * terms_in_a_level;
       terms /= terms_in_a_level)
    ++sum_levels_;
}

/// If a tile holds whole rows, what one loop over them has computed is still in its register.
void Interpreter::drop_repeated_steps() {
  std::vector<bool> is_computed(prepared_.size());
  for (std::size_t i = 0; i < prepared_.size(); ++i) {
    if (kernel_.code[i].kind != Kind::reduce && kernel_.code[i].kind != Kind::store) continue;
    std::erase_if(prepared_[i].loop_body, [&](int step) { return bool{is_computed[step]}; });
    for (const int step : prepared_[i].loop_body) is_computed[step] = true;
  }
}

/// The fewer slots a long kernel touches, the likelier they are to stay in the first-level cache.
void Interpreter::share_slots() {
  const std::vector<Instruction>& code = kernel_.code;
  std::vector<std::size_t> last_use(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    for (const int operand : std::span(code[i].operands).first(prepared_[i].arity))
      last_use[operand] = i;
  }
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].kind != Kind::scalar) continue;
    for (const int operand : std::span(code[i].operands).first(prepared_[i].arity)) {
      if (last_use[operand] == i && code[operand].kind == Kind::scalar &&
          register_dtype(code[operand].dtype) == register_dtype(code[i].dtype))
        prepared_[i].slot = prepared_[operand].slot;
    }
  }
}

/// A scatter's terms come in any order, so they cannot be added pairwise. Where there are many for
/// each sum, a float64 copy of the destination costs little.
void Interpreter::widen_scatter() {
  constexpr std::int64_t fewest_terms = 8;
  const Instruction& scatter = kernel_.code.back();
  Access& destination = kernel_.accesses[scatter.access];
  std::int64_t elements = ((scatter.index.size - 1) * scatter.index.stride) + 1;
  for (std::size_t axis = 0; axis < kernel_.extent.size(); ++axis)
    elements += (kernel_.extent[axis] - 1) * destination.strides[axis];
  if (destination.dtype != DType::float32 || scatter.index.size == 0 ||
      kernel_.row_count() / fewest_terms < elements)
    return;
  destination.dtype = DType::float64;
  widened_elements_ = elements;
}

/// The fewer bytes of registers a kernel needs, the more elements can share a tile's overhead.
std::int64_t Interpreter::best_capacity() const {
  // Half of a small first-level cache.
  constexpr std::int64_t register_bytes = 16 << 10;
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < prepared_.size() && !chain_; ++i) {
    const Instruction& instruction = kernel_.code[i];
    const Prepared& prepared = prepared_[i];
    if (instruction.kind == Kind::scatter ||
        (instruction.op != nullptr && !prepared.function.is_vectorized()))
      return tile_capacity;
    const DType dtype = register_dtype(instruction.dtype);
    const auto is_in_place = [&](int access) {
      return access >= 0 && kernel_.accesses[access].dtype == dtype &&
             kernel_.accesses[access].strides[column_axis_] == 1 &&
             (kernel_.extent[column_axis_] >= short_row_ ||
              kernel_.accesses[access].strides[row_axis_] == kernel_.extent[column_axis_]);
    };
    const bool is_tile =
        kernel_.schedule == Schedule::map || by_points_ || instruction.varies ||
        (instruction.kind == Kind::reduce && kernel_.schedule == Schedule::columns);
    const bool is_moved = prepared.is_only_stored && instruction.op == nullptr &&
                          kernel_.accesses[prepared.direct_store].dtype == instruction.dtype;
    if (is_tile && instruction.kind != Kind::store && !prepared.is_uniform && !is_moved &&
        !(instruction.kind == Kind::load && is_in_place(instruction.access)) &&
        !is_in_place(prepared.direct_store))
      bytes += width_of(dtype);
  }
  const std::uint64_t fitting = register_bytes / std::max<std::int64_t>(bytes, 1);
  return std::clamp<std::int64_t>(std::bit_floor(fitting), tile_capacity, most_tile_elements);
}

void Interpreter::choose_axes() {
  // A smaller tile takes longer to interpret than to compute.
  constexpr std::int64_t small_tile = 256;
  Shape& extent = kernel_.extent;
  const std::size_t last = extent.size() - 1;
  const std::size_t last_kept = kernel_.kept_axes - 1;

  // Rows that do not fill a vector, such as a classifier's scores, are turned into columns.
  if (kernel_.schedule == Schedule::rows && extent[last] < simd::most_lanes &&
      extent[last_kept] >= simd::most_lanes)
    kernel_.schedule = Schedule::columns;
  column_axis_ = last;
  row_axis_ = kernel_.schedule == Schedule::map ? last - 1 : last_kept;
  if (kernel_.schedule == Schedule::columns) std::swap(row_axis_, column_axis_);

  // A scatter must add its terms in order.
  const std::int64_t elements = extent[row_axis_] * extent[column_axis_];
  if (elements >= small_tile || last_kept == 0 || kernel_.code.back().kind == Kind::scatter) return;
  const std::size_t longest =
      std::max_element(extent.begin(), extent.begin() + last_kept) - extent.begin();
  if (extent[longest] * extent[last_kept] <= std::max(2 * elements, small_tile / 2)) {
    if (kernel_.schedule != Schedule::rows || extent[longest] <= extent[last_kept]) return;
    // Any kept axis can give the rows.
    std::swap(extent[longest], extent[last_kept]);
    for (Access& x : kernel_.accesses) std::swap(x.strides[longest], x.strides[last_kept]);
    return;
  }
  row_axis_ = longest;
  column_axis_ = last_kept;
  if (kernel_.schedule == Schedule::map) return;
  by_points_ = true;
  kernel_.schedule = Schedule::columns;
  if (extent[last_kept] < simd::most_lanes / 2) std::swap(row_axis_, column_axis_);
}

void Interpreter::choose_tiles() {
  // A square tile reads and writes whole cache lines, whichever way round they lie.
  constexpr std::int64_t transposing_columns = 32;
  // Narrow tiles make more tasks and more partial sums, and wide ones read longer runs.
  constexpr std::int64_t fewest_reducing_columns = 64;
  constexpr std::int64_t most_reducing_columns = 256;
  // Narrower tiles have more rows, which share the work of resolving their indices.
  constexpr std::int64_t gathering_columns = 256;

  capacity_ = best_capacity();
  const auto at_least = [&](std::int64_t columns) {
    return std::max(columns, capacity_ / std::max<std::int64_t>(kernel_.extent[row_axis_], 1));
  };
  std::int64_t most_columns = capacity_;
  if (kernel_.schedule == Schedule::columns && !by_points_) {
    most_columns =
        at_least(std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(kernel_.row_count() / 4),
                                          fewest_reducing_columns, most_reducing_columns));
  } else if (kernel_.schedule == Schedule::map) {
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.kind != Kind::gather) continue;
      const Strides& strides = kernel_.accesses[instruction.index.access].strides;
      if (strides[row_axis_] == 0 && strides[column_axis_] != 0)
        most_columns = at_least(gathering_columns);
    }
    for (const Access& access : kernel_.accesses) {
      const auto adjacent = std::ranges::find(access.strides, 1);
      if (access.strides[column_axis_] <= 1 || adjacent == access.strides.end()) continue;
      row_axis_ = adjacent - access.strides.begin();
      most_columns = at_least(transposing_columns);
    }
  }
  tile_.assign(kernel_.extent.size(), 1);
  tile_[column_axis_] = std::clamp<std::int64_t>(kernel_.extent[column_axis_], 1, most_columns);
  tile_[row_axis_] =
      std::clamp<std::int64_t>(kernel_.extent[row_axis_], 1, capacity_ / tile_[column_axis_]);
  std::ranges::transform(kernel_.extent, tile_, std::back_inserter(tiles_along_), ceil_div);
}

std::int64_t Interpreter::tile_count(std::size_t first_axis, std::size_t last_axis) const {
  std::int64_t count = 1;
  for (std::size_t axis = first_axis; axis < last_axis; ++axis) count *= tiles_along_[axis];
  return count;
}

}  // namespace plait::cpu
