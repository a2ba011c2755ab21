#include "runtime/shell/command_line.h"

#include <CLI/CLI.hpp>
#include <clocale>
#include <cstring>

#include "runtime/profile/report.h"
#include "runtime/profile/tables.h"
#include "runtime/shell/tasks.h"

namespace tiercel {
namespace {

constexpr int kFailed = 1, kMisused = 2;
constexpr int64_t kProfiledCalls = 20;

constexpr const char* kExitCodes =
    "Exit codes: 0 for success, 1 if a file or a run failed, and 2 for a mistake in the arguments.";
constexpr const char* kInputs =
    "Inputs:\n"
    "  -i x=x.npy              a tensor, in either order and either endianness\n"
    "  -i x=all.safetensors    the tensor named x, or the only one\n"
    "  -i n=3                  a number\n"
    "  -i all.safetensors      each tensor, for the input of its name\n"
    "  -i x.npy                the first input that has no value yet\n"
    "An input inside a dict or a tuple is named by its path, as in batch.ids.0. With no -i, the inputs are\n"
    "seeded random ones of the declared sizes.\n\n";

void add_engine_options(CLI::App& command, Request& request) {
  command.add_option("--tier", request.tier, "Of each call after the first, which is interpreted (default: auto)")
      ->check(CLI::IsMember({"auto", "interpreter", "baseline", "optimized"}));
  command
      .add_option("--threads", request.threads, "For kernels (default: OMP_NUM_THREADS, or the cores that it may use)")
      ->check(CLI::Range(1, 1024));
  command.add_option("--device", request.device, "Where every tensor is: cpu, cuda or cuda:N (default: cpu)");
  command.add_flag("--tf32", request.allows_tf32, "On a GPU, let float32 products and convolutions round to TF32");
}

CLI::App& add_model_command(CLI::App& app, const char* name, const char* purpose, Request& request) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.add_option("FILE", request.file, "A .pt2 file from torch.export.save, or a .tir file")->required();
  command.add_option("-i,--input", request.inputs, "An input; see below")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  add_engine_options(command, request);
  command.add_flag_callback(
      "--no-freeze", [&] { request.freezes = false; }, "Keep no prepared copies of weights: slower, in less memory");
  command.footer(std::string(kInputs) + kExitCodes);
  return command;
}

void add_repeat(CLI::App& command, Request& request, const std::string& purpose) {
  command.add_option("--repeat", request.repeat, purpose)
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));
}

int complain(const std::string& message, int code) {
  fmt::print(stderr, "tiercel: {}\n", printable(message));
  return code;
}

int run_command(int argc, char** argv) {
  CLI::App app("Runs tensor programs, and shows how they run. `tiercel COMMAND --help` says more.", "tiercel");
  app.set_version_flag("--version", "tiercel " TIERCEL_VERSION);
  app.require_subcommand(0, 1)->footer(kExitCodes);
  Request request;

  CLI::App& run = add_model_command(app, "run", "Call a model, and print or save its outputs", request);
  run.add_option("-o,--output", request.output,
                 "Write DIR/0.npy, DIR/1.npy and so on, or if it ends in .safetensors, that file")
      ->type_name("DIR");
  add_repeat(run, request, "Call it N times on the same tensors, report the time, and keep the last outputs");

  CLI::App& shell =
      *app.add_subcommand("shell", "Make tensors, call functions and look inside them; a pipe gives it a script");
  shell.add_option("FILE", request.file, "A .pt2 or a .tir file to load first");
  add_engine_options(shell, request);
  shell.footer("In the shell, :help lists the commands. A script goes on after an error, and then exits with 1.");

  CLI::App& profile = add_model_command(app, "profile", "Show where a model's time goes, and its top kernels", request);
  add_repeat(profile, request, fmt::format("The calls to make (default: {})", kProfiledCalls));
  profile
      .add_option("--for-threads", request.for_threads, "Also show how evenly the work would divide among this many")
      ->check(CLI::Range(1, 1024));
  profile.add_option("--trace", request.trace, "Also write a Chrome trace, which Perfetto opens")
      ->type_name("out.json");
  profile.add_option("--html", request.html, "Also write a page with a timeline and a roofline plot")
      ->type_name("out.html");

  CLI::App& dump = add_model_command(app, "dump", "Print a model at one stage of compilation", request);
  dump.add_option("--stage", request.stage, "Those after graph need one call, which is made")
      ->required()
      ->check(CLI::IsMember(std::vector<std::string>(kStages.begin(), kStages.end())));

  dump.add_option("--sm", request.architecture, "The GPU architecture of the ptx stage (default: 90)")
      ->check(CLI::Range(50, 999).description(""));

  std::string action;
  CLI::App& cache = *app.add_subcommand(
      "cache", "Show or empty the cache of optimized kernels, in TIERCEL_CACHE_DIR or ~/.cache/tiercel");
  cache.add_option("ACTION", action)->required()->check(CLI::IsMember({"info", "clear"}));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    return complain(fmt::format("{} (see `tiercel {}--help`)", error.what(), command), kMisused);
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kMisused;
  }
  if (profile && profile.count("--repeat") == 0) request.repeat = kProfiledCalls;
  if (run) run_task(request);
  if (profile) profile_task(request);
  if (dump) dump_task(request);
  if (cache) cache_task(action == "clear");
  if (shell && !shell_task(request)) return kFailed;
  return std::fflush(stdout) == 0
             ? 0
             : complain(fmt::format("the output cannot be written: {}", std::strerror(errno)), kFailed);
}

}  // namespace
}  // namespace tiercel

int tiercel_private_command(int argc, char** argv) {
  // The line editor takes only ASCII in the C locale.
  if (const char* locale = std::setlocale(LC_CTYPE, ""); !locale || std::string_view(locale) == "C")
    std::setlocale(LC_CTYPE, "C.UTF-8");
  try {
    return tiercel::run_command(argc, argv);
  } catch (const tiercel::UsageError& error) {
    return tiercel::complain(error.what(), tiercel::kMisused);
  } catch (const std::bad_alloc&) {
    return tiercel::complain("out of memory", tiercel::kFailed);
  } catch (const std::exception& error) {
    return tiercel::complain(error.what(), tiercel::kFailed);
  }
}
