#include "runtime/shell/terminal.h"

#include <histedit.h>
#include <unistd.h>

#include <iostream>

#include "runtime/shell/completion.h"
#include "runtime/shell/history_file.h"
#include "runtime/system/interruption.h"

namespace tiercel {
namespace {

constexpr int kHistoryLines = 1000;
constexpr size_t kMostListed = 120, kListWidth = 80;

void write_to(FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

std::string in_columns(std::span<const std::string> words) {
  const size_t width = std::ranges::max(words, {}, &std::string::size).size() + 2;
  std::string text;
  for (size_t i = 0; i < words.size() && i < kMostListed; ++i)
    text += fmt::format("{}{:{}}", i % std::max<size_t>(kListWidth / width, 1) == 0 ? "\n" : "", words[i], width);
  return text + (words.size() > kMostListed ? fmt::format("\nand {} more\n", words.size() - kMostListed) : "\n");
}

class LineEditor {
 public:
  explicit LineEditor(Shell& shell) : shell_(shell) {
    if (!editor_ || !history_) fail("the terminal cannot be set up");
    history(history_.get(), &event_, H_SETSIZE, kHistoryLines);
    history(history_.get(), &event_, H_SETUNIQUE, 1);
    history(history_.get(), &event_, H_LOAD, history_file_.c_str());
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);
    el_set(editor, EL_HIST, history, history_.get());
    el_set(editor, EL_PROMPT, +[](EditLine* own) { return owner_of(own).shell_.prompt().data(); });
    el_set(
        editor, EL_ADDFN, "complete", "Complete a name",
        +[](EditLine* own, int) noexcept { return owner_of(own).on_tab(); });
    for (const auto& [key, action] : {std::pair{"^I", "complete"},
                                      {"^R", "em-inc-search-prev"},
                                      {"^W", "ed-delete-prev-word"},
                                      {"\\e[3~", "ed-delete-next-char"},
                                      {"\\e[1~", "ed-move-to-beg"},
                                      {"\\e[4~", "ed-move-to-end"},
                                      {"\\e[1;5C", "em-next-word"},
                                      {"\\e[1;5D", "ed-prev-word"}}) {
      el_set(editor, EL_BIND, key, action, nullptr);
    }
    el_source(editor, nullptr);
  }

  // Nothing at the end of the input. Ctrl-C drops what has been typed.
  std::optional<std::string> read() {
    while (true) {
      const Interruptible interruptible;
      int count = 0;
      if (const char* typed = el_gets(editor_.get(), &count)) return remembered(typed);
      const bool is_interrupted = StopSignal::of_this_thread().is_raised();
      write_to(stdout, is_interrupted ? "^C\n" : "\n");
      if (!is_interrupted) return std::nullopt;
      shell_.cancel();
    }
  }

 private:
  static LineEditor& owner_of(EditLine* editor) {
    void* owner = nullptr;
    el_get(editor, EL_CLIENTDATA, &owner);
    return *static_cast<LineEditor*>(owner);
  }

  std::string remembered(std::string line) {
    line.erase(line.find_last_not_of("\r\n") + 1);
    if (line.find_first_not_of(' ') == std::string::npos) return line;
    history(history_.get(), &event_, H_ENTER, line.c_str());
    history(history_.get(), &event_, H_SAVE, history_file_.c_str());
    return line;
  }

  unsigned char on_tab() noexcept {
    try {
      return complete_line();
    } catch (const std::exception&) {
      return CC_ERROR;
    }
  }

  unsigned char complete_line() {
    const LineInfo* info = el_line(editor_.get());
    const std::string line(info->buffer, info->cursor);
    if (line.find_first_not_of(' ') == std::string::npos) return insert("    ");
    const auto [start, words] = complete(shell_.session(), line);
    if (words.empty()) return CC_ERROR;
    const std::string shared(words.front().begin(), std::ranges::mismatch(words.front(), words.back()).in1);
    if (shared.size() > line.size() - start) return insert(shared.substr(line.size() - start));
    if (words.size() > 1) write_to(stdout, in_columns(words));
    return words.size() > 1 ? CC_REDISPLAY : CC_NORM;
  }

  unsigned char insert(const std::string& text) {
    return el_insertstr(editor_.get(), text.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  }

  Shell& shell_;
  std::string history_file_ = history_file("history");
  std::unique_ptr<::History, void (*)(::History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("tiercel", stdin, stdout, stderr), el_end};
  HistEvent event_{};
};

}  // namespace

Shell::Output standard_output() { return {std::bind_front(write_to, stdout), std::bind_front(write_to, stderr)}; }

bool converse(Shell& shell) {
  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  const int errors = shell.errors();
  shell.set_interactive(is_interactive);
  if (is_interactive) {
    write_to(stdout, kShellGreeting);
    LineEditor editor(shell);
    for (std::optional<std::string> line; (line = editor.read()) && shell.feed(*line);) {
    }
  } else {
    for (std::string line; std::getline(std::cin, line) && shell.feed(line);) {
    }
  }
  shell.finish();
  return is_interactive || shell.errors() == errors;
}

}  // namespace tiercel
