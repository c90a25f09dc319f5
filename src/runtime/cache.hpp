#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/graph/attributes.hpp"

namespace plait {

/// A thread-safe LRU cache.
template <class T>
class Cache {
 public:
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  /// Null if there is none.
  std::shared_ptr<T> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key.str());
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  /// Replaces what is there, and returns `value`.
  std::shared_ptr<T> insert(const Key& key, std::shared_ptr<T> value) {
    const std::scoped_lock lock(mutex_);
    erase(key.str());
    if (entries_.size() == capacity_) erase(entries_.back().first);
    entries_.emplace_front(key.str(), value);
    index_.emplace(entries_.front().first, entries_.begin());
    return value;
  }

  /// Calls `visit` with each value, under the cache's lock.
  template <class Visit>
  void for_each(const Visit& visit) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, value] : entries_) visit(*value);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    index_.clear();
    entries_.clear();
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<T>>>;

  void erase(std::string_view key) {
    if (const auto found = index_.extract(key)) entries_.erase(found.mapped());
  }

  std::size_t capacity_;
  std::mutex mutex_;
  /// The most recently used first.
  Entries entries_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace plait
