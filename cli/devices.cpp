// plait devices: lists the usable devices, best first, and why other back ends are unavailable.
#include <fmt/format.h>

#include "commands.hpp"
#include "report.hpp"

namespace plait::cli {

void list_devices(const Arguments& arguments) {
  Report report;
  std::vector<Row> rows;
  for (const Device& device : devices()) {
    report["devices"].push_back({{"name", device.name()},
                                 {"description", device.description()},
                                 {"memory_bytes", device.memory_bytes()},
                                 {"features", device.features()},
                                 {"is_gpu", device.is_gpu()}});
    const std::size_t memory = device.memory_bytes();
    rows.push_back({device.name(), device.description(), memory > 0 ? format_bytes(memory) : "?",
                    fmt::to_string(fmt::join(device.features(), ", "))});
  }
  report.add_section("", rows);

  rows.clear();
  report["unavailable"] = Json::array();
  for (const auto& [name, reason] : unavailable_backends()) {
    report["unavailable"].push_back({{"name", name}, {"reason", reason}});
    rows.push_back({name, reason});
  }
  if (!rows.empty()) report.add_section("Unavailable", rows);
  report.print(arguments);
}

}  // namespace plait::cli
