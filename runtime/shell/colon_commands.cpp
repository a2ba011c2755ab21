#include "runtime/shell/colon_commands.h"

#include <algorithm>

#include "ir/text/lexer.h"
#include "runtime/profile/exports.h"
#include "runtime/profile/report.h"
#include "runtime/profile/summary.h"
#include "runtime/shell/builtins.h"
#include "runtime/shell/printing.h"
#include "runtime/system/compiler_thread.h"

namespace tiercel {
namespace {

// A measurement takes at least this many runs, and goes on for this long.
constexpr size_t kLeastRuns = 3, kMostRuns = 10'000;
constexpr double kMeasuredMilliseconds = 500;

std::string trimmed(std::string_view text, std::string_view marks = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(marks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(marks) + 1));
}

std::string path_in(std::string_view text) {
  std::string path = trimmed(trimmed(text), "\"'");
  if (path.empty()) fail(ErrorKind::Type, "it needs a file");
  if (const char* home = std::getenv("HOME"); home && path.starts_with("~/")) path.replace(0, 1, home);
  return path;
}

std::string duration(double milliseconds) {
  return milliseconds < 1 ? fmt::format("{:.1f} us", milliseconds * 1e3) : fmt::format("{:.2f} ms", milliseconds);
}

std::vector<double> run_repeatedly(Session& session, Function& expression) {
  std::vector<double> times;
  for (const Stopwatch all;
       times.size() < kLeastRuns || (times.size() < kMostRuns && all.milliseconds() < kMeasuredMilliseconds);) {
    const Stopwatch one;
    session.run(expression);
    times.push_back(one.milliseconds());
  }
  return times;
}

}  // namespace

struct Commands::Entry {
  std::string_view name, arguments, purpose;
  void (Commands::*run)();
};

const std::vector<Commands::Entry>& Commands::table() {
  static const std::vector<Entry> kTable = {
      {"load", "FILE [as NAME]", "read a .pt2 file, or the functions of a .tir file", &Commands::load_named},
      {"list", "", "the variables and the functions", &Commands::list},
      {"variants", "[F]", "a function's variants, and the tiers that they ran on", &Commands::report},
      {"guards", "[F]", "what each variant relies on, and the last guard that failed", &Commands::report},
      {"effects", "[F]", "what each variant writes, stores and checks", &Commands::report},
      {"explain", "[F]", "those three, and the kernels", &Commands::report},
      {"graph", "[F]", "stage 1: the ops as written", &Commands::report},
      {"trace", "[F]", "stage 2: pure values, with views and writes resolved", &Commands::report},
      {"passes", "[F]", "the trace after each pass", &Commands::report},
      {"loops", "[F]", "stage 3: fused loops", &Commands::report},
      {"kernels", "[F]", "stage 4: scheduled and vectorised", &Commands::report},
      {"asm", "[F]", "the baseline tier's assembly", &Commands::report},
      {"llvm", "[F]", "what the optimized tier gives LLVM", &Commands::report},
      {"cuda", "[F]", "its kernels in CUDA C", &Commands::report},
      {"ptx", "[F]", "what NVRTC makes of those", &Commands::report},
      {"time", "EXPRESSION", "run it for half a second, and show the median time", &Commands::time},
      {"profile", "EXPRESSION", "the same, and show where the time goes", &Commands::profile},
      {"save", "FILE", "write the last profile, as a .json trace or a .html page", &Commands::save},
      {"tier", "TIER", "start every function afresh on auto, interpreter, baseline or optimized", &Commands::tier},
      {"wait", "", "until background compilation is idle", &Commands::wait},
      {"stats", "", "this process's counters", &Commands::counters},
      {"help", "", "this text", &Commands::help},
      {"quit", "", "or Ctrl-D", nullptr},
  };
  return kTable;
}

std::vector<std::string> Commands::names() {
  std::vector<std::string> names;
  for (const Entry& entry : table()) names.push_back(fmt::format(":{}", entry.name));
  return names;
}

bool Commands::run(const std::string& line, int number) {
  const size_t colon = line.find(':');
  const size_t end = std::min(line.find_first_of(" \t\r", colon), line.size());
  line_ = line;
  number_ = number;
  name_ = line.substr(colon + 1, end - colon - 1);
  argument_ = trimmed(line.substr(end));
  const auto entry = std::ranges::find(table(), name_, &Entry::name);
  if (entry == table().end())
    syntax_error(number, static_cast<int>(colon) + 1, fmt::format("there is no command :{}; :help lists them", name_));
  try {
    if (entry->run) (this->*entry->run)();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Interrupt || std::string_view(error.what()).starts_with("line ")) throw;
    syntax_error(number, static_cast<int>(argument_.empty() ? colon : line.find(argument_, end)) + 1, error.what());
  }
  return entry->run != nullptr;
}

const Model& Commands::function() const {
  const auto found = session_.functions().find(argument_.empty() ? session_.last_called() : argument_);
  if (found == session_.functions().end())
    fail(
        ErrorKind::Value, "{}",
        argument_.empty() ? "no function has been defined" : fmt::format("there is no function named '{}'", argument_));
  return *found->second;
}

// Brackets and spaces take the command's place, so that an error has the column that was typed.
std::unique_ptr<Function> Commands::expression() const {
  if (argument_.empty()) fail(ErrorKind::Type, "it needs an expression, such as f(x)");
  const size_t start = line_.find(':') + 1 + name_.size();
  return session_.prepare("(" + std::string(start - 1, ' ') + line_.substr(start) + "\n)", number_, true);
}

void Commands::help() {
  std::string text =
      "Type statements and expressions of the text form, a subset of Python with PyTorch's ops: x = relu(a @ b).\n"
      "A `def` makes a function, which climbs the tiers as it is called. An empty line ends it.\n\n";
  for (const auto& [name, builtin] : builtins()) text += fmt::format("  {:28}{}\n", builtin.usage, builtin.purpose);
  text += "\nF is a function. Left out, it is the one last defined or called.\n\n";
  for (const Entry& entry : table())
    text += fmt::format("  {:28}{}\n", fmt::format(":{} {}", entry.name, entry.arguments), entry.purpose);
  session_.print(text);
}

void Commands::load(const std::string& path, const std::string& name) {
  for (const std::string& each : session_.load(path, name))
    session_.print(signature_of(*session_.functions().at(each), each) + "\n");
}

void Commands::load_named() {
  const size_t cut = argument_.rfind(" as ");
  load(path_in(argument_.substr(0, cut)), cut == std::string::npos ? "" : trimmed(argument_.substr(cut + 4)));
}

void Commands::list() {
  for (const auto& [name, value] : items_of(session_.variables()))
    session_.print(fmt::format("{}: {}\n", plain_text(name), describe(value)));
  for (const auto& [name, model] : session_.functions()) session_.print(signature_of(*model, name) + "\n");
}

void Commands::report() {
  const auto& hosted = session_.host_functions();
  if (const auto found = hosted.find(argument_.empty() ? session_.last_called() : argument_); found != hosted.end())
    return session_.print(found->second.report(name_));
  const Model& model = function();
  session_.print(report_on(model.function(), name_, model.host()));
}

void Commands::tier() { session_.set_tier(tier_named(argument_)); }

void Commands::time() {
  std::optional<Tier> last;
  const Subscription calls([&](const Event& event) {
    if (event.kind == Event::Kind::Call) last = event.tier;
  });
  std::vector<double> times = run_repeatedly(session_, *expression());
  std::ranges::sort(times);
  session_.print(fmt::format("{} (the median of {} runs; the least is {}){}\n", duration(times[times.size() / 2]),
                             times.size(), duration(times.front()),
                             last ? fmt::format(", last on the {} tier", name_of(*last)) : ""));
}

void Commands::profile() {
  Profile profile(Caller::Shell);
  profile.start();
  run_repeatedly(session_, *expression());
  profile.stop();
  last_profile_ = profile.data();
  session_.print(summary_of(*last_profile_, known_roofline(session_.host().threads())));
}

void Commands::save() {
  if (!last_profile_) fail(ErrorKind::Value, "there is no profile yet; make one with :profile");
  save_profile(*last_profile_, session_.host().threads(), path_in(argument_));
}

void Commands::counters() {
  for (const auto& [name, count] : stats().flat()) session_.print(fmt::format("{}: {}\n", name, count));
}

void Commands::wait() { session_.host().run_detached(wait_for_compilations); }

}  // namespace tiercel
