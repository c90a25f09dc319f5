// The minimal interface to a GPU API. portable/target.hpp builds a whole back end on it.
#pragma once

#include <memory>
#include <span>

#include "backends/gpu/program.hpp"
#include "backends/gpu/schedule.hpp"
#include "backends/portable/dialect.hpp"
#include "core/tensor/backend.hpp"

namespace plait::portable {

/// A driver's own buffer or program.
using Handle = std::shared_ptr<void>;

inline constexpr std::size_t word_bytes = 4;

/// A range of a buffer.
struct Binding {
  void* buffer = nullptr;
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// What is known of a device before it is opened.
struct Traits {
  /// Its name has no device number yet.
  DeviceInfo info;
  /// `block` is the largest that the device allows, until add_targets() chooses one.
  gpu::Machine machine;
  std::size_t largest_buffer = 0;
  /// The alignment of a Binding's offset.
  std::size_t alignment = 0;
  /// Whether a generated program binds just the range that it needs, not from the buffer's start.
  bool binds_ranges = false;
  /// Whether it has memory of its own.
  bool is_discrete = false;
  /// Distinguishes this device and driver from any that would compile or run differently.
  std::string identity{};
};

/// One thread calls it at a time. Work runs in the order in which it was sent, and keeps its
/// buffers alive.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Null if there is no room. `bytes` is a multiple of 256.
  virtual Handle allocate(std::size_t bytes) = 0;
  /// These ranges are not empty. A range that is written starts at a multiple of four bytes, and
  /// the bytes up to the next such multiple may be overwritten.
  virtual void upload(const std::byte* source, Binding destination) = 0;
  virtual void download(Binding source, std::byte* destination) = 0;
  /// Copies between two different buffers. Both ranges start at a multiple of four bytes.
  virtual void copy(Binding source, Binding destination) = 0;
  virtual void synchronize() = 0;

  /// A user's program has no parameters: all of its arguments are buffers.
  virtual Handle build(const gpu::Program& program) = 0;
  virtual void launch(void* program, const gpu::Dispatch& dispatch,
                      std::span<const Binding> buffers, std::span<const std::byte> numbers) = 0;
};

/// A device that was found.
struct Adapter {
  Traits traits;
  std::shared_ptr<const Dialect> dialect;
  std::function<std::unique_ptr<Driver>()> open;
};

}  // namespace plait::portable
