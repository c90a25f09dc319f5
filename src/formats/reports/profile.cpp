// A profile as a table, and as a trace.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/common/file.hpp"
#include "plait/compile.hpp"

namespace plait {

std::string PlanInfo::table() const {
  std::vector<LaunchInfo> sorted = launches;
  std::ranges::stable_sort(sorted, std::greater(), &LaunchInfo::seconds);
  double total = 0;
  std::vector<std::array<std::string, 4>> rows{{"launch", "shape", "device", "node"}};
  for (const LaunchInfo& launch : sorted) {
    total += launch.seconds;
    rows.push_back({launch.name, to_string(launch.shape), launch.device.name(), launch.origin});
  }
  const auto width = [&](std::size_t column) {
    return std::ranges::max(rows, {}, [=](const auto& row) { return row[column].size(); })[column]
        .size();
  };
  const std::array widths{width(0), width(1), width(2)};
  std::string text;
  for (std::size_t i = 0; const auto& [name, shape, device, node] : rows) {
    const double seconds = i == 0 ? 0 : sorted[i - 1].seconds;
    text += i++ == 0 ? "   time, us   share"
                     : fmt::format("{:11.1f} {:6.1f}%", seconds * 1e6,
                                   total > 0 ? 100 * seconds / total : 0);
    text += fmt::format("  {:{}}  {:{}}  {:{}}  {}", name, widths[0], shape, widths[1], device,
                        widths[2], node);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return fmt::format("{}{:11.1f}          in {} launch{}\n", text, total * 1e6, sorted.size(),
                     sorted.size() == 1 ? "" : "es");
}

// "Complete" events of Chrome's trace format, in microseconds.
void PlanInfo::save_trace(const std::filesystem::path& path) const {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  double start = 0;
  for (const LaunchInfo& launch : launches) {
    const double duration = launch.seconds * 1e6;
    events.push_back({{"name", launch.name},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", duration},
                      {"pid", 1},
                      {"tid", 1},
                      {"args",
                       {{"node", launch.origin},
                        {"shape", to_string(launch.shape)},
                        {"device", launch.device.name()}}}});
    start += duration;
  }
  replace_file(path, as_bytes(Json{{"traceEvents", events}}.dump(1, ' ', false,
                                                                 Json::error_handler_t::replace)));
}

}  // namespace plait
