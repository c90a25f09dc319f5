// A Diagram as GraphML. yEd takes its styling from the elements in its own namespace.
#include <algorithm>
#include <pugixml.hpp>
#include <ranges>
#include <sstream>

#include "core/support/fail.hpp"
#include "formats/reports/diagram.hpp"

namespace plait {
namespace {

using Element = pugi::xml_node;

Element add(Element parent, const char* name,
            std::initializer_list<std::pair<const char*, std::string>> attributes = {}) {
  Element element = parent.append_child(name);
  for (const auto& [key, value] : attributes) element.append_attribute(key) = value.c_str();
  return element;
}

/// XML has no way to write most control characters.
void set_text(Element element, std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  element.text() = text.c_str();
}

void add_data(Element node, const char* key, const std::string& text) {
  if (!text.empty()) set_text(add(node, "data", {{"key", key}}), text);
}

/// In the units of yEd, for its usual font.
constexpr std::size_t letter_width = 7;
constexpr std::size_t line_height = 15;
constexpr std::size_t margin = 12;

class Writer {
 public:
  explicit Writer(const Diagram& diagram) : diagram_(diagram) {
    // yEd lays nothing out when it opens a file, so each box starts below its inputs.
    std::vector<std::size_t> filled;
    for (const Diagram::Box& box : diagram.boxes) {
      std::size_t row = 0;
      for (const std::size_t input : box.inputs) row = std::max(row, places_[input].second + 1);
      filled.resize(std::max(filled.size(), row + 1));
      places_.emplace_back(filled[row], row);
      filled[row] += size_of(box).first + (2 * margin);
    }
  }

  void write_scope(const Diagram::Scope& scope, Element graph) {
    for (const std::size_t i : scope.boxes) write_box(i, graph);
    for (const Diagram::Scope& inner : scope.scopes) {
      const std::string id = fmt::format("g{}", groups_++);
      const Element node = add(graph, "node", {{"id", id}, {"yfiles.foldertype", "group"}});
      add_data(node, "name", inner.name);
      const Element looks = add(add(node, "data", {{"key", "looks"}}), "y:ProxyAutoBoundsNode");
      const Element group = add(add(looks, "y:Realizers", {{"active", "0"}}), "y:GroupNode");
      add(group, "y:Fill", {{"color", "#fafafa"}});
      set_text(add(group, "y:NodeLabel", {{"modelName", "internal"}, {"modelPosition", "t"}}),
               inner.name);
      add(group, "y:State", {{"closed", "false"}});
      write_scope(inner, add(node, "graph", {{"id", id + ":"}, {"edgedefault", "directed"}}));
    }
  }

 private:
  static std::pair<std::size_t, std::size_t> size_of(const Diagram::Box& box) {
    std::size_t letters = 0;
    std::size_t lines = 0;
    for (const std::string label = box.label(); const auto line : std::views::split(label, '\n')) {
      letters = std::max(letters, line.size());
      ++lines;
    }
    return {(letters * letter_width) + margin, (lines * line_height) + margin};
  }

  void write_box(std::size_t i, Element graph) const {
    constexpr std::size_t row_height = 7 * line_height;
    const Diagram::Box& box = diagram_.boxes[i];
    const Element node = add(graph, "node", {{"id", fmt::format("n{}", i)}});
    add_data(node, "name", box.name);
    add_data(node, "op", box.op);
    add_data(node, "type", box.type ? to_string(*box.type) : "");
    add_data(node, "value", box.value);
    const Element shape = add(add(node, "data", {{"key", "looks"}}), "y:ShapeNode");
    const auto [width, height] = size_of(box);
    add(shape, "y:Geometry",
        {{"x", std::to_string(places_[i].first)},
         {"y", std::to_string(places_[i].second * row_height)},
         {"width", std::to_string(width)},
         {"height", std::to_string(height)}});
    add(shape, "y:Fill", {{"color", std::string(box.colour())}});
    set_text(add(shape, "y:NodeLabel"), box.label());
    add(shape, "y:Shape", {{"type", "roundrectangle"}});
  }

  const Diagram& diagram_;
  /// The left edge and the row of each box.
  std::vector<std::pair<std::size_t, std::size_t>> places_;
  int groups_ = 0;
};

}  // namespace

std::string to_graphml(const Diagram& diagram) {
  pugi::xml_document document;
  const Element root = add(document, "graphml",
                           {{"xmlns", "http://graphml.graphdrawing.org/xmlns"},
                            {"xmlns:y", "http://www.yworks.com/xml/graphml"}});
  for (const char* key : {"name", "op", "type", "value"})
    add(root, "key", {{"id", key}, {"for", "node"}, {"attr.name", key}, {"attr.type", "string"}});
  add(root, "key", {{"id", "looks"}, {"for", "node"}, {"yfiles.type", "nodegraphics"}});
  add(root, "key", {{"id", "line"}, {"for", "edge"}, {"yfiles.type", "edgegraphics"}});
  const Element graph = add(root, "graph", {{"id", "G"}, {"edgedefault", "directed"}});
  Writer(diagram).write_scope(diagram.scopes(), graph);

  const auto add_edge = [&](std::size_t from, std::size_t to, const char* style) {
    const Element edge = add(
        graph, "edge", {{"source", fmt::format("n{}", from)}, {"target", fmt::format("n{}", to)}});
    const Element line = add(add(edge, "data", {{"key", "line"}}), "y:PolyLineEdge");
    add(line, "y:LineStyle", {{"color", "#666666"}, {"type", style}, {"width", "1.0"}});
    add(line, "y:Arrows", {{"source", "none"}, {"target", "standard"}});
  };
  for (std::size_t i = 0; i < diagram.boxes.size(); ++i) {
    for (const std::size_t input : diagram.boxes[i].inputs) add_edge(input, i, "line");
    for (const std::size_t first : diagram.boxes[i].after) add_edge(first, i, "dashed");
  }
  std::ostringstream text;
  document.save(text, " ");
  return std::move(text).str();
}

}  // namespace plait
