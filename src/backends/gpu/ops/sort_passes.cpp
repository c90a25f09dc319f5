#include "backends/gpu/ops/sort_passes.hpp"

#include <bit>

namespace plait::gpu {
namespace {

/// Loads are unconditional, so that a thread waits for all of them at once.
constexpr std::string_view load_tile = R"(
int piece = block % pieces;
index first_row = block / pieces;
first_row *= shift_right(tile, span_bits);
int mine$[items];
index at[items];
bool inside[items];
each (items) {
  index row = first_row + shift_right(v * threads + lane, span_bits);
  mine0[v] = piece * tile + ((v * threads + lane) & (span - 1));
  inside[v] = row < rows && mine0[v] < row_length;
  at[v] = pick(inside[v], row * row_length + mine0[v], 0);
}
if (is_first) {
  each (items) {
    make_key;
  }
} else {
  each (items) {
    mine$[v] = unsorted(at[v] + $ * unsorted_plane);
  }
}
each (items) {
  mine$[v] = pick(inside[v], mine$[v], 0x7fffffff);
}
)";

constexpr std::string_view store_item = R"(
if (is_last) {
  y(@0, pool0[slot(place)]);
} else {
  sorted(@0 + $ * sorted_plane, pool$[slot(place)]);
}
)";

/// Template text that turns the element at[v] into a key, whose order as a signed integer is the
/// element's. `flip` is all ones for a descending sort.
std::string key_text(DType dtype) {
  constexpr std::string_view sign = "(-0x7fffffff - 1)";
  const int bits = 8 * static_cast<int>(byte_size(dtype));
  std::string text = bits == 64
                         ? "int low = x(2 * at[v]);\nint high = x(2 * at[v] + 1);\n"
                         : fmt::format("int low = 0;\nint high = x(at[v]) << {};\n", 32 - bits);
  if (is_floating(dtype)) {
    // The zeros tie, and so do all NaNs, which come last.
    const int infinity =
        dtype == DType::float16 ? 0x7c000000 : (bits == 64 ? 0x7ff00000 : 0x7f800000);
    text += fmt::format(R"(int size = high & 0x7fffffff;
bool is_number = size < {0} || (size == {0} && low == 0);
int negative = pick(high < 0 && (size | low) != 0, -1, 0);
high = pick(is_number, size ^ negative, 0x7fffffff);
low = pick(is_number, low ^ negative, 0);
)",
                        infinity);
  } else if (is_unsigned(dtype)) {
    text += fmt::format("high ^= {};\n", sign);
  }
  if (bits < 64) return text + "mine1[v] = high ^ flip;";
  return text + fmt::format("mine1[v] = (low ^ {}) ^ flip;\nmine2[v] = high ^ flip;", sign);
}

/// `x` as the integers that key_text() reads.
Operand as_words(Operand x) {
  const std::int64_t words = ceil_div(bit_width(x.dtype), 32);
  if (bit_width(x.dtype) >= 32) {
    x.dtype = DType::int32;
  } else if (is_floating(x.dtype)) {
    x.dtype = DType::int16;
  }
  x.shape = {element_count(x.shape) * words};
  x.layout = {{1}, x.layout.offset * words};
  return x;
}

}  // namespace

SortPasses::SortPasses(const Call& call, Lowering& lowering, const TemplateTarget& target)
    : lowering(lowering),
      target(target),
      lines_(lines_as_rows(call, lowering)),
      descending_(call.attr<bool>("descending")),
      length_(lines_.x.shape[1]) {
  if (length_ > int32_limit) fail("a GPU cannot sort an axis of {} elements", length_);
}

void SortPasses::define_source(KernelTemplate& kernel, int threads) const {
  define_tile(kernel, threads);
  // One program serves all passes, so it needs a buffer even where it touches none.
  const Operand items = items_.defined() ? items_ : lowering.scratch({1, 1}, DType::int32);
  kernel.input("unsorted", items, "int");
  kernel.index("unsorted_plane", items.shape[1]);
  kernel.number("row_length", length_);
}

void SortPasses::define_loading(KernelTemplate& kernel, int threads) const {
  const int tile = threads * thread_items;
  const int span = power_of_two_for(length_, thread_items, tile);
  define_source(kernel, threads);
  kernel.input("x", as_words(lines_.x), "int");
  kernel.number("is_first", !items_.defined(), DType::bool_);
  kernel.number("flip", descending_ ? -1 : 0);
  kernel.index("rows", rows());
  kernel.number("pieces", ceil_div(length_, tile));
  kernel.number("span", span);
  kernel.number("span_bits", std::countr_zero<unsigned>(span));
  kernel.macro("make_key", key_text(lines_.x.dtype));
  kernel.macro("load_tile", load_tile);
}

void SortPasses::define_result(KernelTemplate& kernel, std::int64_t count, bool is_last) {
  items_ = lowering.scratch({words(), is_last ? 1 : rows() * count}, DType::int32);
  length_ = is_last ? k() : count;
  kernel.output("sorted", items_, "int");
  kernel.index("sorted_plane", items_.shape[1]);
  kernel.number("sorted_length", length_);
  kernel.output("y", lines_.y, "int");
  kernel.number("is_last", is_last, DType::bool_);
  kernel.macro("store", store_item);
}

void lower_sort(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  // The merge sort takes a pass for each doubling from a tile to about k. The radix sort takes one
  // for each byte of the keys, but with more launches. So it wins from about this k, times two for
  // each byte.
  constexpr std::int64_t least_for_radix = 4096;
  SortPasses passes(call, lowering, target);
  if (passes.k() > least_for_radix << passes.key_bytes()) return emit_radix_sort(passes);
  emit_merge_sort(passes);
}

}  // namespace plait::gpu
