// plait devices: what can be used, the best first, and why the rest cannot.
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
                                 {"is_gpu", device.is_gpu()}});
    rows.push_back({device.name(), device.description(), format_bytes(device.memory_bytes())});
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
