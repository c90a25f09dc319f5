#pragma once

#include <stdexcept>

namespace plait {

/// The base of every failure that plait reports. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace plait
