#pragma once

#include <stdexcept>

namespace plait {

/// The base class of every error that plait throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace plait
