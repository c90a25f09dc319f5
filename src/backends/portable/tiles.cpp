// An operand's outer axes are the rows for a, and the columns for b. A thread fetches squares of
// four outer positions by four of depth, as vectors along either if it can. In shared memory, quads
// always run along the outer axes.
#include "backends/portable/tiles.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/writer.hpp"

namespace plait::portable {
namespace {

using fmt::format;

constexpr int slab_quads = Tile::slab / 4;
/// The register of the sum in Gemm::kernel(). The epilogue's instructions follow it.
constexpr int total = 3;

/// The quads from one square's depth to the next's. The gap puts them into different banks.
int pitch_of(const Tile& tile, int side) { return tile.size(side) + 2; }

class TileGenerator : gpu::Writer {
 public:
  TileGenerator(const gpu::BoundedKernel& kernel, const Gemm& gemm, const Tile& tile,
                const Dialect& dialect, bool may_move_vectors)
      : Writer(kernel, dialect, {.vector_axis = kernel.kept_axes - 1}),
        portable_(dialect),
        tile_(tile),
        batch_{0, gemm.batch.size()},
        depth_{kernel.kept_axes, kernel.extent.size()} {
    source_.threads = tile.thread_count();
    if (may_move_vectors && kernel.extent[geometry_.vector_axis] % 4 == 0) geometry_.width = 4;
    const std::size_t first_column = batch_.end + gemm.rows.size();
    sides_ = {side_of(0, {batch_.end, first_column}, may_move_vectors),
              side_of(1, {first_column, kernel.kept_axes}, may_move_vectors)};
  }

  gpu::Program generate(std::optional<std::int64_t> split) {
    const std::int64_t blocks = find_tile();
    index("start", split ? format("i0 * {}", number("split", *split)) : "0");
    index("end", number("depth", size_of(depth_)));
    if (split) line("end = min(end, start + split);");
    for (const Side& side : sides_) prepare(side);
    for_sums([&](int row, int column) {
      line(portable_.quad_variable(sum(row, column),
                                   portable_.quad({"0.0f", "0.0f", "0.0f", "0.0f"})) +
           ';');
    });

    block(
        format("for ({}; k < end; k += {})",
               dialect_.variable(DType::int32, "k", format("start - {}", Tile::slab)), Tile::slab),
        [&] {
          index("ahead", format("k + {}", Tile::slab));
          block("if (ahead < end)",
                [&] { for_squares([&](const Side& side, int round) { fetch(side, round); }); });
          block("if (k >= start)", [&] { multiply(); });
          line(portable_.barrier());
          for_squares([&](const Side& side, int round) { share(side, round); });
          line(portable_.barrier());
        });
    store();

    gpu::Program program = finish();
    program.dispatches = {{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                           .threads = {static_cast<unsigned>(source_.threads), 1, 1},
                           .arguments = arguments_}};
    return program;
  }

 private:
  struct Side {
    /// Also the index of its access and of its register.
    int id = 0;
    char name = 'a';
    Axes outer;
    /// Whether it is contiguous along the depth, and whether it is fetched as vectors.
    bool runs_deep = false;
    bool has_vectors = false;
    int squares = 0;

    [[nodiscard]] bool has_deep_vectors() const { return has_vectors && runs_deep; }
    /// The positions in a square at which a load starts.
    [[nodiscard]] int outer_places() const { return has_vectors && !runs_deep ? 1 : 4; }
    [[nodiscard]] int deep_places() const { return has_deep_vectors() ? 1 : 4; }
  };

  [[nodiscard]] std::int64_t size_of(Axes axes) const {
    return element_count({kernel_.extent.begin() + axes.first, kernel_.extent.begin() + axes.end});
  }

  [[nodiscard]] Side side_of(int id, Axes outer, bool may_move_vectors) const {
    const Access& access = kernel_.accesses[id];
    const bool runs_deep =
        std::abs(access.strides.back()) < std::abs(access.strides[outer.end - 1]);
    const std::size_t axis = (runs_deep ? depth_.end : outer.end) - 1;
    const auto cuts = [&](const gpu::Bound& bound) {
      return bound.access == id && bound.steps[axis] != 0;
    };
    const bool has_vectors = may_move_vectors && kernel_.extent[axis] % 4 == 0 &&
                             gpu::is_vector_access(access, axis, 4) &&
                             std::ranges::none_of(kernel_.bounds, cuts);
    return {id,        id == 0 ? 'a' : 'b', outer,
            runs_deep, has_vectors,         tile_.size(id) / 4 * slab_quads};
  }

  [[nodiscard]] int rounds_of(const Side& side) const {
    return static_cast<int>(ceil_div(side.squares, source_.threads));
  }
  /// Where no thread fetches from both operands, both use the same registers.
  [[nodiscard]] bool are_apart() const {
    return sides_[0].squares + sides_[1].squares <= source_.threads;
  }
  [[nodiscard]] std::string held(const Side& side, int round, int i) const {
    return format("held_{}{}_{}", are_apart() ? 'a' : side.name, round, i);
  }
  static std::string own(const Side& side, int round, std::string_view what) {
    return format("{}{}_{}", side.name, round, what);
  }
  static std::string sum(int row, int column) { return format("sum{}_{}", row, column); }

  void for_sums(const std::function<void(int row, int column)>& visit) const {
    for (int row = 0; row < 4 * tile_.quads[0]; ++row) {
      for (int column = 0; column < tile_.quads[1]; ++column) visit(row, column);
    }
  }
  void for_squares(const std::function<void(const Side&, int round)>& visit) {
    for (const Side& side : sides_) {
      for (int round = 0; round < rounds_of(side); ++round) {
        const bool is_full = side.squares >= (round + 1) * source_.threads;
        const std::string head = format("if ({} < {})", own(side, round, "square"), side.squares);
        block(is_full ? "" : head, [&] { visit(side, round); });
      }
    }
  }

  /// The address of an operand, and then its position along each of its edges.
  struct Track {
    std::string name;
    const Strides* strides;
    const gpu::Bound* bound;
  };
  [[nodiscard]] std::vector<Track> tracks_of(const Side& side) const {
    std::vector<Track> tracks{
        {format("s{}", side.id), &kernel_.accesses[side.id].strides, nullptr}};
    for (std::size_t i = 0; i < kernel_.bounds.size(); ++i) {
      const gpu::Bound& bound = kernel_.bounds[i];
      if (bound.access == side.id) tracks.push_back({format("edge{}", i), &bound.steps, &bound});
    }
    return tracks;
  }

  /// Finds the block's tile. Returns the number of blocks. Neighbouring blocks share their rows.
  std::int64_t find_tile() {
    std::int64_t blocks = size_of(batch_);
    index("rest", dialect_.place().block[0]);
    for (const Side& side : {sides_[1], sides_[0]}) {
      const std::int64_t size = size_of(side.outer);
      const std::int64_t tiles = ceil_div(size, tile_.size(side.id));
      number(format("{}_size", side.name), size);
      const std::string count = number(format("{}_tiles", side.name), tiles);
      index(format("{}_first", side.name), format("rest % {} * {}", count, tile_.size(side.id)));
      line(format("rest /= {};", count));
      blocks *= tiles;
    }
    // A driver may launch extra blocks. They repeat the last batch's sums, and store nothing.
    variable(DType::bool_, "live", format("rest < {}", number("batch", size_of(batch_))));
    unravel("min(rest, batch - 1)", batch_, false);
    index("a_own", format("thread / {}", tile_.threads[1]));
    index("b_own", format("thread % {}", tile_.threads[1]));
    return blocks;
  }

  /// Finds the thread's squares. Beyond the last outer position, it fetches the last one again.
  void prepare(const Side& side) {
    const int outer_quads = tile_.size(side.id) / 4;
    source_.shared.push_back({format("{}_slab", side.name), DType::float32,
                              slab_quads * pitch_of(tile_, side.id), true});
    for (int round = 0; round < rounds_of(side); ++round) {
      const std::string square = own(side, round, "square");
      const int shift = side.id == 1 && side.squares < source_.threads ? side.squares : 0;
      index(square, format("(thread + {}) % threads + {}", shift, round * source_.threads));
      index(own(side, round, "outer"), side.runs_deep ? format("{} / {}", square, slab_quads)
                                                      : format("{} % {}", square, outer_quads));
      index(own(side, round, "deep"), side.runs_deep ? format("{} % {}", square, slab_quads)
                                                     : format("{} / {}", square, outer_quads));
      for (int i = 0; i < 4 && (side.id == 0 || !are_apart()); ++i) {
        array(DType::float32, held(side, round, i), 4);
      }
      for (int i = 0; i < side.outer_places(); ++i) {
        for (const Track& track : tracks_of(side)) {
          index(own(side, round, format("{}_{}", track.name, i)),
                track.bound != nullptr ? number(track.name + "_start", track.bound->start) : "0");
        }
        block("", [&] {
          index("place", format("min({0}_first + {1} * 4 + {2}, {0}_size - {3})", side.name,
                                own(side, round, "outer"), i, 4 / side.outer_places()));
          unravel("place", side.outer, false);
          for (const auto& [name, strides, bound] : tracks_of(side)) {
            line(format("{} += {} + {};", own(side, round, format("{}_{}", name, i)),
                        position(*strides, name, batch_), position(*strides, name, side.outer)));
          }
        });
      }
    }
  }

  void fetch(const Side& side, int round) {
    const Parameter from = buffer(side.id, Parameter::Use::read, side.has_vectors ? 4 : 1);
    for (int i = 0; i < 4; ++i)
      line(format("{0}[0] = 0.0f; {0}[1] = 0.0f; {0}[2] = 0.0f; {0}[3] = 0.0f;",
                  held(side, round, i)));
    for (int deep = 0; deep < side.deep_places(); ++deep) {
      block("", [&] {
        index("place", format("ahead + {} * 4 + {}", own(side, round, "deep"), deep));
        unravel("place", depth_, false);
        for (const auto& [name, strides, bound] : tracks_of(side))
          index(name + "_deep", position(*strides, name, depth_));
        for (int i = 0; i < side.outer_places(); ++i) {
          std::string found = "place < end";
          std::string at;
          for (const auto& [name, strides, bound] : tracks_of(side)) {
            const std::string here =
                format("{}_deep + {}", name, own(side, round, format("{}_{}", name, i)));
            if (bound == nullptr) {
              at = here;
            } else {
              found +=
                  format(" && {0} >= 0 && {0} < {1}", here, number(name + "_size", bound->size));
            }
          }
          block(format("if ({})", found), [&] {
            line(side.has_vectors
                     ? dialect_.load_vector(from, at, held(side, round, side.runs_deep ? i : deep))
                     : format("{}[{}] = {};", held(side, round, deep), i, dialect_.load(from, at)));
          });
        }
      });
    }
  }

  void share(const Side& side, int round) {
    for (int deep = 0; deep < 4; ++deep) {
      std::array<std::string, 4> parts;
      for (int i = 0; i < 4; ++i) {
        parts[i] = side.has_deep_vectors() ? format("{}[{}]", held(side, round, i), deep)
                                           : format("{}[{}]", held(side, round, deep), i);
      }
      line(format("{}_slab[{} * {} + {} + {}] = {};", side.name, own(side, round, "deep"),
                  pitch_of(tile_, side.id), own(side, round, "outer"),
                  deep * tile_.size(side.id) / 4, portable_.quad(parts)));
    }
  }

  /// A thread's quads lie as far apart as there are threads, so neighbours read neighbours.
  void multiply() {
    for (int k = 0; k < Tile::slab; ++k) {
      block("", [&] {
        for (const Side& side : sides_) {
          const int start = (k / 4 * pitch_of(tile_, side.id)) + (k % 4 * tile_.size(side.id) / 4);
          for (int i = 0; i < tile_.quads[side.id]; ++i) {
            line(portable_.quad_variable(format("{}{}", side.name, i),
                                         format("{0}_slab[{0}_own + {1}]", side.name,
                                                start + (i * tile_.threads[side.id]))) +
                 ';');
          }
        }
        for_sums([&](int row, int column) {
          line(format("{} += a{}.{} * b{};", sum(row, column), row / 4, "xyzw"[row % 4], column));
        });
      });
    }
  }

  /// The sums move up a row after each, so that the epilogue is generated once for all rows.
  void store() {
    const auto loop = [&](std::string_view name, int count, const std::function<void()>& inside) {
      block(format("for ({0}; {1} < {2}; {1}++)", dialect_.variable(DType::int32, name, "0"), name,
                   count),
            inside);
    };
    const int rows = 4 * tile_.quads[0];
    loop("turn", rows, [&] {
      index("row", format("a_first + (a_own + turn / 4 * {}) * 4 + turn % 4", tile_.threads[0]));
      unravel("row", sides_[0].outer, false);
      for (int i = 0; i < tile_.quads[1]; ++i) {
        const std::string column = format("b_first + (b_own + {}) * 4", i * tile_.threads[1]);
        if (geometry_.width == 4) {
          finish_point(column, sum(0, i));
          continue;
        }
        loop("part", 4, [&] {
          finish_point(column + " + part", sum(0, i));
          line(format("{0} = {0}.yzwx;", sum(0, i)));
        });
      }
      for_sums([&](int row, int column) {
        if (row + 1 < rows) line(format("{} = {};", sum(row, column), sum(row + 1, column)));
      });
    });
  }

  void finish_point(const std::string& column, const std::string& sums) {
    block(format("if (live && row < a_size && {} < b_size)", column), [&] {
      index("column", column);
      unravel("column", sides_[1].outer, false);
      define(total, "");
      for (int v = 0; v < geometry_.width; ++v)
        line(format("r{}[{}] = {}.{};", total, v, sums, "xyzw"[v]));
      for (int id = total + 1; id < std::ssize(code_); ++id)
        code_[id].is_write() ? write(id) : compute(id);
    });
  }

  const Dialect& portable_;
  Tile tile_;
  Axes batch_;
  Axes depth_;
  std::array<Side, 2> sides_;
};

}  // namespace

std::size_t Tile::shared_bytes() const {
  return sizeof(float) * 4 * slab_quads * (pitch_of(*this, 0) + pitch_of(*this, 1));
}

gpu::Program generate_tiled(const Gemm& gemm, const std::optional<Kernel>& rest,
                            std::optional<std::int64_t> split, const Tile& tile,
                            const Dialect& dialect, bool may_move_vectors) {
  return TileGenerator(gemm.kernel(rest), gemm, tile, dialect, may_move_vectors).generate(split);
}

}  // namespace plait::portable
