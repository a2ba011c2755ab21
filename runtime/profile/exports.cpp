#include "runtime/profile/exports.h"

#include <nlohmann/json.hpp>

#include "ir/support/file_bytes.h"
#include "runtime/profile/page.h"
#include "runtime/profile/tables.h"

namespace tiercel {
namespace {

using Json = nlohmann::json;

// A model's names may be any bytes.
std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// To the nanosecond, so that rounding cannot make two neighbours overlap.
double microseconds(double milliseconds) { return std::round(milliseconds * 1e6) / 1e3; }

}  // namespace

std::string chrome_trace(const ProfileData& profile) {
  std::string events;
  const auto add = [&](Json event) {
    event["pid"] = 1;
    events += (events.empty() ? "" : ",\n") + text_of(event);
  };
  add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", "Tiercel"}}}});
  std::map<int, int> tracks;  // by thread
  for (const auto& [category, name, detail, thread, start, time] : profile.spans) {
    // The compiler's thread ends whenever it is idle, and all of its lives share a track.
    const bool is_background = category == "compilation" && profile.texts[name] == "optimizing";
    const auto [track, is_new] = tracks.try_emplace(is_background ? -1 : thread, static_cast<int>(tracks.size()) + 1);
    if (is_new) {
      const std::string label = thread == WallTime::kDynamosThread ? "Dynamo"
                                : is_background                    ? "compiler"
                                                                   : fmt::format("thread {}", thread);
      add({{"ph", "M"}, {"name", "thread_name"}, {"tid", track->second}, {"args", {{"name", label}}}});
    }
    Json event = {
        {"ph", time > 0 ? "X" : "i"},  {"cat", category},
        {"name", profile.texts[name]}, {"tid", track->second},
        {"ts", microseconds(start)},   {"args", {{category == "call" ? "tier" : "detail", profile.texts[detail]}}}};
    if (time > 0) event["dur"] = microseconds((microseconds(start + time) - microseconds(start)) / 1e3);
    add(std::move(event));
  }
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"otherData\":{{\"dropped_spans\":{}}},\"traceEvents\":[\n{}\n]}}\n",
                     profile.dropped_spans, events);
}

std::string html_page(const ProfileData& profile, const Roofline& limits) {
  Json data = {{"machine", to_string(limits)},     {"gigaflops", limits.gigaflops}, {"gigabytes", limits.gigabytes},
               {"dropped", profile.dropped_spans}, {"texts", profile.texts},        {"tables", Json::array()},
               {"kernels", Json::array()},         {"spans", Json::array()},        {"notes", wall_notes(profile)}};
  for (const auto& [title, headings, numbers, rows] : tables_of(profile, limits))
    data["tables"].push_back({{"title", title}, {"headings", headings}, {"numbers", numbers}, {"rows", rows}});
  for (const ProfileData::Step& step : profile.steps) {
    data["kernels"].push_back({{"name", step.summary->name},
                               {"place", step.tier == Tier::Interpreter ? "" : place_of(*step.summary)},
                               {"tier", name_of(step.tier)},
                               {"time", step.time},
                               {"bytes", step.bytes},
                               {"flops", step.flops}});
  }
  for (const auto& [category, name, detail, thread, start, time] : profile.spans) {
    if (category != "kernel" && category != "guards" && category != "replay")
      data["spans"].push_back({category, name, detail, microseconds(start), microseconds(time)});
  }
  // With no "<" in it, no name can end the script that holds it.
  std::string escaped;
  for (const char c : text_of(data)) c == '<' ? escaped += "\\u003c" : escaped += c;
  constexpr std::string_view kMark = "PROFILE_DATA";
  std::string page(kProfilePage);
  return page.replace(page.find(kMark), kMark.size(), escaped);
}

void save_profile(const ProfileData& profile, int threads, const std::string& path) {
  const bool is_page = path.ends_with(".html") || path.ends_with(".htm");
  if (!is_page && !path.ends_with(".json"))
    fail(ErrorKind::Value, "{} must end in .json, for a trace, or in .html, for a page", path);
  write_file(path, is_page ? html_page(profile, known_roofline(threads)) : chrome_trace(profile));
}

}  // namespace tiercel
