#include "backends/portable/tuner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <sstream>

#include "backends/gpu/disk_cache.hpp"
#include "core/support/environment.hpp"

namespace plait::portable {
namespace {

/// A block's loop has one iteration for each slab, and lavapipe ends it silently after 65,535.
constexpr std::int64_t deepest_split = std::int64_t{Tile::slab} << 14;
constexpr auto all_tiles = std::to_array<Tile>({
    {{8, 8}, {1, 1}},
    {{16, 16}, {1, 1}},
    {{16, 8}, {2, 2}},
    {{16, 16}, {2, 2}},
});

/// A matmul with fewer multiplications is not worth autotuning, and gets the smallest tile.
constexpr std::int64_t worth_timing = std::int64_t{1} << 26;

// The cost model. Its unit is the time of one multiplication on a multiprocessor.
constexpr double cost_of_an_element_moved = 40;
constexpr double cost_of_a_launch = 1 << 19;
/// Filling the first slab and storing the result take as long as this much depth.
constexpr double depth_lost = 48;
/// With fewer threads, a multiprocessor stalls.
constexpr double busy_threads = 256;

std::string name_of(const Tile& tile) { return fmt::format("{}x{}", tile.size(0), tile.size(1)); }

}  // namespace

Tuner::Tuner(Context& context) : context_(context) {
  const std::string_view wanted = environment("PLAIT_TILE");
  std::ranges::copy_if(all_tiles, std::back_inserter(tiles_), [&](const Tile& tile) {
    return tile.thread_count() <= context.traits().machine.block &&
           tile.shared_bytes() <= context.traits().machine.shared_bytes &&
           (wanted.empty() || wanted == name_of(tile));
  });
  if (tiles_.empty() && !wanted.empty())
    fail("PLAIT_TILE: {} has no tile \"{}\"", context.traits().info.name, wanted);
}

double Tuner::rate_of(const Tile& tile) const {
  constexpr std::int64_t side = 512;
  constexpr int runs = 3;
  const std::int64_t rows = std::int64_t{128} * context_.traits().machine.multiprocessors;
  const Gemm gemm{.a = {0},
                  .b = {1},
                  .y = {2},
                  .batch = {{}},
                  .rows = {{.size = rows, .a = side, .y = side}},
                  .columns = {{.size = side, .b = 1, .y = 1}},
                  .depth = {{.size = side, .a = 1, .b = side}}};
  const gpu::Program program = generate_tiled(gemm, {}, {}, tile, context_.dialect(), true);
  const std::string key =
      fmt::format("{} {}\n{}", context_.traits().identity, rows, program.source);
  const auto measure = [&] {
    void* const built = context_.build(program);
    std::vector<std::shared_ptr<Storage>> buffers;
    for (const std::int64_t height : {rows, side, rows}) {
      const std::vector<float> ones(height * side, 1);
      buffers.push_back(context_.allocate(ones.size() * sizeof(float)));
      context_.upload(std::as_bytes(std::span(ones)), {buffers.back().get()});
    }
    const auto range_of = [&](int i) { return BufferRange{{buffers[i].get()}, buffers[i]->bytes}; };
    std::chrono::duration<double> best = std::chrono::duration<double>::max();
    for (int trial = 0; trial < runs; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      for (int run = 0; run < runs; ++run) context_.run(program, built, range_of);
      context_.synchronize();
      best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    return fmt::to_string(static_cast<double>(runs * rows * side * side) / best.count());
  };
  double rate = 0;
  std::istringstream(gpu::cached("tiles", key, measure)) >> rate;
  if (debugging())
    fmt::print(stderr, "tile {}: {:.3g} multiplications a second\n", name_of(tile), rate);
  return rate;
}

std::optional<Tuner::Choice> Tuner::choose(const Gemm& gemm) {
  const std::int64_t batch = size_of(gemm.batch);
  const std::int64_t rows = size_of(gemm.rows);
  const std::int64_t columns = size_of(gemm.columns);
  const std::int64_t depth = size_of(gemm.depth);
  const auto results = static_cast<double>(batch * rows * columns);
  const bool is_timed = tiles_.size() > 1 && results * static_cast<double>(depth) >= worth_timing;
  if (is_timed) {
    std::call_once(measured_, [this] {
      rates_.resize(tiles_.size());
      std::ranges::transform(tiles_, rates_.begin(),
                             [this](const Tile& tile) { return rate_of(tile); });
    });
  }

  const int multiprocessors = context_.traits().machine.multiprocessors;
  std::optional<Choice> best;
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < tiles_.size() && (i == 0 || is_timed); ++i) {
    const Tile& tile = tiles_[i];
    const double slowness = is_timed ? std::ranges::max(rates_) / rates_[i] : 1;
    const std::int64_t tiles =
        batch * ceil_div(rows, tile.size(0)) * ceil_div(columns, tile.size(1));
    const std::int64_t fewest = std::max<std::int64_t>(ceil_div(depth, deepest_split), 1);
    for (std::int64_t splits = fewest; splits == fewest || depth / splits >= 4 * Tile::slab;
         splits += 1 + (splits / 4)) {
      const double blocks = std::max(static_cast<double>(ceil_div(tiles * splits, multiprocessors)),
                                     busy_threads / tile.thread_count());
      double cost = slowness * blocks * tile.size(0) * tile.size(1) *
                    (static_cast<double>(ceil_div(depth, splits)) + depth_lost);
      if (splits > 1)
        cost += cost_of_a_launch + (cost_of_an_element_moved * results *
                                    static_cast<double>(splits + 1) / multiprocessors);
      if (cost < least) std::tie(best, least) = std::pair(Choice{tile, splits}, cost);
    }
  }
  return best;
}

}  // namespace plait::portable
