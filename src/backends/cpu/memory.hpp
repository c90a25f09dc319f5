#pragma once

#include <memory>

#include "core/backend.hpp"

namespace plait::cpu {

std::shared_ptr<Storage> allocate_host(std::size_t bytes);

/// Memory of the calling thread, aligned for vectors, which holds until it asks again.
std::byte* thread_scratch(std::size_t bytes);

}  // namespace plait::cpu
