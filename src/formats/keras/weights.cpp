// Finds each layer's weights in the file, which does not simply list them by the layer's name.
#include <algorithm>
#include <cctype>
#include <ranges>
#include <set>

#include "core/tensor/variable.hpp"
#include "formats/keras/archive.hpp"
#include "formats/keras/layer.hpp"
#include "ops/support.hpp"

namespace plait::keras {
namespace {

bool is_opaque(const Layer& layer) { return layer.rule == nullptr && !layer.network; }

void fill(const Layer& layer, Weight& weight, const Tensor& stored) {
  weight.is_parameter &= is_floating(stored.dtype());
  weight.variable = variable_over(widened(stored));
  weight.variable.node().requires_grad = weight.is_parameter && !layer.is_frozen;
}

void add_unforeseen(Layer& layer, std::string name, const Tensor& stored) {
  while (std::ranges::count(layer.weights, name, &Weight::name) > 0) name += '_';
  fill(layer, layer.weights.emplace_back(std::move(name)), stored);
}

[[noreturn]] void fail_count(const Layer& layer, std::size_t needed, std::size_t stored) {
  fail("the layer \"{}\" ({}) has {} weights, but the file has {} for it", layer.path, layer.kind,
       needed, stored);
}

[[noreturn]] void fail_left_over(const std::string& holder) {
  fail("it has weights for \"{}\", but no such layer", holder);
}

/// "DepthwiseConv2D" gives "depthwise_conv2d", and "GRUCell" gives "gru_cell".
std::string snake_case(const std::string& name) {
  const auto is_lower = [&](std::size_t i) { return name[i] >= 'a' && name[i] <= 'z'; };
  std::string words;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_capital = name[i] >= 'A' && name[i] <= 'Z';
    if (is_capital && i > 0 && (is_lower(i - 1) || is_lower(i + 1))) words += '_';
    words += is_capital ? static_cast<char>(name[i] - 'A' + 'a') : name[i];
  }
  return words;
}

/// Loads the weights of a .keras file. It has a folder for each layer, named by the layer's class
/// and a counter. The weights in a folder are numbered.
class Folders {
 public:
  explicit Folders(const Archive& archive) : archive_(archive) {}

  void load(Layer& layer, const std::string& folder) {
    if (!visited_.insert(&layer).second) return;
    if (is_opaque(layer)) return load_all(layer, folder);
    // A layer that several models share is serialised in each, but has its weights only in the
    // first.
    std::vector<const Layer*>& namesakes = namesakes_[{layer.kind, layer.name}];
    if (namesakes.empty() || layer.weights.empty() || !archive_.datasets_in(folder).empty()) {
      load_own(layer, folder);
      namesakes.push_back(&layer);
    } else if (namesakes.size() == 1) {
      layer.weights = namesakes.front()->weights;
    } else {
      fail("the layer \"{}\" has no weights of its own, and could be \"{}\" or \"{}\"", layer.path,
           namesakes[0]->path, namesakes[1]->path);
    }

    std::set<std::string> claimed;
    std::map<std::string, int> counters;
    for (const auto& [setting, part] : layer.parts) {
      std::string path = folder.empty() ? setting : fmt::format("{}/{}", folder, setting);
      if (setting == "layers" || setting == "cells") {
        const bool keras_2 = layer.dialect.is_keras_2();
        if (part->is_op || (keras_2 && visited_.contains(part))) continue;
        const std::string name = snake_case(part->kind);
        const int number = counters[name]++;
        path += number == 0 ? '/' + name : fmt::format("/{}_{}", name, number);
      }
      claimed.insert(path);
      load(*part, path);
    }
    if (!layer.network) return;
    const std::string layers = folder.empty() ? "layers" : folder + "/layers";
    for (const std::string& path : archive_.datasets_in(layers)) {
      const std::string holder = fmt::format("{}/{}", layers, path.substr(0, path.find('/')));
      if (!claimed.contains(holder)) fail_left_over(holder);
    }
  }

 private:
  void load_own(Layer& layer, const std::string& folder) {
    std::map<std::string, std::size_t> taken;
    for (Weight& weight : layer.weights) {
      const std::string vars =
          fmt::format("{}/{}{}vars", folder, weight.folder, weight.folder.empty() ? "" : "/");
      const std::size_t stored = archive_.datasets_in(vars).size();
      const std::size_t needed = std::ranges::count(layer.weights, weight.folder, &Weight::folder);
      // A wrapper may store a weight of its sublayer again, before its own weights.
      if (stored < needed || (stored > needed && layer.part("layer") == nullptr))
        fail_count(layer, needed, stored);
      const std::size_t number = stored - needed + taken[vars]++;
      fill(layer, weight, archive_.dataset(fmt::format("{}/{}", vars, number)));
    }
    if (const auto words = archive_.asset(folder + "/vocabulary.txt")) {
      if (layer.kind != "IntegerLookup") return;
      std::string items = *words;
      std::ranges::replace(items, '\n', ',');
      KerasValue::Dict config = layer.config.dict();
      config["vocabulary"] = parse_json('[' + items + ']');
      layer.config = config;
    }
  }

  void load_all(Layer& layer, const std::string& folder) {
    std::vector<std::string> paths = archive_.datasets_in(folder);
    const auto rank = [](const std::string& path) {
      const std::string parent = path.substr(0, path.rfind('/'));
      return std::tuple(parent != "vars", parent, path.size(), path);
    };
    std::ranges::sort(paths, {}, rank);
    for (const std::string& path : paths) {
      std::string name = path;
      if (const std::size_t at = name.rfind("vars/"); at != std::string::npos) name.erase(at, 5);
      add_unforeseen(layer, name, archive_.dataset(fmt::format("{}/{}", folder, path)));
    }
  }

  const Archive& archive_;
  std::set<const Layer*> visited_;
  /// The layers of each kind and name that have weights of their own.
  std::map<std::pair<std::string, std::string>, std::vector<const Layer*>> namesakes_;
};

/// Loads the weights of an .h5 file. It has one list for each layer of the outermost model: first
/// the trainable weights of the layer and its sublayers, and then the rest. The names in a list may
/// be those of other layers.
class List {
 public:
  List(const Archive& archive, Layer& layer)
      : archive_(archive),
        layer_(layer),
        group_("model_weights/" + layer.name),
        names_(archive.texts(group_ + "@weight_names")) {}

  void load() && {
    collect(layer_);
    const auto is_trained = [](const Slot& slot) {
      return slot.weight->is_parameter && slot.layer->config["trainable"].flag(true);
    };
    if (layer_.dialect.is_keras_2() || layer_.config["trainable"].flag(true))
      std::ranges::stable_partition(slots_, is_trained);
    if (slots_.size() != names_.size()) fail_count(layer_, slots_.size(), names_.size());
    if (layer_.dialect.is_keras_2()) sort_by_names();
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const auto [layer, weight] = slots_[i];
      if (!weight->variable.defined()) fill(*layer, *weight, stored(names_[i]));
    }
  }

 private:
  struct Slot {
    const Layer* layer = nullptr;
    Weight* weight = nullptr;
  };

  static constexpr std::size_t none = std::string::npos;

  /// The position of the layer's name as a path component in the name of a weight, or `none`.
  static std::size_t place_of(const Layer& layer, const std::string& name) {
    return ('/' + name).find('/' + layer.name + '/');
  }

  [[nodiscard]] Tensor stored(const std::string& name) const {
    return archive_.dataset(fmt::format("{}/{}", group_, name));
  }

  void collect(Layer& layer) {
    if (!visited_.insert(&layer).second) return;
    if (is_opaque(layer)) return take_by_name(layer);
    for (Weight& weight : layer.weights) slots_.push_back({&layer, &weight});
    for (const Layer::Part& part : layer.parts) collect(*part.layer);
  }

  /// Keras 2 does not record that a Sequential is frozen, although that changes the order of its
  /// weights. So the names decide, provided that each belongs to exactly one layer, and that each
  /// layer has as many as it needs.
  void sort_by_names() {
    std::map<const Layer*, std::vector<std::string>> owned;
    for (const Slot& slot : slots_) owned[slot.layer] = {};
    for (const std::string& name : std::views::reverse(names_)) {
      const auto is_owner = [&](const auto& entry) { return place_of(*entry.first, name) != none; };
      if (std::ranges::count_if(owned, is_owner) != 1) return;
      std::ranges::find_if(owned, is_owner)->second.push_back(name);
    }
    std::vector<std::string> sorted;
    for (const Slot& slot : slots_) {
      std::vector<std::string>& own = owned[slot.layer];
      if (own.empty()) return;
      sorted.push_back(own.back());
      own.pop_back();
    }
    names_ = std::move(sorted);
  }

  /// Only the names can tell which weights belong to a custom layer within another.
  void take_by_name(Layer& layer) {
    const bool is_loaded = !layer.weights.empty();
    std::erase_if(names_, [&](const std::string& name) {
      const std::size_t at = place_of(layer, name);
      if (at == none && &layer != &layer_) return false;
      const std::string own = name.substr(at == none ? 0 : at + layer.name.size() + 1);
      if (!is_loaded) add_unforeseen(layer, own.substr(0, own.rfind(':')), stored(name));
      return true;
    });
  }

  const Archive& archive_;
  Layer& layer_;
  std::string group_;
  std::vector<std::string> names_;
  std::vector<Slot> slots_;
  std::set<const Layer*> visited_;
};

}  // namespace

void load_weights(Layer& model, const Archive& archive) {
  if (!archive.is_h5()) return Folders(archive).load(model, "");
  std::set<std::string> claimed;
  for (const Layer::Part& part : model.parts) {
    List(archive, *part.layer).load();
    claimed.insert(part.layer->name);
  }
  for (const std::string& name : archive.texts("model_weights@layer_names")) {
    if (!claimed.contains(name) && !archive.datasets_in("model_weights/" + name).empty())
      fail_left_over(name);
  }
}

}  // namespace plait::keras
