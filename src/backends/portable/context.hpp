// An open device: its memory, its programs, and the order of its work. Any thread may call it.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "backends/portable/driver.hpp"

namespace plait::portable {

/// A BadIndex for each step of a Plan that checks indices, and where that step came from.
struct Reports {
  std::shared_ptr<Storage> storage;
  std::vector<std::shared_ptr<const Origin>> origins;

  [[nodiscard]] std::size_t bytes() const { return origins.size() * sizeof(gpu::BadIndex); }
};

/// A location that a program is given, and how many bytes it may access from there.
struct BufferRange {
  Region region;
  std::size_t bytes = 0;
};

class Context {
 public:
  explicit Context(const Adapter& adapter) : adapter_(adapter), driver_(adapter.open()) {}

  [[nodiscard]] const Traits& traits() const { return adapter_.traits; }
  [[nodiscard]] const Dialect& dialect() const { return *adapter_.dialect; }

  // The same as Backend's methods.
  std::shared_ptr<Storage> allocate(std::size_t bytes);
  void upload(std::span<const std::byte> source, Region destination);
  void download(Region source, std::span<std::byte> destination);
  void copy(Region source, Region destination, std::size_t bytes);
  void synchronize();

  /// Compiles a program, once for each source.
  void* build(const gpu::Program& program);
  /// Sends the program's dispatches. `built` is from build(), and `place_of` says where a buffer
  /// is, or where bad indices are reported.
  void run(const gpu::Program& program, void* built,
           const std::function<BufferRange(int buffer)>& place_of);

  /// Throws if a bad index is reported: `at_once`, or else at the next download or synchronisation.
  void check(std::shared_ptr<const Reports> reports, bool at_once);

 private:
  struct Block {
    Handle handle;
    /// A made-up address, since these drivers expose none.
    std::uintptr_t address = 0;
    std::size_t bytes = 0;
  };
  struct PooledStorage;

  static Binding binding_of(Region region, std::size_t bytes);
  Block new_block(std::size_t bytes);
  /// Every download goes through here.
  void fetch(Binding source, std::byte* destination);
  void check_now();
  /// Concatenates `source`, which may be empty, and all reports on the device, for one download.
  void check_beside(Binding source, std::span<std::byte> destination);

  const Adapter& adapter_;
  std::recursive_mutex mutex_;
  std::unique_ptr<Driver> driver_;
  std::unordered_map<std::string, Handle> programs_;
  std::vector<std::shared_ptr<const Reports>> unchecked_;

  /// Free blocks by size. Work runs in order, so a block can be reused once the host releases it.
  std::multimap<std::size_t, Block> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::uintptr_t next_address_ = 1 << 16;
};

}  // namespace plait::portable
