#include "backends/cpu/interpreter/chain.hpp"

#include <algorithm>
#include <array>

#include "ops/records.hpp"

namespace plait::cpu {
namespace {

using Code = simd::Link::Code;
using Kind = Instruction::Kind;

/// In shorter rows, dispatching the ops would take longer than running them.
constexpr std::int64_t fewest_columns = 64;

std::optional<Code> code_of(const Instruction& instruction) {
  static constexpr auto table = std::to_array<std::pair<std::string_view, Code>>({
      {"add", Code::add},
      {"subtract", Code::subtract},
      {"multiply", Code::multiply},
      {"divide", Code::divide},
      {"maximum", Code::maximum},
      {"minimum", Code::minimum},
      {"relu_gradient", Code::relu_gradient},
      {"square", Code::square},
      {"sqrt", Code::sqrt},
      {"relu", Code::relu},
      {"round", Code::round},
  });
  if (instruction.kind == Kind::store)
    return instruction.dtype == DType::uint8 ? Code::store_bytes : Code::store;
  if (instruction.kind == Kind::cast) return Code::load_bytes;
  for (const auto& [name, code] : table) {
    if (instruction.kind == Kind::scalar && name == instruction.op->name) return code;
  }
  return std::nullopt;
}

bool is_scalar(const Instruction& x, const Op& op) { return x.kind == Kind::scalar && x.op == &op; }

/// The same kernel in the instructions that a chain has. A clip becomes its two bounds, and codes
/// that were clipped to the range of a byte are stored without their cast.
Kernel in_simple_steps(Kernel kernel) {
  std::vector<Instruction> code;
  std::vector<int> places;
  const auto is_byte = [&](int i) {
    return code[i].kind == Kind::constant && code[i].value.as<double>() >= 0 &&
           code[i].value.as<double>() <= 255;
  };
  for (Instruction x : kernel.code) {
    for (int& operand : x.operands) operand = operand >= 0 ? places[operand] : operand;
    const auto [a, b, c] = x.operands;
    if (is_scalar(x, clip_op)) {
      code.push_back(
          {.kind = Kind::scalar, .dtype = x.dtype, .op = &maximum_op, .operands = {a, b, -1}});
      x.op = &minimum_op;
      x.operands = {static_cast<int>(code.size()) - 1, c, -1};
    } else if (x.kind == Kind::cast && x.dtype == DType::uint8 && is_scalar(code[a], minimum_op) &&
               is_byte(code[a].operands[1]) && is_scalar(code[code[a].operands[0]], maximum_op) &&
               is_byte(code[code[a].operands[0]].operands[1]) &&
               &kernel.code[places.size() + 1] == &kernel.code.back()) {
      places.push_back(a);
      continue;
    }
    places.push_back(static_cast<int>(code.size()));
    code.push_back(x);
  }
  kernel.code = std::move(code);
  return kernel;
}

bool suits(const Kernel& kernel) {
  const auto is_plain = [&](const Instruction& x) {
    const auto source = [&] { return kernel.code[x.operands[0]]; };
    if (x.kind == Kind::cast)
      return x.dtype == DType::float32 && source().kind == Kind::load &&
             source().dtype == DType::uint8;
    if (x.dtype == DType::uint8 && (x.kind == Kind::load || x.kind == Kind::store)) {
      const Access& access = kernel.accesses[x.access];
      return access.dtype == x.dtype && access.strides.back() == 1 &&
             (x.kind == Kind::load || source().dtype == DType::float32);
    }
    if (x.access >= 0) {
      const Access& access = kernel.accesses[x.access];
      const bool is_number = x.kind == Kind::load && access.strides.back() == 0;
      if (access.dtype != DType::float32 || (access.strides.back() != 1 && !is_number))
        return false;
    }
    const bool picks_rows =
        x.kind == Kind::gather && kernel.accesses[x.index.access].strides.back() == 0;
    return x.dtype == DType::float32 &&
           (x.kind == Kind::load || picks_rows || x.kind == Kind::constant || code_of(x));
  };
  return kernel.schedule == Kernel::Schedule::map && kernel.extent.back() >= fewest_columns &&
         std::ranges::count(kernel.code, Kind::scalar, &Instruction::kind) > 1 &&
         std::ranges::all_of(kernel.code, is_plain);
}

}  // namespace

std::optional<Chain> Chain::of(const Kernel& given) {
  const Kernel kernel = in_simple_steps(given);
  if (!suits(kernel)) return std::nullopt;
  const std::vector<Instruction>& code = kernel.code;
  Chain chain;
  std::vector<int> streams(code.size());
  std::vector<int> uses_left(code.size());
  auto stream_count = static_cast<int>(kernel.accesses.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    streams[i] = code[i].kind == Kind::constant ? stream_count++ : code[i].access;
    if (code[i].kind == Kind::constant) chain.constants_.push_back(code[i].value.as<float>());
    if (code[i].kind == Kind::gather) chain.gathers_.push_back(code[i]);
    for (const int operand : code[i].operands) {
      if (operand >= 0) ++uses_left[operand];
    }
  }

  int in_register = -1;
  for (int i = 0; i < std::ssize(code); ++i) {
    const std::optional<Code> op = code_of(code[i]);
    if (!op) continue;
    int first = code[i].operands[0];
    int other = code[i].operands[1];
    const bool is_swapped = other >= 0 && other == in_register && first != in_register;
    if (is_swapped) std::swap(first, other);
    --uses_left[first];
    if (in_register >= 0 && uses_left[in_register] > 0 && streams[in_register] < 0) {
      chain.links_.push_back(
          {.code = Code::store, .stream = streams[in_register] = stream_count++});
      ++chain.spills_;
    }
    if (other >= 0) --uses_left[other];
    if (first != in_register && *op != Code::load_bytes)
      chain.links_.push_back({.code = Code::load, .stream = streams[first]});
    const int subject = *op == Code::load_bytes ? first : i;
    chain.links_.push_back({*op, is_swapped, std::max(streams[other >= 0 ? other : subject], 0)});
    in_register = code[i].kind == Kind::store ? first : i;
  }
  if (stream_count > most_streams || chain.spills_ > most_spills ||
      chain.gathers_.size() > most_gathers)
    return std::nullopt;
  return chain;
}

void Chain::run(std::span<const Tile> memory, TileSize size) const {
  using enum simd::Stream::Kind;
  alignas(simd::most_lanes * sizeof(float)) std::array<float, most_spills * simd::chain_width>
      spill_space;
  std::array<simd::Stream, most_streams> streams;
  auto* next = streams.data();
  for (const Tile& tile : memory)
    *next++ = {tile.column_step == 0 ? column : matrix, reinterpret_cast<float*>(tile.data),
               tile.row_step};
  for (const float& constant : constants_) *next++ = {column, const_cast<float*>(&constant), 0};
  for (std::size_t i = 0; i < spills_; ++i)
    *next++ = {spill, &spill_space[i * simd::chain_width], 0};
  std::array<std::array<std::int64_t, most_tile_elements / fewest_columns>, most_gathers> offsets;
  for (std::size_t i = 0; i < gathers_.size(); ++i) {
    const Instruction& gather = gathers_[i];
    const Tile found =
        resolve_tile(memory[gather.index.access], gather.index, offsets[i].data(), size);
    streams[gather.access].offsets = offsets[i].data();
    streams[gather.access].offset_step = found.row_step;
  }
  simd::run_chain(links_, streams.data(), size.rows, size.columns);
}

}  // namespace plait::cpu
