#include "formats/tensorflow/schedule.hpp"

#include <algorithm>
#include <queue>

namespace plait::tensorflow {
namespace {

/// For each node, the nodes that it depends on.
using Edges = std::vector<std::vector<int>>;

std::vector<int> sorted(const NodeDefs& nodes, const Edges& edges) {
  Edges users(edges.size());
  std::vector<std::size_t> waits;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const int input : edges[i]) users[input].push_back(i);
    if (waits.emplace_back(edges[i].size()) == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    const int next = order.emplace_back(ready.top());
    ready.pop();
    for (const int user : users[next]) {
      if (--waits[user] == 0) ready.push(user);
    }
  }
  const auto stuck = std::ranges::find_if(waits, [](std::size_t count) { return count > 0; });
  if (stuck != waits.end())
    fail("the node \"{}\" depends on a cycle",
         nodes[static_cast<int>(stuck - waits.begin())].name());
  return order;
}

class Analysis {
 public:
  Analysis(const NodeDefs& nodes, Schedule& schedule) : nodes_(nodes), schedule_(schedule) {}

  void visit(int i) {
    const proto::NodeDef& node = nodes_[i];
    std::set<Guard>& guards = schedule_.steps[i].guards;
    for (const std::string& input : node.input()) guards.merge(guards_of(input));
    if (node.input().empty()) return;
    if (is_a(node, "Enter")) guards.insert({frame_of(node)});
    if (is_a(node, "Merge") && node.input_size() > 1) visit_merge(i);
    if (is_a(node, "Exit")) visit_exit(i);
  }

  [[nodiscard]] bool names_a(std::string_view reference, std::string_view op) const {
    const std::optional<int> i = schedule_.find(reference);
    return i && is_a(nodes_[*i], op) && !nodes_[*i].input().empty();
  }

 private:
  /// The reference must have passed names_a().
  [[nodiscard]] const proto::NodeDef& at(std::string_view reference) const {
    return nodes_[schedule_.by_name.at(Reference(reference).node)];
  }

  static std::string frame_of(const proto::NodeDef& enter) {
    const proto::AttrValue* name = find_attribute(enter, "frame_name");
    return name != nullptr ? name->s() : "";
  }

  [[nodiscard]] std::string_view past_identities(std::string_view reference) const {
    while (names_a(reference, "Identity")) reference = at(reference).input(0);
    return reference;
  }

  std::set<Guard> guards_of(std::string_view text) {
    const std::optional<int> i = schedule_.find(text);
    if (!i) return {};
    std::set<Guard> guards = schedule_.steps[*i].guards;
    const Reference reference(text);
    if (reference.is_control || !is_a(nodes_[*i], "Switch") || nodes_[*i].input_size() < 2)
      return guards;
    const std::string& predicate = nodes_[*i].input(1);
    if (names_a(predicate, "LoopCond")) return guards;
    const Reference source(past_identities(predicate));
    const std::string name = fmt::format("{}:{}:{}", source.node, source.output, source.index);
    predicates_.try_emplace(name, predicate);
    const bool holds = reference.index == 1 || reference.output == "output_true";
    guards.insert({name, holds ? Guard::Kind::if_true : Guard::Kind::if_false});
    return guards;
  }

  Construct& join(int merge, const Guard& key, std::string_view scope, std::string first,
                  std::string second) {
    std::vector<Construct>& constructs = schedule_.constructs;
    const auto [entry, is_new] = places_.try_emplace({key, scope}, constructs.size());
    if (is_new) constructs.push_back({key.name, key.kind == Guard::Kind::loop});
    Construct& construct = constructs[entry->second];
    schedule_.steps[merge].join = {entry->second, construct.joins.size()};
    construct.joins.push_back({merge, std::move(first), std::move(second)});
    return construct;
  }

  void visit_merge(int i) {
    const proto::NodeDef& node = nodes_[i];
    for (const auto& [first, second] :
         {std::pair(node.input(0), node.input(1)), {node.input(1), node.input(0)}}) {
      if (names_a(first, "Enter") && names_a(second, "NextIteration")) {
        join(i, {frame_of(at(first))}, "", first, second);
        return;
      }
      const std::set<Guard> of_second = guards_of(second);
      for (const Guard& guard : guards_of(first)) {
        const Guard opposite{guard.name, Guard::Kind::if_true};
        if (guard.kind != Guard::Kind::if_false || !of_second.contains(opposite)) continue;
        // The Merges of one cond share their scope.
        const std::string_view scope =
            std::string_view(node.name()).substr(0, node.name().rfind('/'));
        join(i, guard, scope, first, second).predicate = predicates_.at(guard.name);
        schedule_.steps[i].guards.erase(guard);
        schedule_.steps[i].guards.erase(opposite);
        return;
      }
    }
  }

  void visit_exit(int i) {
    const std::string_view source = past_identities(nodes_[i].input(0));
    if (!names_a(source, "Switch") || at(source).input_size() < 2) return;
    const std::optional<int> merge = schedule_.find(past_identities(at(source).input(0)));
    const auto& join = merge ? schedule_.steps[*merge].join : std::nullopt;
    if (!join || !schedule_.constructs[join->first].is_loop) return;
    Construct& loop = schedule_.constructs[join->first];
    loop.predicate = at(source).input(1);
    schedule_.steps[i].join = join;
    schedule_.steps[i].guards.erase({loop.name});
  }

  const NodeDefs& nodes_;
  Schedule& schedule_;
  std::map<std::string, std::string> predicates_;
  std::map<std::pair<Guard, std::string_view>, std::size_t> places_;
};

}  // namespace

bool is_a(const proto::NodeDef& node, std::string_view op) {
  return std::string_view(node.op()).substr(node.op().starts_with("Ref") ? 3 : 0) == op;
}

std::optional<int> Schedule::find(std::string_view reference) const {
  const auto found = by_name.find(Reference(reference).node);
  return found != by_name.end() ? std::optional(found->second) : std::nullopt;
}

Schedule::Schedule(const NodeDefs& nodes) : steps(nodes.size()) {
  for (int i = 0; i < nodes.size(); ++i) {
    if (!by_name.emplace(nodes[i].name(), i).second)
      fail("two nodes are named \"{}\"", nodes[i].name());
  }
  Analysis analysis(nodes, *this);
  Edges edges(nodes.size());
  const auto wait = [&](int i, std::string_view reference) {
    if (const std::optional<int> source = find(reference)) edges[i].push_back(*source);
  };
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& input : nodes[i].input()) {
      if (!is_a(nodes[i], "Merge") || !analysis.names_a(input, "NextIteration")) wait(i, input);
      const std::optional<int> source = find(input);
      if (!source) continue;
      steps[*source].is_used = true;
      steps[*source].outputs_used =
          std::max(steps[*source].outputs_used, Reference(input).index + 1);
    }
  }
  for (const int i : sorted(nodes, edges)) analysis.visit(i);

  for (int i = 0; i < nodes.size(); ++i) {
    const auto& join = steps[i].join;
    if (!join || (constructs[join->first].is_loop && is_a(nodes[i], "Merge"))) continue;
    const Construct& construct = constructs[join->first];
    wait(i, construct.predicate);
    for (const auto& [merge, first, second] : construct.joins) {
      wait(i, first);
      wait(i, second);
      if (construct.is_loop) edges[i].push_back(merge);
    }
  }
  order = sorted(nodes, edges);
}

}  // namespace plait::tensorflow
