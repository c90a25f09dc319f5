// An open device: its memory, its programs, and the order of its work. Any thread may call it.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "backends/portable/driver.hpp"

namespace plait::portable {

/// A BadIndex for each step of a Plan that looks indices up, and where that step came from.
struct Reports {
  std::shared_ptr<Storage> storage;
  std::vector<std::shared_ptr<const Origin>> origins;

  [[nodiscard]] std::size_t bytes() const { return origins.size() * sizeof(gpu::BadIndex); }
};

/// A place that a program is given, and how far it may reach from there.
struct Stretch {
  Region region;
  std::size_t bytes = 0;
};

class Context {
 public:
  explicit Context(const Adapter& adapter) : adapter_(adapter), driver_(adapter.open()) {}

  [[nodiscard]] const Traits& traits() const { return adapter_.traits; }
  [[nodiscard]] const Dialect& dialect() const { return *adapter_.dialect; }

  // As those of a Backend.
  std::shared_ptr<Storage> allocate(std::size_t bytes);
  void upload(std::span<const std::byte> source, Region destination);
  void download(Region source, std::span<std::byte> destination);
  void copy(Region source, Region destination, std::size_t bytes);
  void synchronize();

  /// It is compiled once for each source.
  void* build(const gpu::Program& program);
  /// Sends its dispatches. `built` is from build(), and `place_of` says where a buffer is, or where
  /// bad indices go.
  void run(const gpu::Program& program, void* built,
           const std::function<Stretch(int buffer)>& place_of);

  /// Throws if these hold a bad index. Unless `at_once`, the next download or wait does.
  void check(std::shared_ptr<const Reports> reports, bool at_once);

 private:
  struct Block;
  struct Loan;

  Block new_block(std::size_t bytes);
  /// All that comes back from the device passes here.
  void fetch(Binding source, std::byte* destination);
  void check_now();
  /// Joins `source`, which may be empty, and all reports on the device, and fetches them as one.
  void check_beside(Binding source, std::span<std::byte> destination);

  const Adapter& adapter_;
  std::recursive_mutex mutex_;
  std::unique_ptr<Driver> driver_;
  std::unordered_map<std::string, Handle> programs_;
  std::vector<std::shared_ptr<const Reports>> unchecked_;

  struct Block {
    Handle handle;
    /// Made up, since the drivers show none.
    std::uintptr_t address = 0;
    std::size_t bytes = 0;
  };
  /// By size. Work runs in order, so a block is free as soon as the host lets go of it.
  std::multimap<std::size_t, Block> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::uintptr_t next_address_ = 1 << 16;
};

}  // namespace plait::portable
