#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/graph/attributes.hpp"

namespace plait {

/// A bounded map that threads share. It forgets what was used longest ago.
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

  /// What was used last, if anything.
  std::shared_ptr<T> latest() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().second;
  }

  template <class Predicate>
  void erase_if(const Predicate& predicate) {
    const std::scoped_lock lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const auto& [key, value] = *entry++;
      if (predicate(*value)) erase(key);
    }
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<T>>>;

  void erase(std::string_view key) {
    if (const auto found = index_.extract(key)) entries_.erase(found.mapped());
  }

  std::size_t capacity_;
  std::mutex mutex_;
  /// The latest first.
  Entries entries_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace plait
