// One code generator for all schedules. A thread finds its row, and then makes a pass along the row
// for each level of reductions that depend on one another. What does not vary along the row is
// computed between the passes, as early as possible. Stores to buffers that are also loaded go
// last.
#include "backends/gpu/codegen.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "backends/gpu/writer.hpp"

namespace plait::gpu {
namespace {

using fmt::format;
using Kind = Instruction::Kind;
using Registers = std::vector<int>;

class Generator : Writer {
 public:
  Generator(const BoundedKernel& kernel, const Dialect& dialect, const Machine& machine, Fit fit)
      : Writer(kernel, dialect, choose_geometry(kernel, machine, fit)),
        place_(dialect.place()),
        lane_axis_(kernel.schedule == Kernel::Schedule::rows ? 0 : 1) {
    source_.threads = machine.block;
    for (const Instruction& instruction : code_) {
      int level = 0;
      for (const int operand : instruction.operands) {
        if (operand >= 0) level = std::max(level, levels_[operand]);
      }
      levels_.push_back(instruction.kind == Kind::reduce ? level + 1 : level);
      passes_ = std::max(passes_, levels_.back());
    }
  }

  Program generate() {
    // The pass comes first, where dispatch() sets it.
    if (is_split()) number("phase", 0);
    find_row();
    line(dialect_.await_inputs());
    for (int level = 0; level <= passes_; ++level) {
      if (level > 0) reduce_pass(level);
      for (const int id : select([&](int i) { return levels_[i] == level && is_hoisted(i); })) {
        compute(id);
      }
    }
    const Registers along =
        select([&](int i) { return code_[i].is_write() && code_[i].varies && !is_early(i); });
    const Registers once = select([&](int i) { return code_[i].is_write() && !code_[i].varies; });
    if (!along.empty()) {
      block(format("if (live{})", in_pass(passes_ + 1)),
            [&] { along_row(along, [&](int id) { write(id); }); });
    }
    if (!once.empty()) {
      block(format("if (live && lane == 0{})", in_pass(passes_ + 2)), [&] {
        for (const int id : once) write(id);
      });
    }

    Program program = finish();
    program.scratch_bytes = scratch_bytes_;
    for (int pass = 1; is_split() && pass <= passes_ + (along.empty() ? 0 : 1); ++pass) {
      program.dispatches.push_back(dispatch(pass, geometry_.splits));
    }
    if (!is_split() || !once.empty()) program.dispatches.push_back(dispatch(passes_ + 2, 1));
    return program;
  }

 private:
  // The kernel.

  [[nodiscard]] bool is_split() const { return geometry_.splits > 1; }
  /// Whether an instruction is computed once, between the passes, instead of in each pass.
  [[nodiscard]] bool is_hoisted(int id) const {
    const Instruction& instruction = code_[id];
    return instruction.kind != Kind::reduce && !instruction.is_write() &&
           (geometry_.resident || !instruction.varies);
  }
  /// Whether an instruction is a store done during a reduction's pass, which saves another pass.
  [[nodiscard]] bool is_early(int id) const {
    const Instruction& store = code_[id];
    if (store.kind != Kind::store || !store.varies || levels_[id] == passes_) return false;
    const int buffer = kernel_.accesses[store.access].buffer;
    return std::ranges::count(kernel_.accesses, buffer, &Access::buffer) == 1;
  }
  [[nodiscard]] Registers select(const std::function<bool(int)>& wanted) const {
    Registers ids;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (wanted(id)) ids.push_back(id);
    }
    return ids;
  }
  [[nodiscard]] Dispatch dispatch(int pass, int splits) const {
    const std::int64_t blocks = ceil_div(geometry_.row_count, geometry_.rows_per_block);
    Dispatch result{.blocks = {static_cast<unsigned>(blocks), static_cast<unsigned>(splits), 1},
                    .arguments = arguments_};
    if (source_.threads > 0) {
      result.threads[0] = source_.threads;
    } else {
      result.threads[lane_axis_] = geometry_.lanes;
      result.threads[1 - lane_axis_] = geometry_.rows_per_block;
    }
    if (is_split()) result.arguments.front().value = pass;
    return result;
  }
  [[nodiscard]] std::string in_pass(int pass) const {
    return is_split() ? format(" && phase == {}", pass) : "";
  }

  // The index space.

  [[nodiscard]] Axes reduced_axes() const { return {kernel_.kept_axes, kernel_.extent.size()}; }
  /// Whether each row has a single thread. With a fixed block size, that is built into the source.
  [[nodiscard]] bool is_alone() const {
    return geometry_.is_unrolled || (source_.threads > 0 && geometry_.lanes == 1);
  }

  /// Threads beyond the edge must stay for the barriers, so they read the first point instead.
  void find_row() {
    const int row_axis = 1 - lane_axis_;
    if (source_.threads > 0) {
      const int across = lane_axis_ == 0 ? geometry_.lanes : geometry_.rows_per_block;
      is_alone() ? index("across", std::to_string(across)) : void(number("across", across));
    }
    index("lane", is_alone() ? "0" : place_.thread[lane_axis_]);
    index("lanes", is_alone() ? "1" : place_.threads[lane_axis_]);
    index("row", place_.block[0]);
    line(format("row = row * {} + {};", place_.threads[row_axis], place_.thread[row_axis]));
    variable(DType::bool_, "live", format("row < {}", number("row_count", geometry_.row_count)));
    unravel("pick(live, row, 0)", {0, kernel_.kept_axes});
    if (geometry_.resident) {
      variable(DType::bool_, "inside",
               format("lane < {}", number("row_length", geometry_.row_length)));
      unravel("pick(inside, lane, 0)", reduced_axes());
    }
  }

  /// Visits `targets` at each of the thread's points of its row, after all that they need.
  void along_row(const Registers& targets, const std::function<void(int)>& visit) {
    const auto visit_all = [&] { std::ranges::for_each(targets, visit); };
    if (geometry_.resident) return block("if (inside)", visit_all);

    std::vector<bool> needed(code_.size());
    for (const int target : targets) {
      for (const int id : kernel_.loop_body(target)) needed[id] = id != target;
    }
    const auto at_point = [&] {
      for (const int id : select([&](int i) { return needed[i]; })) compute(id);
      visit_all();
    };
    if (geometry_.is_unrolled) return over_window(kernel_.kept_axes, at_point);
    line(dialect_.unroll_partly());
    block(format("for ({}; point < {}; point += {} * lanes)",
                 dialect_.variable(geometry_.index_dtype, "point",
                                   format("{} * lanes + lane", place_.block[1])),
                 number("row_length", geometry_.row_length), place_.blocks_down),
          [&] {
            unravel("point", reduced_axes());
            at_point();
          });
  }

  /// A loop for each axis from `axis` on.
  void over_window(std::size_t axis, const std::function<void()>& at_point) {
    if (axis == kernel_.extent.size()) return at_point();
    const std::string name = format("i{}", axis);
    line(dialect_.unroll_fully());
    block(format("for ({0}; {1} < {2}; {1} += 1)",
                 dialect_.variable(geometry_.index_dtype, name, "0"), name, kernel_.extent[axis]),
          [&] { over_window(axis + 1, at_point); });
  }

  // Reductions.

  void accumulate(int id, bool vector, const std::string& value) {
    const DType dtype = compute_dtype(code_[id].dtype);
    each(vector, [&] {
      variable(dtype, "next", value);
      line(format("{} = {};", use(id),
                  dialect_.op_expression(*code_[id].op, dtype, dtype, {use(id), "next"})));
    });
  }

  /// Where the block `split` of the thread's row leaves its part of a reduction.
  [[nodiscard]] std::string slot(int id, std::string_view split) const {
    const std::string row = format("pick(live, row, 0) * splits + {}", split);
    return is_array(id) ? format("({}) * {} + v", row, geometry_.width) : row;
  }

  Parameter reserve_partials(int id) {
    const DType dtype = compute_dtype(code_[id].dtype);
    const auto start = static_cast<std::int64_t>(scratch_bytes_);
    number("splits", geometry_.splits);
    scratch_bytes_ +=
        round_up(byte_size(dtype, kernel_.row_count() * geometry_.splits), vector_bytes);
    return parameter({format("partials{}", id), dtype, Parameter::Use::written},
                     {Argument::scratch, start});
  }

  /// With split rows, the launch for this level leaves each block's results in scratch memory, and
  /// the later launches combine them instead of walking the row.
  void reduce_pass(int level) {
    const Registers ids =
        select([&](int i) { return code_[i].kind == Kind::reduce && levels_[i] == level; });
    Registers targets = select([&](int i) { return is_early(i) && levels_[i] + 1 == level; });
    targets.insert(targets.end(), ids.begin(), ids.end());
    const auto walk = [&] {
      along_row(targets, [&](int id) {
        if (code_[id].is_write()) return block("if (live)", [&] { write(id); });
        accumulate(id, true, use(code_[id].operands[0]));
      });
    };
    std::map<int, Parameter> partials;
    for (const int id : ids) {
      define(id, constant(id));
      if (is_split()) partials.emplace(id, reserve_partials(id));
    }
    if (is_split()) {
      block(format("if (phase == {})", level), walk);
      block(format("else if (phase > {})", level), [&] {
        line(dialect_.unroll_partly());
        block(format("for ({}; split < splits; split += lanes)",
                     dialect_.variable(geometry_.index_dtype, "split", "lane")),
              [&] {
                for (const auto& [id, parts] : partials)
                  accumulate(id, is_array(id), dialect_.load(parts, slot(id, "split")));
              });
      });
    } else {
      walk();
    }
    for (const int id : is_alone() ? Registers() : ids) {
      line(dialect_.combine({format("r{}", id), compute_dtype(code_[id].dtype), code_[id].op,
                             lane_axis_, geometry_.width},
                            source_));
    }
    if (!is_split()) return;
    // The launch idles through the later passes. PoCL miscompiles a return ahead of a barrier.
    block(format("if (live && lane == 0{})", in_pass(level)), [&] {
      for (const int id : ids) {
        each(is_array(id),
             [&] { line(dialect_.store(partials.at(id), slot(id, place_.block[1]), use(id))); });
      }
    });
  }

  Dialect::Place place_;
  /// The axis of a block along which its threads share a row.
  int lane_axis_;
  /// For each instruction, the longest chain of reductions that it depends on.
  std::vector<int> levels_;
  int passes_ = 0;
  std::size_t scratch_bytes_ = 0;
};

/// Pads the kernel to a rank that nearly all kernels fit, so that they share one source.
BoundedKernel with_usual_rank(BoundedKernel kernel) {
  constexpr std::size_t kept = 3;
  constexpr std::size_t reduced = 2;
  const auto insert_axis = [&](std::size_t axis) {
    kernel.extent.insert(kernel.extent.begin() + axis, 1);
    for (Access& access : kernel.accesses) access.strides.insert(access.strides.begin() + axis, 0);
    for (Bound& bound : kernel.bounds) bound.steps.insert(bound.steps.begin() + axis, 0);
  };
  for (; kernel.kept_axes < kept; ++kernel.kept_axes) insert_axis(0);
  if (kernel.schedule == Kernel::Schedule::map) return kernel;
  while (kernel.extent.size() < kernel.kept_axes + reduced) insert_axis(kernel.kept_axes);
  kernel.schedule = Kernel::Schedule::columns;
  return kernel;
}

}  // namespace

Program generate(const BoundedKernel& kernel, const Dialect& dialect, const Machine& machine,
                 Fit fit) {
  if (fit == Fit::universal)
    return Generator(with_usual_rank(kernel), dialect, machine, fit).generate();
  return Generator(fit == Fit::tailored ? in_tiles(kernel) : kernel, dialect, machine, fit)
      .generate();
}

}  // namespace plait::gpu
