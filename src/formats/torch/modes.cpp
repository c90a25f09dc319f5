#include <algorithm>
#include <set>
#include <span>

#include "formats/torch/passes.hpp"
#include "formats/torch/rule.hpp"

namespace plait::torch {
namespace {

using Kind = Argument::Kind;
using Instructions = std::vector<Instruction>;

constexpr std::string_view counter_name = "num_batches_tracked";

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

/// Calls `edit` on the block, after replacing each nested block by an edited copy.
void edit_blocks(Block& block, const std::function<void(Block&)>& edit) {
  for (Instruction& instruction : block.instructions) {
    for (Argument& argument : instruction.arguments) {
      if (!argument.block) continue;
      Block inner = *argument.block;
      edit_blocks(inner, edit);
      argument.block = std::make_shared<const Block>(std::move(inner));
    }
  }
  edit(block);
}

void edit_instructions(Block& block, const std::function<void(Instruction&)>& edit) {
  edit_blocks(block, [&](Block& each) { std::ranges::for_each(each.instructions, edit); });
}

const Argument* find_argument(const Instruction& instruction, std::string_view key) {
  const auto found = std::ranges::find(instruction.arguments, key, &Argument::key);
  return found == instruction.arguments.end() || found->kind == Kind::none ? nullptr : &*found;
}

double number_in(const Instruction& instruction, std::string_view key, double fallback) {
  const Argument* found = find_argument(instruction, key);
  return found != nullptr && found->kind == Kind::number ? found->number.as<double>() : fallback;
}

bool is_batch_norm(const Instruction& instruction) {
  return contains(instruction.op, "batch_norm");
}

bool is_norm(const Instruction& instruction) {
  return is_batch_norm(instruction) || instruction.op == "aten.instance_norm";
}

/// The buffers in which batch norm layers count their batches.
class Counters {
 public:
  explicit Counters(const Program& program) {
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      const auto& [role, name] = program.inputs[i];
      if (role != Port::Role::buffer) continue;
      const std::string owner = name.substr(0, name.rfind('.') + 1);
      owners_[program.block.inputs[i].text] = owner;
      if (name.substr(owner.size()) == counter_name) counters_[owner] = program.block.inputs[i];
    }
  }

  /// The name, with a trailing dot, of the module that owns the batch norm's statistics, if it also
  /// has a counter.
  [[nodiscard]] const std::string* owner_for(const Instruction& norm) const {
    const Argument* mean = is_batch_norm(norm) ? find_argument(norm, "running_mean") : nullptr;
    const auto found = mean != nullptr ? owners_.find(mean->text) : owners_.end();
    return found != owners_.end() && counters_.contains(found->second) ? &found->second : nullptr;
  }

  /// Passes each counting batch norm its counter as an argument. Removes the program's own
  /// increments, which would run in both modes.
  void hand_over(Program& program) const {
    std::set<std::string> handed;
    edit_instructions(program.block, [&](Instruction& each) {
      const std::string* owner = each.mode == Mode::counts ? owner_for(each) : nullptr;
      if (owner == nullptr) return;
      each.arguments.emplace_back(counters_.at(*owner)).key = counter_name;
      handed.insert(*owner);
    });
    edit_blocks(program.block, [&](Block& block) {
      // The names of the counters, and of the values that the block has derived from them so far.
      std::set<std::string> counts;
      for (const std::string& owner : handed) counts.insert(counters_.at(owner).text);
      for (Instruction& each : block.instructions) {
        if (each.op.starts_with("higher_order.wrap_with")) {
          for (const std::string& owner : handed) pass_in(counters_.at(owner), each);
        }
        const Argument* self = find_argument(each, "self");
        if ((each.op != "aten.add" && each.op != "aten.add_") || self == nullptr ||
            !counts.contains(self->text) || number_in(each, "other", 0) != 1)
          continue;
        each.op = "aten.alias";
        for (const Argument& result : each.results) counts.insert(result.text);
      }
    });
  }

 private:
  static void pass_in(const Argument& input, Instruction& wrapper) {
    for (Argument& argument : wrapper.arguments) {
      if (!argument.block) continue;
      Block inner = *argument.block;
      inner.inputs.push_back(input);
      argument.block = std::make_shared<const Block>(std::move(inner));
    }
    wrapper.arguments.push_back(input);
  }

  /// Keyed by the buffer's name in the graph.
  std::map<std::string, std::string> owners_;
  std::map<std::string, Argument> counters_;
};

/// Whether the instruction was exported in training mode. Empty if the mode does not affect it.
std::optional<bool> flag_of(const Instruction& instruction) {
  if (!instruction.op.starts_with("aten.")) return std::nullopt;
  if (is_norm(instruction)) {
    if (find_argument(instruction, "running_mean") == nullptr) return std::nullopt;
    return uses_own_statistics(Node{instruction});
  }
  if (number_in(instruction, "dropout_p", 0) > 0) return true;
  if (instruction.op.starts_with("aten.rrelu")) return number_in(instruction, "training", 0) != 0;
  if (find_argument(instruction, "train") == nullptr) return std::nullopt;
  return number_in(instruction, "train", 0) != 0;
}

/// Whether it is a dropout, or a recurrent layer, that drops nothing in training either.
bool drops_nothing(const Instruction& instruction) {
  return number_in(instruction, "p", number_in(instruction, "dropout", 1)) == 0;
}

bool is_in_torch_layer(const Instruction& instruction) {
  return instruction.module_class.starts_with("torch.nn.modules.") ||
         (contains(instruction.file, "torch/nn/modules/") &&
          !contains(instruction.file, "container"));
}

bool is_dropout_layer(const Instruction& instruction) {
  return instruction.module_class.starts_with("torch.nn.modules.dropout.");
}

bool is_attention_layer(const Instruction& instruction) {
  return instruction.module_class.ends_with(".MultiheadAttention") ||
         instruction.op == "aten._transformer_encoder_layer_fwd";
}

/// An export in training mode expresses stochastic depth and some kinds of dropout with explicit
/// random ops. This makes each call of such a layer return its input in evaluation mode.
void bypass_noise_layers(Block& block) {
  Instructions& all = block.instructions;
  for (auto first = all.begin(); first != all.end();) {
    const auto last = std::find_if(
        first, all.end(), [&](const Instruction& each) { return each.modules != first->modules; });
    const std::span call(first, last);
    first = last;
    const Instruction& end = call.back();
    const bool is_noise = is_dropout_layer(end) || end.module_class.ends_with(".StochasticDepth") ||
                          end.module_class.ends_with(".DropPath");
    const auto draws = [](const Instruction& each) {
      return each.op.starts_with("aten.bernoulli") || each.op.starts_with("aten.rand");
    };
    if (!is_noise || end.results.size() != 1 || std::ranges::none_of(call, draws)) continue;

    std::set<std::string> own;
    const Argument* input = nullptr;
    for (const Instruction& each : call) {
      for (const Argument& argument : each.arguments) {
        if (argument.kind == Kind::tensor && !own.contains(argument.text)) input = &argument;
      }
      for (const Argument& result : each.results) own.insert(result.text);
    }
    if (input == nullptr) continue;
    Instruction choice = end;
    choice.op = "plait.by_mode";
    choice.arguments = {*input, end.results.front()};
    first = all.insert(last, std::move(choice)) + 1;
  }
}

class Inference {
 public:
  explicit Inference(Program& program) : program_(program), counters_(program) {}

  std::vector<std::string> run() && {
    edit_instructions(program_.block, [this](const Instruction& each) { observe(each); });
    edit_instructions(program_.block, [this](Instruction& each) { decide(each); });
    counters_.hand_over(program_);
    edit_blocks(program_.block, bypass_noise_layers);
    if (exported_in_training_ != true) find_idle_layers();

    std::vector<std::string> lines;
    lines.reserve(unsupported_.size());
    for (const auto& [what, where] : unsupported_) {
      lines.push_back(fmt::format(
          "{}, as in \"{}\", which the file does not tell; from_torch() keeps it", what, where));
    }
    return lines;
  }

 private:
  /// Whether the batch norm uses the statistics of the module whose forward() calls it, as in a
  /// subclass of BatchNorm.
  [[nodiscard]] bool is_own_batch_norm(const Instruction& instruction) const {
    const std::string* owner = counters_.owner_for(instruction);
    if (owner == nullptr) return false;
    if (instruction.modules.empty()) return owner->empty();
    const std::string& module = instruction.modules.back();
    return *owner == module.substr(0, module.find('@')) + '.';
  }

  /// Whether the source line passes the flag as a literal, or leaves it at dropout's default.
  static bool is_literal(const Instruction& instruction, bool flag) {
    const std::string& code = instruction.code;
    if (!contains(code, is_norm(instruction) ? "_norm(" : "dropout") || contains(code, ".training"))
      return false;
    return contains(code, flag ? "True" : "False") ||
           (flag && code.ends_with(')') && !contains(code, "train"));
  }

  [[nodiscard]] bool reads_mode(const Instruction& instruction, bool flag) const {
    if (is_in_torch_layer(instruction)) return true;
    const std::string& code = instruction.code;
    return (contains(code, ".training") && !contains(code, "not self.training")) ||
           (is_own_batch_norm(instruction) && !is_literal(instruction, flag));
  }

  void observe(const Instruction& instruction) {
    called_.insert(instruction.modules.begin(), instruction.modules.end());
    const std::optional<bool> flag = flag_of(instruction);
    if (flag && reads_mode(instruction, *flag))
      exported_in_training_ = exported_in_training_.value_or(false) || *flag;
    if (contains(instruction.op, "dropout"))
      has_dropout_ = has_dropout_.value_or(false) || !drops_nothing(instruction);
  }

  void decide(Instruction& instruction) {
    const std::optional<bool> flag = flag_of(instruction);
    if (!flag) return find_lost_dropout(instruction);
    const bool agrees = exported_in_training_ == flag;
    if (reads_mode(instruction, *flag)) {
      // A layer in evaluation mode within a module that trains is frozen.
      if (!agrees) return;
      const bool counts = is_in_torch_layer(instruction) || is_own_batch_norm(instruction);
      instruction.mode = is_batch_norm(instruction) && counts ? Mode::counts : Mode::follows;
      if (instruction.mode == Mode::counts && !*flag && number_in(instruction, "momentum", 1) == 0)
        unsupported_.emplace("whether a batch norm has momentum=None", instruction.title());
    } else if (is_literal(instruction, *flag) || (exported_in_training_ && !agrees)) {
      return;
    } else if (*flag) {
      instruction.mode = agrees ? Mode::follows : Mode::pinned;
    } else if (is_norm(instruction) ? contains(instruction.code, "_norm(")
                                    : !drops_nothing(instruction)) {
      unsupported_.emplace(fmt::format("whether {} follows the mode", instruction.op),
                           instruction.title());
    }
  }

  /// An export in evaluation mode loses dropout rates: attention gets a probability of 0, and core
  /// ATen turns dropout into a copy.
  void find_lost_dropout(const Instruction& instruction) {
    if (exported_in_training_ == true) return;
    const bool is_layer = is_attention_layer(instruction);
    if ((is_layer || contains(instruction.op, "scaled_dot_product")) &&
        has_dropout_.value_or(is_layer))
      unsupported_.emplace("the dropout of attention", instruction.title());
    if (instruction.op == "aten.clone" &&
        (is_dropout_layer(instruction) || contains(instruction.code, "dropout(")))
      unsupported_.emplace("the probability of a dropout", instruction.title());
  }

  /// In evaluation mode, stochastic depth leaves no trace but the module name that torchvision and
  /// timm give it.
  void find_idle_layers() {
    for (const std::string& module : program_.modules) {
      const std::string name = module.substr(module.rfind('.') + 1);
      if ((name == "stochastic_depth" || name.starts_with("drop_path")) &&
          !called_.contains(module))
        unsupported_.emplace("stochastic depth", module);
    }
  }

  Program& program_;
  Counters counters_;
  /// Empty if no instruction reveals the mode.
  std::optional<bool> exported_in_training_;
  /// Whether any dropout has a nonzero probability. Empty if there is no dropout at all.
  std::optional<bool> has_dropout_;
  std::set<std::string> called_;
  /// Each unsupported feature, with the first place that uses it.
  std::map<std::string, std::string> unsupported_;
};

}  // namespace

void follow_marks(Program& program) { Counters(program).hand_over(program); }

std::vector<std::string> infer_modes(Program& program) { return Inference(program).run(); }

}  // namespace plait::torch
