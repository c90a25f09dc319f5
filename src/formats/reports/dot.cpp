// A Diagram in Graphviz's language.
#include <fmt/format.h>

#include "formats/reports/diagram.hpp"

namespace plait {
namespace {

/// Graphviz reads entities in any label, so an ampersand needs one too.
std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '&' ? "&amp;" : std::string(1, letter == '\n' ? 'n' : letter);
  }
  return result + '"';
}

void write_scope(const Diagram& diagram, const Diagram::Scope& scope, int depth, int& clusters,
                 std::string& text) {
  const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
  for (const std::size_t i : scope.boxes) {
    const Diagram::Box& box = diagram.boxes[i];
    text += fmt::format("{}n{} [label={}, tooltip={}, fillcolor=\"{}\"];\n", indent, i,
                        in_quotes(box.label()), in_quotes(box.name), box.colour());
  }
  for (const Diagram::Scope& inner : scope.scopes) {
    text += fmt::format("{0}subgraph cluster_{1} {{\n{0}  label={2};\n", indent, clusters++,
                        in_quotes(inner.name));
    write_scope(diagram, inner, depth + 1, clusters, text);
    text += indent + "}\n";
  }
}

}  // namespace

std::string to_dot(const Diagram& diagram) {
  std::string text =
      "digraph {\n"
      "  graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color=gray60, "
      "ranksep=0.3];\n"
      "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", "
      "color=gray50];\n"
      "  edge [color=gray40, arrowsize=0.7];\n";
  int clusters = 0;
  write_scope(diagram, diagram.scopes(), 1, clusters, text);
  for (std::size_t i = 0; i < diagram.boxes.size(); ++i) {
    for (const std::size_t input : diagram.boxes[i].inputs)
      text += fmt::format("  n{} -> n{};\n", input, i);
    for (const std::size_t first : diagram.boxes[i].after)
      text += fmt::format("  n{} -> n{} [style=dashed];\n", first, i);
  }
  return text + "}\n";
}

}  // namespace plait
