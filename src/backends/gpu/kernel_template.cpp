#include "backends/gpu/kernel_template.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace plait::gpu {
namespace {

/// Portable dialects find a thread's place from `across`. WebGPU may launch more blocks than it is
/// asked for, and those repeat the last one.
constexpr std::string_view opening = R"(
int across = threads;
int lane = thread_place;
int block = block_place;
block = min(block, last_block);
)";

std::string_view trimmed(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

/// Removes the first line from `text`, and returns it.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// The same for the name or number at its start, which may be empty.
std::string_view take_word(std::string_view& text) {
  const auto* const end = std::ranges::find_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  const std::string_view word(text.begin(), end);
  text.remove_prefix(word.size());
  return word;
}

/// The same for the arguments of a call, if it starts with a bracket.
KernelTemplate::Arguments take_arguments(std::string_view& text) {
  KernelTemplate::Arguments arguments;
  if (!text.starts_with('(')) return arguments;
  std::size_t start = 1;
  for (std::size_t i = 1, depth = 1; depth > 0; ++i) {
    if (text.at(i) == '(') ++depth;
    if (text[i] == ')') --depth;
    if (depth == 0 || (depth == 1 && text[i] == ',')) {
      arguments.emplace_back(trimmed(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  text.remove_prefix(start);
  return arguments;
}

}  // namespace

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

KernelTemplate::KernelTemplate(const TemplateTarget& target, int threads, int repeats)
    : target_(target), dialect_(target.dialect), repeats_(repeats) {
  source_.threads = threads;
  macro("threads", std::to_string(threads));
  function("thread_place",
           [this](const Arguments&) { return std::string(dialect_.place().thread[0]); });
  function("block_place",
           [this](const Arguments&) { return std::string(dialect_.place().block[0]); });
  function("barrier", [this](const Arguments&) { return dialect_.barrier(); });
  for (const bool adds : {true, false}) {
    function(adds ? "add" : "exchange",
             [this, adds](const Arguments& a) { return dialect_.shared_atomic(adds, a[0], a[1]); });
  }
  function("shift_right", [this](const Arguments& a) {
    return fmt::format("(({}) >> {})", a[0], convert(a[1], DType::int32, DType::uint32));
  });
}

void KernelTemplate::type(const std::string& name, DType dtype) { types_[name] = dtype; }

void KernelTemplate::number(const std::string& name, Scalar value, DType dtype) {
  source_.parameters.push_back({name, dtype});
  arguments_.push_back({.value = bits_of(value, dtype)});
}

void KernelTemplate::index(const std::string& name, std::int64_t value) {
  indices_.push_back(arguments_.size());
  number(name, value, DType::int64);
}

void KernelTemplate::input(const std::string& name, const Operand& x,
                           const std::string& registers) {
  reads_.push_back(x);
  buffer({name, x.dtype, Parameter::Use::read}, x, registers);
}

void KernelTemplate::output(const std::string& name, const Operand& y,
                            const std::string& registers) {
  writes_.push_back(y);
  buffer({name, y.dtype, Parameter::Use::written}, y, registers);
}

void KernelTemplate::buffer(const Parameter& parameter, const Operand& x,
                            const std::string& registers) {
  const Reach reach = reach_of(x.shape, x.layout.strides);
  farthest_ = std::max(farthest_, reach.highest - reach.lowest);
  source_.parameters.push_back(parameter);
  arguments_.push_back({x.buffer, x.layout.offset * static_cast<std::int64_t>(byte_size(x.dtype))});
  function(parameter.name, [this, parameter, registers](const Arguments& a) {
    const DType own = compute_dtype(parameter.dtype);
    return a.size() == 1
               ? convert(dialect_.load(parameter, a[0]), own, types_.at(registers))
               : dialect_.store(parameter, a[0], convert(a[1], types_.at(registers), own));
  });
}

void KernelTemplate::macro(const std::string& name, std::string_view text) {
  macros_[name] = [this, pattern = std::string(text)](const Arguments& arguments) {
    std::string filled = pattern;
    for (std::size_t i = 0; i < arguments.size(); ++i)
      filled = replaced(filled, fmt::format("@{}", i), arguments[i]);
    return translate(filled);
  };
}

void KernelTemplate::function(const std::string& name,
                              std::function<std::string(const Arguments&)> print) {
  macros_[name] = [this, print = std::move(print)](Arguments arguments) {
    for (std::string& argument : arguments) argument = expand(argument);
    return print(arguments);
  };
}

std::string KernelTemplate::convert(const std::string& value, DType from, DType to) const {
  return from == to ? value : dialect_.convert(value, from, to);
}

std::string KernelTemplate::translate(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    const std::string_view code = trimmed(line);
    const std::string indent(line.size() - code.size(), ' ');
    if (code.empty() || code.starts_with("//")) continue;
    if (code.starts_with("each (")) {
      std::string_view head = code.substr(code.find('('));
      const std::string closing = fmt::format("\n{}}}\n", indent);
      const std::size_t end = text.find(closing);
      lines.push_back(dialect_.each(std::stoi(expand(take_arguments(head)[0])),
                                    translate(text.substr(0, end)) + '\n'));
      text.remove_prefix(end + closing.size());
    } else if (code.find('$') != std::string_view::npos) {
      for (int i = 0; i < repeats_; ++i)
        lines.push_back(indent + statement(replaced(code, "$", std::to_string(i))));
    } else {
      lines.push_back(indent + statement(code));
    }
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::string KernelTemplate::statement(std::string_view line) {
  constexpr std::string_view loop = "for (";
  if (line.starts_with(loop)) return std::string(loop) + statement(line.substr(loop.size()));
  std::string_view rest = line;
  std::string_view word = take_word(rest);
  const bool is_shared = word == "shared";
  if (is_shared) word = take_word(rest = trimmed(rest));
  const bool is_atomic = word == "atomic";
  if (is_atomic) word = take_word(rest = trimmed(rest));
  const auto type = types_.find(word);
  if (type == types_.end()) return expand(line);

  const std::string name(take_word(rest = trimmed(rest)));
  if (!rest.starts_with('[')) {
    const std::size_t start = rest.find('=') + 2;
    const std::size_t end = rest.find(';');
    return dialect_.variable(type->second, name, expand(rest.substr(start, end - start))) +
           expand(rest.substr(end));
  }
  const int length = std::stoi(expand(rest.substr(1)));
  if (!is_shared) return dialect_.array(type->second, name, length) + ';';
  source_.shared.push_back({name, type->second, length, false, is_atomic});
  return {};
}

std::string KernelTemplate::expand(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view word = take_word(text);
    if (const auto found = macros_.find(word); found != macros_.end()) {
      result += found->second(take_arguments(text));
      if (text == ";" && (result.ends_with(';') || result.ends_with('}'))) break;
    } else if (!word.empty()) {
      result += word;
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

void KernelTemplate::emit(std::string_view text, std::int64_t blocks, Lowering& lowering) {
  type("index", farthest_ < int32_limit ? DType::int32 : DType::int64);
  for (const std::size_t i : indices_) source_.parameters[i].dtype = types_.at("index");
  if (farthest_ >= int32_limit && !target_.machine.has_long_indices)
    fail("the device cannot index a tensor of {} elements", farthest_ + 1);
  number("last_block", blocks - 1);

  source_.body = translate(opening) + '\n' + dialect_.await_inputs() + '\n';
  source_.body += translate(text) + '\n';
  const Dispatch dispatch{.blocks = {static_cast<unsigned>(blocks), 1, 1},
                          .threads = {static_cast<unsigned>(source_.threads), 1, 1},
                          .arguments = arguments_};
  lowering.emit(target_.load({dialect_.program(source_), source_.parameters, {dispatch}}), reads_,
                writes_);
}

}  // namespace plait::gpu
