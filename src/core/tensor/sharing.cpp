#include "core/tensor/sharing.hpp"

#include "plait/interop.hpp"

namespace plait {

void rely_on(const Data& data) {
  if (data.storage) data.storage->is_relied_on = true;
}

Tensor owned(const Tensor& x) {
  return x.node().has_data() && x.node().data.storage->borrowed ? x.clone() : x;
}

Tensor kept_for_tape(const Tensor& x) {
  // A tensor that requires a gradient is on the tape already.
  Tensor kept = x.requires_grad() ? x : owned(x);
  rely_on(kept.node().data);
  return kept;
}

bool try_to_lend(const Tensor& x) {
  Storage& storage = *x.node().data.storage;
  if (storage.is_relied_on) return false;
  if (!storage.borrowed) storage.borrowed = true;
  return true;
}

void order_streams(Device device, std::intptr_t earlier, std::intptr_t later) {
  device.backend().order_streams(earlier, later);
}

}  // namespace plait
