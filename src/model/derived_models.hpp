#pragma once

#include "plait/model.hpp"
#include "runtime/cache.hpp"

namespace plait {

/// The Models that are made to serve one Model, such as generate()'s samplers. They are kept, with
/// their Plans, until it moves to another device.
class DerivedModels {
 public:
  /// The result of `make` must not refer to the Model that owns this.
  template <class Make>
  Model get(const Key& key, const Make& make) {
    const std::shared_ptr<Model> known = models_.find(key);
    return known ? *known : *models_.insert(key, std::make_shared<Model>(make()));
  }
  void clear() { models_.clear(); }

 private:
  static constexpr std::size_t most_models = 64;
  Cache<Model> models_{most_models};
};

}  // namespace plait
