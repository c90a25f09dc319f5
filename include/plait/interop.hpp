// Support for bindings to other languages, and for sharing memory with other libraries.
#pragma once

#include <cstdint>
#include <functional>

#include "plait/tensor.hpp"

namespace plait {

/// Stores a result as `target += x` does. If `target` is a variable or a gradient, it is assigned.
/// A value of a state_dict() throws. Any other handle is rebound to `value`.
void update_in_place(Tensor& target, const Tensor& value);
/// Whether update_in_place() would do more than rebind the handle.
bool writes_through(const Tensor& x);

/// An id that is equal exactly for handles to the same value or variable.
std::uint64_t identity_of(const Tensor& x);
/// Whether x has data. False for a placeholder in a trace, and for a node of a Graph.
bool has_elements(const Tensor& x);

/// Called while compile() traces a function, it makes the Plan valid only while `holds` returns
/// true. Elsewhere it does nothing.
void guard_trace(std::function<bool()> holds);

/// Whether the memory of x may be shared with another library, even one that writes to it. It may
/// not if a variable, the tape or a Plan relies on it. Once this has returned true, those take a
/// copy instead of relying on the memory.
bool try_to_lend(const Tensor& x);

// CUDA's streams, as DLPack numbers them. Any other number is a cudaStream_t.

/// The legacy default stream, on which plait does all its work.
inline constexpr std::intptr_t default_stream = 1;
/// As `earlier` in order_streams(): all streams of the device.
inline constexpr std::intptr_t every_stream = -1;

/// Makes future work on the stream `later` wait for the work already sent to `earlier`. The host
/// does not wait. It does nothing on a device without streams.
void order_streams(Device device, std::intptr_t earlier, std::intptr_t later);

}  // namespace plait
