// Implements LoadOptions::outputs.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "core/support/fail.hpp"
#include "formats/torch/passes.hpp"

namespace plait::torch {
namespace {

using Instructions = std::vector<Instruction>;

bool gives_tensor(const Instruction& instruction) {
  return !instruction.results.empty() && instruction.results.front().kind == Argument::Kind::tensor;
}

/// The instruction whose first result `name` refers to.
Instructions::iterator source_of(const std::string& name, Instructions& instructions) {
  const auto in_module = [&](const Instruction& each) {
    return gives_tensor(each) && std::ranges::count(each.modules, name) > 0;
  };
  const auto last = std::ranges::find_if(std::views::reverse(instructions), in_module);
  if (last != instructions.rend()) return std::prev(last.base());
  return std::ranges::find_if(instructions, [&](const Instruction& each) {
    return gives_tensor(each) && (each.name == name || each.results.front().text == name);
  });
}

}  // namespace

Program cut_at(Program program, const std::vector<std::string>& names) {
  Instructions& instructions = program.block.instructions;
  std::vector<Argument> outputs;
  std::vector<Port> ports;
  std::ptrdiff_t kept = 0;
  for (const std::string& name : names) {
    ports.push_back({Port::Role::user, name});
    const auto port = std::ranges::find_if(program.outputs, [&](const Port& each) {
      return each.role == Port::Role::user && each.name == name;
    });
    if (port != program.outputs.end()) {
      outputs.push_back(program.block.outputs[port - program.outputs.begin()]);
      kept = std::ssize(instructions);
      continue;
    }
    const auto source = source_of(name, instructions);
    if (source == instructions.end())
      fail("outputs names \"{}\", but it has no such output, module or node", name);

    // A copy, since a later instruction may write to it in place.
    Instruction copy{.name = name,
                     .op = "aten.clone",
                     .overload = {},
                     .modules = {},
                     .arguments = {source->results.front()},
                     .results = {source->results.front()}};
    copy.results.front().text = fmt::format("cut {}", outputs.size());
    outputs.push_back(copy.results.front());
    const std::ptrdiff_t position = source + 1 - instructions.begin();
    instructions.insert(source + 1, std::move(copy));
    kept = std::max(kept, position) + 1;
  }
  instructions.resize(kept);

  // Keep the state updates that the remaining instructions compute.
  std::set<std::string_view> computed;
  for (const Instruction& instruction : instructions) {
    for (const Argument& result : instruction.results) computed.insert(result.text);
  }
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    const Argument& output = program.block.outputs[i];
    if (program.outputs[i].role == Port::Role::user || !computed.contains(output.text)) continue;
    outputs.push_back(output);
    ports.push_back(program.outputs[i]);
  }
  program.block.outputs = std::move(outputs);
  program.outputs = std::move(ports);
  return program;
}

}  // namespace plait::torch
