#include "runtime/shell/tasks.h"

#include <algorithm>
#include <filesystem>

#include "ir/text/printer.h"
#include "jit/code/disk_cache.h"
#include "runtime/profile/exports.h"
#include "runtime/profile/report.h"
#include "runtime/profile/summary.h"
#include "runtime/profile/tables.h"
#include "runtime/shell/command_inputs.h"
#include "runtime/shell/printing.h"
#include "runtime/shell/standalone.h"
#include "runtime/shell/tensor_files.h"
#include "runtime/shell/terminal.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

Options options_of(const Request& request) {
  Options options{
      .tier = tier_named(request.tier), .allows_tf32 = request.allows_tf32, .freezes_weights = request.freezes};
  choose_device<UsageError>(options, request.device);
  return options;
}

struct Loaded {
  explicit Loaded(const Request& request)
      : files{request.file},
        host(request.threads),
        model(read_program(InputFile(request.file)), options_of(request), host),
        inputs(*moved({inputs_from(request.inputs, model, files)}, model.device(), host).list()) {}

  // A GPU's work is waited for, so that it is timed, and so that its failure is this call's.
  Value run() {
    Value result = model.run(inputs);
    wait_for(model.device(), host);
    return result;
  }

  // Links, and other spellings of a path, are seen through. A terminal or a pipe may be both read and written.
  void require_no_input_at(const std::filesystem::path& output) const {
    std::error_code ignored;
    for (const std::string& file : files) {
      if (is_regular_file(output, ignored) && equivalent(output, file, ignored))
        throw UsageError(fmt::format("the output {} would replace the input {}", output.string(), file));
    }
  }

  std::vector<std::string> files;  // that it has read
  NativeHost host;
  Model model;
  Value::List inputs;
};

void show(const std::string& text) { fmt::print("{}", printable(text)); }

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) create_directories(folder, error);
  if (error) throw FileError(folder, error.message(), error.value());
}

void write_outputs(const NamedTensors& outputs, const std::filesystem::path& where, const Loaded& loaded) {
  const bool is_one_file = where.extension() == ".safetensors";
  const auto file_of = [&](size_t number) { return is_one_file ? where : where / fmt::format("{}.npy", number); };
  make_folder(is_one_file ? where.parent_path() : where);
  for (size_t number = 0; number < (is_one_file ? 1 : outputs.size()); ++number)
    loaded.require_no_input_at(file_of(number));
  if (is_one_file) write_safetensors(where, outputs);
  for (size_t number = 0; const auto& [name, tensor] : outputs) {
    const std::filesystem::path file = file_of(number++);
    if (!is_one_file) write_npy(file, *tensor);
    const bool is_widened = !is_one_file && tensor->dtype == DType::BFloat16;
    show(fmt::format("{}: output {}, {}{}\n", file.string(), name, describe(Value{tensor}),
                     is_widened ? ", as float32" : ""));
  }
}

// The median is of the later half, by when the tiers have had time to change.
void report_times(std::vector<double> times, Tier last) {
  const double first = times.front();
  times.erase(times.begin(), times.begin() + std::ssize(times) / 2);
  std::ranges::sort(times);
  fmt::print(stderr,
             "tiercel: the first call took {:.3f} ms, and the median of the last {} is {:.3f} ms; the last ran on the "
             "{} tier\n",
             first, times.size(), times[times.size() / 2], name_of(last));
}

}  // namespace

void run_task(const Request& request) {
  Loaded loaded(request);
  Tier last = Tier::Interpreter;
  const Subscription calls([&](const Event& event) {
    if (event.kind == Event::Kind::Call) last = event.tier;
  });
  Value result;
  std::vector<double> times;
  while (std::ssize(times) < request.repeat) {
    const Stopwatch stopwatch;
    result = loaded.run();
    times.push_back(stopwatch.milliseconds());
  }
  if (request.repeat > 1) report_times(std::move(times), last);
  if (request.output.empty()) return show(repr(loaded.model.nested(result)) + "\n");
  write_outputs(loaded.model.outputs_of(result), request.output, loaded);
}

void profile_task(const Request& request) {
  Loaded loaded(request);
  loaded.require_no_input_at(request.trace);
  loaded.require_no_input_at(request.html);
  Profile profile(Caller::Command, request.for_threads);
  profile.start();
  for (int64_t call = 0; call < request.repeat; ++call) loaded.run();
  profile.stop();
  const ProfileData data = profile.data();
  const Roofline limits = known_roofline(loaded.host.threads());
  show(summary_of(data, limits));
  if (!request.trace.empty()) write_file(request.trace, chrome_trace(data));
  if (!request.html.empty()) write_file(request.html, html_page(data, limits));
}

void dump_task(const Request& request) {
  // The graph needs no inputs, and may be wanted just because it has ops that cannot run.
  if (request.stage == "graph") return show(to_string(read_program(InputFile(request.file)).graph));
  Loaded loaded(request);
  loaded.run();
  show(stage_of(loaded.model.function(), request.stage, loaded.host, request.architecture));
}

bool shell_task(const Request& request) {
  NativeHost host(request.threads);
  Shell shell(host, options_of(request), standard_output());
  if (!request.file.empty()) shell.load(request.file);
  return converse(shell);
}

void cache_task(bool clears) {
  const DiskCache cache = DiskCache::from_environment();
  if (cache.folder().empty()) return show("There is no cache: neither TIERCEL_CACHE_DIR nor HOME is set.\n");
  const auto [entries, bytes] = cache.usage();
  const auto megabytes = [](int64_t count) { return static_cast<double>(count) / (1 << 20); };
  if (!clears) {
    return show(fmt::format("folder: {}\nkernels: {}\nsize: {:.2f} MB of at most {:.0f} MB\n", cache.folder().string(),
                            entries, megabytes(bytes), megabytes(cache.most_bytes())));
  }
  cache.clear();
  if (const int64_t left = cache.usage().entries; left > 0 && left >= entries)
    throw FileError(cache.folder(), "its kernels cannot be removed");
  show(fmt::format("Removed {} kernels ({:.2f} MB) from {}\n", entries, megabytes(bytes), cache.folder().string()));
}

}  // namespace tiercel
