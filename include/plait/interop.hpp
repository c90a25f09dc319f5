// For a binding to another language, and for sharing memory with another library.
#pragma once

#include <cstdint>
#include <functional>

#include "plait/tensor.hpp"

namespace plait {

/// What `target += x` does with its result. It assigns a variable, or the gradient that `target`
/// is. It throws for a value of a state_dict(), and binds any other handle to `value`.
void update_in_place(Tensor& target, const Tensor& value);
/// Whether update_in_place() would change more than the handle.
bool writes_through(const Tensor& x);

/// Equal for handles to one value or variable, and for no others.
std::uint64_t identity_of(const Tensor& x);
/// False for a tensor that stands for a value in a trace, or in a Graph.
bool has_elements(const Tensor& x);

/// While compile() traces a function: its Plan is good only as long as `holds` returns true.
/// Elsewhere it does nothing.
void guard_trace(std::function<bool()> holds);

/// Whether another library may be given the memory of x, even one that writes to it. It may not if
/// a variable, the tape or a Plan relies on it. If it may, those take a copy from now on.
bool try_to_lend(const Tensor& x);

// CUDA's streams, as DLPack numbers them. Any other number is a cudaStream_t.
/// The legacy default stream, on which plait does all its work.
inline constexpr std::intptr_t default_stream = 1;
/// As `earlier` in order_streams(): all streams of the device.
inline constexpr std::intptr_t every_stream = -1;

/// What is sent to the stream `later` from now on waits for what has been sent to `earlier`. The
/// host does not wait. On a device that has no streams it does nothing.
void order_streams(Device device, std::intptr_t earlier, std::intptr_t later);

}  // namespace plait
