// Scans. A line that is too long for one block takes three steps: the total of each block's part, a
// scan of those, and the scan of each part from there. Terms are combined in a tree, so a sum's
// error grows with the logarithm of its length.
#include "ops/reduction/scans.hpp"

#include <bit>

#include "backends/gpu/ops/claims.hpp"

namespace plait::gpu {
namespace {

/// Scans `sum$` over each group of @1 threads that are @2 apart, in which this one has the rank @0.
/// It needs absorb(later, earlier), and leaves each result in pool$[side + lane] too.
constexpr std::string_view scan_lanes = R"(
int side = 0;
pool$[lane] = sum$;
barrier;
for (int reach = 1; reach < @1; reach *= 2) {
  if (@0 >= reach) {
    absorb(sum#, pool#[side + lane - reach * @2]);
  }
  side = threads - side;
  pool$[side + lane] = sum$;
  barrier;
}
)";

/// A tile is [rows, span, columns] of the tensor's [outer, length, inner]. A block takes `steps`
/// tiles in a row, which are one of the `parts` of its lines. An item is a term, and in a linear
/// scan also a factor.
constexpr std::string_view scan_tiles = R"(
shared T pool$[tile];
// What the totals read last is still in the cache when the scan starts there.
block = pick(finds_totals, last_block - block, block);
index column = block % column_tiles;
column = column * columns + (lane & (columns - 1));
index part = block / column_tiles % parts;
index first_row = block / column_tiles / parts;
first_row *= shift_right(tile, span_bits + column_bits);
int lanes = span / items;
int rank = shift_right(lane, column_bits) & (lanes - 1);
int first_place = (lane & -columns) * items + (lane & (columns - 1));
index total_at = (first_row * parts + part) * inner + column;

// The total of all earlier tiles.
T carry$ = zero;
if (!finds_totals && part > 0 && column < inner) {
  carry0 = totals0(total_at - inner);
}
for (int turn = 0; turn < steps; turn += 1) {
  index first = (part * steps + turn) * span;
  bool has_carry = !finds_totals && first > 0;
  // What lies past the end of a line changes no result.
  each (items) {
    locate;
    index at = pick(inside, row * row_stride + along * along_stride + column * column_stride, 0);
    pool$[slot(v * threads + lane)] = x$(at);
  }
  barrier;
  T mine$[items];
  each (items) {
    mine$[v] = pool$[slot(first_place + v * columns)];
  }
  scan_mine;
  T sum$ = mine$[items - 1];
  barrier;
  scan_lanes(rank, lanes, columns);
  T start$ = carry$;
  if (rank > 0) {
    start$ = pool$[side + lane - columns];
    if (has_carry) {
      absorb(start#, carry#);
    }
  }
  sum$ = pool$[side + lane + (lanes - 1 - rank) * columns];
  if (has_carry) {
    absorb(sum#, carry#);
  }
  carry$ = sum$;
  barrier;
  if (!finds_totals) {
    each (items) {
      if (rank > 0 || has_carry) {
        absorb(mine#[v], start#);
      }
      pool0[slot(first_place + v * columns)] = mine0[v];
    }
  }
  barrier;
  if (!finds_totals) {
    each (items) {
      locate;
      if (inside) {
        y((row * line_length + along) * inner + column, pool0[slot(v * threads + lane)]);
      }
    }
  }
  barrier;
}
if (finds_totals && rank == 0 && column < inner) {
  totals$(total_at, carry$);
}
)";

constexpr std::string_view locate_item = R"(
int place = shift_right(v * threads + lane, column_bits);
index row = first_row + shift_right(place, span_bits);
index along = first + (place & (span - 1));
bool inside = row < outer && along < line_length && column < inner;
)";

/// Template text that scans a thread's own items, by doubling.
std::string scan_of_own_items() {
  std::string text;
  for (int reach = 1; reach < thread_items; reach *= 2) {
    for (int i = thread_items - 1; i >= reach; --i)
      text += fmt::format("absorb(mine#[{}], mine#[{}]);\n", i, i - reach);
  }
  return text;
}

/// Defines absorb(later, earlier), which makes an item cover the one before it too.
void define_absorb(KernelTemplate& kernel, const Dialect& dialect, Reducer reducer, DType dtype,
                   bool is_linear) {
  // WGSL's != may be false for NaN.
  constexpr std::string_view linear = R"(if (!({1} == 0)) {{
  {0} += {2} * {1};
  {1} *= {3};
  if ({3} == 0) {{ {1} = 0; }}
}})";
  kernel.function("absorb", [=, &dialect](const KernelTemplate::Arguments& items) {
    const std::string later = word_of(items[0], 0);
    const std::string earlier = word_of(items[1], 0);
    if (is_linear)
      return fmt::format(linear, later, word_of(items[0], 1), earlier, word_of(items[1], 1));
    return fmt::format("{} = {};", later,
                       dialect.op_expression(combiner_of(reducer), dtype, dtype, {earlier, later}));
  });
}

}  // namespace

void define_counting(KernelTemplate& kernel) {
  kernel.macro("scan_lanes", replaced(replaced(scan_lanes, "$", "0"), "#", "0"));
  kernel.macro("absorb", "@0 += @1;");
}

void emit_scan(const Lines& lines, Reducer reducer, Lowering& lowering,
               const TemplateTarget& target) {
  // A warp reads this many adjacent elements at once.
  constexpr int most_columns = 32;
  // A block walks along a line of a few tiles in less time than two more launches take. It may walk
  // further if there are enough lines to keep the device busy, but adds up those tiles one by one.
  constexpr std::int64_t few_steps = 4;
  constexpr std::int64_t most_steps = 32;
  constexpr std::int64_t blocks_for_a_multiprocessor = 2;

  const Operand& x = lines.x;
  const int words = lines.factors.defined() ? 2 : 1;
  const std::int64_t outer = x.shape[0];
  const std::int64_t length = x.shape[1];
  const std::int64_t inner = x.shape[2];
  const DType dtype =
      bit_width(x.dtype) >= 32 || is_floating(x.dtype) ? compute_dtype(x.dtype) : DType::int32;
  const int threads = tile_threads(target.machine, byte_size(dtype, words));
  const int tile = threads * thread_items;
  const int columns = power_of_two_for(inner, 1, std::min(most_columns, threads));
  const int span = power_of_two_for(length, thread_items, tile / columns);
  const std::int64_t blocks = ceil_div(outer, tile / columns / span) * ceil_div(inner, columns);
  const std::int64_t tiles = ceil_div(length, span);
  const bool is_busy = blocks >= blocks_for_a_multiprocessor * target.machine.multiprocessors;
  const std::int64_t parts = tiles <= (is_busy ? most_steps : few_steps) ? 1 : tiles;

  const auto emit = [&](const Operand& totals, const Operand& products, bool finds_totals) {
    KernelTemplate kernel(target, threads, words);
    define_tile(kernel, threads);
    define_absorb(kernel, target.dialect, reducer, dtype, words == 2);
    kernel.type("T", dtype);
    kernel.macro("scan_lanes", scan_lanes);
    kernel.macro("locate", locate_item);
    kernel.macro("scan_mine", scan_of_own_items());
    kernel.input("x0", x, "T");
    kernel.output("y", lines.y, "T");
    kernel.output("totals0", totals, "T");
    if (words == 2) {
      kernel.input("x1", lines.factors, "T");
      kernel.output("totals1", products, "T");
    }
    kernel.number("finds_totals", finds_totals, DType::bool_);
    kernel.number("zero", 0, dtype);
    kernel.index("outer", outer);
    kernel.index("line_length", length);
    kernel.index("inner", inner);
    kernel.index("row_stride", x.layout.strides[0]);
    kernel.index("along_stride", x.layout.strides[1]);
    kernel.index("column_stride", x.layout.strides[2]);
    kernel.number("columns", columns);
    kernel.number("column_bits", std::countr_zero<unsigned>(columns));
    kernel.number("column_tiles", ceil_div(inner, columns));
    kernel.number("span", span);
    kernel.number("span_bits", std::countr_zero<unsigned>(span));
    kernel.number("parts", parts);
    kernel.number("steps", tiles / parts);
    kernel.emit(scan_tiles, blocks * parts, lowering);
  };
  // One program serves all launches, so it needs a buffer even where it touches none.
  const auto scratch = [&] {
    return lowering.scratch(parts == 1 ? Shape{1} : Shape{outer, parts, inner}, dtype);
  };
  const Operand totals = scratch();
  const Operand products = words == 2 ? scratch() : Operand();
  if (parts == 1) return emit(totals, products, false);
  const Operand carries = scratch();
  emit(totals, products, true);
  emit_scan({totals, carries, products}, reducer, lowering, target);
  emit(carries, products, false);
}

void lower_scan(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  // Rounding the factors of a linear scan to half precision would compound along the line.
  const Tensor& x = call.input(0);
  const DType dtype = is_op(call.output(), linear_scan_op) ? x.dtype() : lowering.storage_dtype(x);
  emit_scan(lines_in_place(call, lowering, dtype, lowering.storage_dtype(call.output())),
            reducer_of_scan(call), lowering, target);
}

}  // namespace plait::gpu
