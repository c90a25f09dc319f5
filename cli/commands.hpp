// The subcommands, each of which has its own file. They use only plait's public API.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "arguments.hpp"
#include "plait/error.hpp"

namespace plait::cli {

// Each prints its report, or throws.
void run(const Arguments& arguments);
void generate_text(const Arguments& arguments);
void bench(const Arguments& arguments);
void inspect(const Arguments& arguments);
void convert(const Arguments& arguments);
void quantize_file(const Arguments& arguments);
void evaluate_folder(const Arguments& arguments);
void check(const Arguments& arguments);
void list_devices(const Arguments& arguments);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace plait::cli
