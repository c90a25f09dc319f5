// One printer for all schedules. A thread finds its row, and then makes a pass along the row for
// each level of reductions that depend on one another. What does not vary along the row is computed
// between the passes, as early as it can be. All stores come last, so they may overwrite any load.
//
// In the source, r3 is register 3, and an array if it differs within the thread's vector. p1 is the
// buffer of access 1, s1_0 its stride along axis 0, and n0 and i0 are that axis's size and index.
#include "backends/gpu/printer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>

namespace plait::gpu {
namespace {

using fmt::arg;
using fmt::format;
using Kind = Instruction::Kind;
using Registers = std::vector<int>;

template <class... Args>
std::string fill(std::string_view pattern, const Args&... args) {
  return format(fmt::runtime(pattern), args...);
}

DType compute_dtype(DType dtype) {
  return is_floating(dtype) && bit_width(dtype) < 32 ? DType::float32 : dtype;
}

std::int64_t bits_of(Scalar value, DType dtype) {
  if (dtype == DType::float64) return std::bit_cast<std::int64_t>(value.as<double>());
  if (is_floating(dtype)) return std::bit_cast<std::uint32_t>(value.as<float>());
  return dtype == DType::bool_ ? value.as<bool>() : value.as<std::int64_t>();
}

bool is_write(const Instruction& instruction) {
  return instruction.kind == Kind::store || instruction.kind == Kind::scatter;
}

class Printer {
 public:
  Printer(const BoundedKernel& kernel, const Dialect& dialect, const Geometry& geometry)
      : kernel_(kernel),
        code_(kernel.code),
        dialect_(dialect),
        geometry_(geometry),
        lane_axis_(kernel.schedule == Kernel::Schedule::rows ? 0 : 1) {
    for (const Instruction& instruction : code_) {
      int level = 0;
      for (const int operand : instruction.operands) {
        if (operand >= 0) level = std::max(level, levels_[operand]);
      }
      levels_.push_back(instruction.kind == Kind::reduce ? level + 1 : level);
      passes_ = std::max(passes_, levels_.back());
    }
  }

  Program print() {
    // The pass comes first, where dispatch() sets it.
    if (is_split()) number("pass", 0);
    find_row();
    line(dialect_.await_inputs);
    for (int level = 0; level <= passes_; ++level) {
      if (level > 0) reduce_pass(level);
      for (const int id : select([&](int i) { return levels_[i] == level && stays(i); })) {
        compute(id);
      }
    }
    const Registers along = select([&](int i) { return is_write(code_[i]) && code_[i].varies; });
    const Registers once = select([&](int i) { return is_write(code_[i]) && !code_[i].varies; });
    if (!along.empty()) {
      block(format("if (live{})", in_pass(passes_ + 1)),
            [&] { along_row(along, [&](int id) { write(id); }); });
    }
    if (!once.empty()) {
      block(format("if (live && lane == 0{})", in_pass(passes_ + 2)), [&] {
        for (const int id : once) write(id);
      });
    }

    Program program{.source = format("{} {{\n{}}}\n",
                                     fill(dialect_.entry, arg("parameters", parameters_)), body_),
                    .dispatches = {},
                    .scratch_bytes = scratch_bytes_};
    for (int pass = 1; is_split() && pass <= passes_ + (along.empty() ? 0 : 1); ++pass) {
      program.dispatches.push_back(dispatch(pass, geometry_.splits));
    }
    if (!is_split() || !once.empty()) program.dispatches.push_back(dispatch(passes_ + 2, 1));
    return program;
  }

 private:
  // The kernel.

  [[nodiscard]] bool is_split() const { return geometry_.splits > 1; }
  [[nodiscard]] bool is_array(int id) const {
    return code_[id].kind != Kind::constant && (lane_axis_ == 1 || code_[id].varies);
  }
  /// Whether it is computed once, between the passes, and not again in each pass that needs it.
  [[nodiscard]] bool stays(int id) const {
    const Instruction& instruction = code_[id];
    return instruction.kind != Kind::reduce && !is_write(instruction) &&
           (geometry_.resident || !instruction.varies);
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
    Dispatch result{.blocks = {static_cast<unsigned>(blocks), static_cast<unsigned>(splits)},
                    .arguments = arguments_};
    result.threads[lane_axis_] = geometry_.lanes;
    result.threads[1 - lane_axis_] = geometry_.rows_per_block;
    if (is_split()) result.arguments.front().value = pass;
    return result;
  }

  // Parameters. Each is declared by its first use.

  std::string parameter(std::string name, const std::string& declaration, Argument argument) {
    if (std::ranges::find(names_, name) == names_.end()) {
      parameters_ += (names_.empty() ? "" : ", ") + declaration;
      names_.push_back(name);
      arguments_.push_back(argument);
    }
    return name;
  }
  std::string number(const std::string& name, Scalar value, DType dtype) {
    return parameter(name, format("{} {}", type(dtype), name), {.value = bits_of(value, dtype)});
  }
  std::string number(const std::string& name, std::int64_t value) {
    return number(name, value, geometry_.index_dtype);
  }
  std::string constant(int id) {
    return number(format("c{}", id), code_[id].value, code_[id].dtype);
  }
  std::string pointer(const std::string& name, DType dtype, Argument place) {
    return parameter(
        name, fill(dialect_.buffer, arg("type", dialect_.type(dtype)), arg("name", name)), place);
  }
  std::string buffer(int id) {
    const Access& access = kernel_.accesses[id];
    const auto element_bytes = static_cast<std::int64_t>(byte_size(access.dtype));
    return pointer(format("p{}", id), access.dtype, {access.buffer, access.offset * element_bytes});
  }

  // Expressions.

  [[nodiscard]] std::string_view type(DType dtype) const {
    return dialect_.type(compute_dtype(dtype));
  }
  [[nodiscard]] std::string convert(const std::string& value, DType from, DType to) const {
    if (from == to) return value;
    // A GPU saturates floats that it converts to narrow integers, where the CPU wraps around.
    if (is_floating(from) && is_integer(to) && bit_width(to) < 64) {
      return convert(convert(value, from, DType::int64), DType::int64, to);
    }
    return fill(dialect_.convert, arg("type", dialect_.type(to)), arg("value", value));
  }
  [[nodiscard]] std::string use(int id) const {
    return id < 0 ? "" : format("r{}{}", id, is_array(id) ? "[v]" : "");
  }
  [[nodiscard]] std::string use_as(int id, DType dtype) const {
    return convert(use(id), compute_dtype(code_[id].dtype), dtype);
  }
  [[nodiscard]] std::string spell(const Op& op, DType operands, DType result, const std::string& a,
                                  const std::string& b, const std::string& c = {}) const {
    const ScalarRule& rule = op.scalar;
    const bool special = !is_floating(operands) && !rule.integer_spelling.empty();
    const std::string value = fill(special ? rule.integer_spelling : rule.spelling, arg("a", a),
                                   arg("b", b), arg("c", c), arg("t", type(operands)));
    return fill(dialect_.convert, arg("type", type(result)), arg("value", value));
  }
  /// `strides` times the thread's point, or the point of element `v` of its vector.
  std::string position(const Strides& strides, std::string_view name, bool at_v) {
    std::vector<std::string> terms;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] == 0 || kernel_.extent[axis] == 1) continue;
      std::string term =
          at_v && axis == geometry_.vector_axis ? format("(i{} + v)", axis) : format("i{}", axis);
      if (strides[axis] != 1) term += " * " + number(format("{}_{}", name, axis), strides[axis]);
      terms.push_back(std::move(term));
    }
    return terms.empty() ? "0" : format("{}", fmt::join(terms, " + "));
  }
  std::string address(int access, bool at_v) {
    return position(kernel_.accesses[access].strides, format("s{}", access), at_v);
  }
  [[nodiscard]] std::string in_pass(int pass) const {
    return is_split() ? format(" && pass == {}", pass) : "";
  }

  // Statements.

  void line(std::string_view text) { body_ += format("{:{}}{}\n", "", 2 * depth_, text); }
  void block(std::string_view head, const std::function<void()>& inside) {
    line(head.empty() ? "{" : format("{} {{", head));
    ++depth_;
    inside();
    --depth_;
    line("}");
  }
  void variable(DType dtype, std::string_view name, std::string_view value) {
    line(fill(dialect_.variable, arg("type", type(dtype)), arg("name", name), arg("value", value)));
  }
  void array(DType dtype, std::string_view name) {
    line(fill(dialect_.array, arg("type", dialect_.type(dtype)), arg("name", name),
              arg("width", geometry_.width)));
  }
  /// Repeats the statements for each element `v` of a vector, if there is one.
  void each(bool vector, const std::function<void()>& inside) {
    if (!vector) return block("", inside);
    line(dialect_.unroll_fully);
    block(format("for (int v = 0; v < {}; ++v)", geometry_.width), inside);
  }
  void define(int id, std::string_view value) {
    const std::string name = format("r{}", id);
    if (!is_array(id)) return variable(code_[id].dtype, name, value);
    array(compute_dtype(code_[id].dtype), name);
    each(true, [&] { line(format("{}[v] = {};", name, value)); });
  }

  // The index space.

  /// Defines the indices of the axes from `first` up to `end`, given the number of a point.
  void unravel(std::string point, std::size_t first, std::size_t end) {
    for (std::size_t axis = end; axis-- > first;) {
      const int width = axis == geometry_.vector_axis ? geometry_.width : 1;
      std::string index = point;
      if (axis > first) {
        const std::string size = number(format("n{}", axis), kernel_.extent[axis] / width);
        variable(geometry_.index_dtype, format("above{}", axis), format("{} / {}", point, size));
        index = format("({} - above{} * {})", point, axis, size);
        point = format("above{}", axis);
      }
      variable(geometry_.index_dtype, format("i{}", axis), format("{} * {}", index, width));
    }
  }

  /// Threads beyond the edge must stay for the barriers, so they read the first point instead.
  void find_row() {
    const DType index = geometry_.index_dtype;
    const int row_axis = 1 - lane_axis_;
    variable(index, "lane", dialect_.thread[lane_axis_]);
    variable(index, "lanes", dialect_.threads[lane_axis_]);
    variable(index, "row",
             format("{} * {} + {}", convert(std::string(dialect_.block[0]), DType::uint32, index),
                    dialect_.threads[row_axis], dialect_.thread[row_axis]));
    variable(DType::bool_, "live", "row < " + number("row_count", geometry_.row_count));
    unravel("pick(live, row, 0)", 0, kernel_.kept_axes);
    if (geometry_.resident) {
      variable(DType::bool_, "inside", "lane < " + number("row_length", geometry_.row_length));
      unravel("pick(inside, lane, 0)", kernel_.kept_axes, kernel_.extent.size());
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
    line(dialect_.unroll_partly);
    block(format("for ({} point = {} * lanes + lane; point < {}; point += {} * lanes)",
                 type(geometry_.index_dtype), dialect_.block[1],
                 number("row_length", geometry_.row_length), dialect_.blocks[1]),
          [&] {
            unravel("point", kernel_.kept_axes, kernel_.extent.size());
            for (const int id : select([&](int i) { return needed[i]; })) compute(id);
            visit_all();
          });
  }

  // Instructions.

  /// Defines `found`, and `moved`, the elements by which the index of `id` moves an address.
  void look_up(int id, bool at_v) {
    const Instruction::Index& index = code_[id].index;
    const std::string size = number(format("size{}", id), index.size);
    variable(DType::int64, "given",
             format("{}[{}]", buffer(index.access), address(index.access, at_v)));
    variable(DType::int64, "index", format("pick(given < 0, given + {}, given)", size));
    variable(DType::bool_, "found", format("index >= 0 && index < {}", size));
    variable(geometry_.index_dtype, "moved",
             "pick(found, index, 0) * " + number(format("step{}", id), index.stride));
    const std::string report = pointer("bad_index", DType::int64, {Argument::bad_index});
    line("if (!found) " + fill(dialect_.report_index, arg("buffer", report), arg("index", "given"),
                               arg("size", size)));
  }

  /// Defines `found`, if the access has bounds.
  bool test_bounds(int access, bool at_v) {
    std::vector<std::string> tests;
    for (std::size_t i = 0; i < kernel_.bounds.size(); ++i) {
      const Bound& bound = kernel_.bounds[i];
      if (bound.access != access) continue;
      const std::string name = format("b{}", i);
      const std::string start = number(name + "_start", bound.start);
      variable(geometry_.index_dtype, name, start + " + " + position(bound.steps, name, at_v));
      tests.push_back(format("{0} >= 0 && {0} < {1}", name, number(name + "_size", bound.size)));
    }
    if (!tests.empty()) variable(DType::bool_, "found", format("{}", fmt::join(tests, " && ")));
    return !tests.empty();
  }

  [[nodiscard]] bool moves_vector(int id) const {
    const Instruction& instruction = code_[id];
    const Instruction::Index& index = instruction.index;
    const std::size_t axis = geometry_.vector_axis;
    const auto cuts_vector = [&](const Bound& bound) {
      return bound.access == instruction.access && bound.steps[axis] != 0;
    };
    return is_array(id) && std::ranges::none_of(kernel_.bounds, cuts_vector) &&
           is_vector_access(kernel_.accesses[instruction.access], axis, geometry_.width) &&
           (index.access < 0 || (kernel_.accesses[index.access].strides[axis] == 0 &&
                                 index.stride % geometry_.width == 0));
  }

  void load(int id) {
    const Instruction& instruction = code_[id];
    const bool gather = instruction.kind == Kind::gather;
    const bool vector = moves_vector(id);
    const bool at_v = is_array(id) && !vector;
    const DType stored = kernel_.accesses[instruction.access].dtype;
    const std::string source = buffer(instruction.access);
    const std::string at = address(instruction.access, at_v) + (gather ? " + moved" : "");
    const auto assign = [&](const std::string& element) {
      line(format("{} = {};", use(id), convert(element, stored, compute_dtype(instruction.dtype))));
    };

    define(id, kernel_.bounds.empty() ? "0" : constant(id));
    each(at_v, [&] {
      if (gather) look_up(id, at_v);
      block(gather || test_bounds(instruction.access, at_v) ? "if (found)" : "", [&] {
        if (!vector) return assign(format("{}[{}]", source, at));
        array(stored, "elements");
        line(fill(dialect_.load_vector, arg("name", "elements"), arg("buffer", source),
                  arg("at", at)));
        each(true, [&] { assign("elements[v]"); });
      });
    });
  }

  void compute(int id) {
    const Instruction& instruction = code_[id];
    const auto [a, b, c] = instruction.operands;
    const DType dtype = instruction.dtype;
    if (instruction.kind == Kind::constant) {
      define(id, constant(id));
    } else if (instruction.kind == Kind::cast) {
      define(id, convert(use_as(a, dtype), dtype, compute_dtype(dtype)));
    } else if (instruction.kind == Kind::scalar) {
      // The first operand of `where` is its condition.
      const DType operands = code_[b >= 0 ? b : a].dtype;
      define(id, spell(*instruction.op, operands, dtype, use(a), use(b), use(c)));
    } else {
      load(id);
    }
  }

  void write(int id) {
    const Instruction& instruction = code_[id];
    const DType stored = kernel_.accesses[instruction.access].dtype;
    const std::string target = buffer(instruction.access);
    const std::string value = use_as(instruction.operands[0], stored);
    if (instruction.kind == Kind::store && moves_vector(id)) {
      return block("", [&] {
        array(stored, "elements");
        each(true, [&] { line(format("elements[v] = {};", value)); });
        line(fill(dialect_.store_vector, arg("name", "elements"), arg("buffer", target),
                  arg("at", address(instruction.access, false))));
      });
    }
    each(is_array(id), [&] {
      const std::string at = address(instruction.access, is_array(id));
      if (instruction.kind == Kind::store) return line(format("{}[{}] = {};", target, at, value));
      look_up(id, is_array(id));
      line("if (found) " + fill(dialect_.atomic_add, arg("buffer", target),
                                arg("at", at + " + moved"), arg("value", value)));
    });
  }

  // Reductions.

  void accumulate(int id, bool vector, const std::string& value) {
    const Instruction& reduce = code_[id];
    each(vector, [&] {
      variable(reduce.dtype, "next", value);
      line(format("{} = {};", use(id),
                  spell(*reduce.op, reduce.dtype, reduce.dtype, use(id), "next")));
    });
  }

  void combine_lanes(int id) {
    const Instruction& reduce = code_[id];
    line(fill(lane_axis_ == 0 ? dialect_.combine_x : dialect_.combine_y,
              arg("name", format("r{}", id)), arg("type", type(reduce.dtype)),
              arg("expression", spell(*reduce.op, reduce.dtype, reduce.dtype, "a", "b"))));
  }

  /// Where the block `split` of the thread's row leaves its part of a reduction.
  [[nodiscard]] std::string partial(int id, std::string_view split) const {
    const std::string slot = format("pick(live, row, 0) * splits + {}", split);
    return is_array(id) ? format("partials{}[({}) * {} + v]", id, slot, geometry_.width)
                        : format("partials{}[{}]", id, slot);
  }

  void reserve_partials(int id) {
    const DType dtype = compute_dtype(code_[id].dtype);
    number("splits", geometry_.splits);
    pointer(format("partials{}", id), dtype,
            {Argument::scratch, static_cast<std::int64_t>(scratch_bytes_)});
    scratch_bytes_ +=
        round_up(byte_size(dtype, kernel_.row_count() * geometry_.splits), vector_bytes);
  }

  /// With split rows, the launch for this level ends by leaving each block's results in scratch
  /// memory, and the later launches combine those instead of walking the row.
  void reduce_pass(int level) {
    const Registers ids =
        select([&](int i) { return code_[i].kind == Kind::reduce && levels_[i] == level; });
    const auto walk = [&] {
      along_row(ids, [&](int id) { accumulate(id, true, use(code_[id].operands[0])); });
    };
    for (const int id : ids) {
      define(id, constant(id));
      if (is_split()) reserve_partials(id);
    }
    if (is_split()) {
      block(format("if (pass == {})", level), walk);
      block("else for (int split = lane; split < splits; split += lanes)", [&] {
        for (const int id : ids) accumulate(id, is_array(id), partial(id, "split"));
      });
    } else {
      walk();
    }
    for (const int id : ids) combine_lanes(id);
    if (!is_split()) return;
    block(format("if (pass == {})", level), [&] {
      for (const int id : ids) {
        each(is_array(id), [&] {
          line(format("if (live && lane == 0) {} = {};", partial(id, dialect_.block[1]), use(id)));
        });
      }
      line("return;");
    });
  }

  const BoundedKernel& kernel_;
  const std::vector<Instruction>& code_;
  const Dialect& dialect_;
  Geometry geometry_;
  /// The axis of a block along which its threads share a row.
  int lane_axis_;
  /// For each instruction, the longest chain of reductions that it depends on.
  std::vector<int> levels_;
  int passes_ = 0;

  std::vector<std::string> names_;
  std::string parameters_;
  std::vector<Argument> arguments_;
  std::size_t scratch_bytes_ = 0;
  std::string body_;
  int depth_ = 1;
};

}  // namespace

Program print(const BoundedKernel& kernel, const Dialect& dialect, int multiprocessors, Fit fit) {
  return Printer(kernel, dialect, choose_geometry(kernel, multiprocessors, fit)).print();
}

}  // namespace plait::gpu
