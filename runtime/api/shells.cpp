// A shell inside another program.
#include <ranges>

#include "runtime/api/boundary.h"
#include "runtime/shell/terminal.h"

using namespace tiercel;
using namespace tiercel::api;

struct tiercel_shell {
  explicit tiercel_shell(const Settings& settings)
      : host(settings.threads), shell(host, settings.options, {sink(false), sink(true)}) {}

  Session::Print sink(bool is_error) {
    return [this, is_error](const std::string& text) {
      if (is_error) last_error = text.substr(0, text.find('\n'));
      is_captured ? void(output += text) : (is_error ? standard_output().error : standard_output().result)(text);
    };
  }

  NativeHost host;
  Shell shell;
  std::vector<std::shared_ptr<Model>> models;  // `:tier` makes new ones, which use the hosts of these
  bool is_captured = false;
  std::string output, last_error;
};

tiercel_status tiercel_shell_create(const char* options, tiercel_shell** shell) {
  return guarded(TIERCEL_ERROR_LOAD, [&] {
    required(shell, "shell") = nullptr;
    *shell = new tiercel_shell(Settings(options));
  });
}

void tiercel_shell_free(tiercel_shell* shell) { delete shell; }

tiercel_status tiercel_shell_add_model(tiercel_shell* shell, const char* name, tiercel_model* model) {
  return guarded(TIERCEL_ERROR_INTERNAL, [&] {
    const std::shared_ptr<Model> shared = model_of(required(model, "model"));
    if (const Device device = required(shell, "shell").shell.session().device(); device != shared->device())
      throw Misuse(fmt::format("the model is on {}, and the shell on {}", name_of(shared->device()), name_of(device)));
    shell->models.push_back(shared);
    shell->shell.session().define(&required(name, "name"), shared);
  });
}

tiercel_status tiercel_shell_add_tensor(tiercel_shell* shell, const char* name, const DLTensor* tensor) {
  return guarded(TIERCEL_ERROR_INTERNAL, [&] {
    const std::string key = &required(name, "name");
    Session& session = required(shell, "shell").shell.session();
    session.variables().store(Access::Item, key, {borrowed(required(tensor, "tensor"), key, session.device())});
  });
}

tiercel_status tiercel_shell_execute(tiercel_shell* shell, const char* script, const char** output) {
  if (output) *output = nullptr;
  return guarded(TIERCEL_ERROR_RUN, [&] {
    Shell& inner = required(shell, "shell").shell;
    const std::string text = &required(script, "script");  // it may be the last output
    const int errors = inner.errors();
    shell->is_captured = true;
    shell->output.clear();
    inner.set_interactive(false);
    for (const auto line : std::views::split(text, '\n')) {
      if (!inner.feed({line.begin(), line.end()})) break;
    }
    inner.finish();
    if (output) *output = shell->output.c_str();
    if (inner.errors() > errors) fail("{}", shell->last_error);
  });
}

tiercel_status tiercel_shell_interact(tiercel_shell* shell) {
  return guarded(TIERCEL_ERROR_RUN, [&] {
    required(shell, "shell").is_captured = false;
    if (!converse(shell->shell)) fail("{}", shell->last_error);
  });
}
