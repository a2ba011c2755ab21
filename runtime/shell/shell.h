// The shell, apart from any terminal: it takes lines, and gives text.
#pragma once

#include "runtime/shell/colon_commands.h"

namespace tiercel {

class Shell {
 public:
  struct Output {
    Session::Print result, error;
    // Of what the host's own code threw.
    std::function<std::string(const std::exception&)> message_of = &std::exception::what;
  };

  // With no variables given, it starts with none.
  Shell(Host& host, Options options, Output output, std::shared_ptr<Object> variables = nullptr);

  Session& session() { return session_; }
  // As `:load` does, but it raises.
  void load(const std::string& path) { commands_.load(path); }

  // At a terminal, an empty line ends a block, and Ctrl-C stops only the running call. In a script, a block goes on for
  // as long as it is indented, and Ctrl-C stops the rest too.
  void set_interactive(bool is_interactive) { is_interactive_ = is_interactive; }
  std::string_view prompt() const { return pending_.empty() ? ">>> " : "... "; }

  // Runs whatever the line completes. Errors are shown, and not raised. Returns false once the shell is to end.
  bool feed(std::string line);
  // Runs what is still open, at the end of the input.
  void finish();
  void cancel() { pending_.clear(); }

  int errors() const { return errors_; }

 private:
  void run_pending();
  void execute(const std::string& source, int first_line);
  void show_error(const std::string& message);

  Output output_;
  Session session_;
  Commands commands_;
  bool is_interactive_ = false, has_ended_ = false;
  std::vector<std::string> lines_;  // all so far, since an error may point into an earlier `def`
  std::string pending_;
  int pending_line_ = 0, errors_ = 0;
};

constexpr std::string_view kShellGreeting = "Tiercel's shell. Type :help for help, and Ctrl-D to leave.\n";

}  // namespace tiercel
