#include "runtime/shell/shell.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "ir/text/lexer.h"
#include "runtime/profile/tables.h"
#include "runtime/shell/printing.h"
#include "runtime/system/interruption.h"

namespace tiercel {
namespace {

enum class Openness : uint8_t { Closed, InBlock, InBrackets };

Openness openness_of(const std::string& source) {
  std::vector<Token> tokens;
  try {
    tokens = tokenize(source);
  } catch (const Error&) {
    // The rest of a faulty block must not run on its own.
    return source.find('\n') + 1 < source.size() ? Openness::InBlock : Openness::Closed;
  }
  int depth = 0;
  bool has_block = tokens.front().kind == Token::Kind::Name && tokens.front().text == "if";
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (tokens[i].kind != Token::Kind::Symbol) continue;
    depth += static_cast<int>(tokens[i].text.find_first_of("([{") == 0) -
             static_cast<int>(tokens[i].text.find_first_of(")]}") == 0);
    has_block = has_block || (depth == 0 && tokens[i].text == ":" && tokens[i + 1].kind == Token::Kind::Newline);
  }
  return depth > 0 ? Openness::InBrackets : has_block ? Openness::InBlock : Openness::Closed;
}

bool starts_with_word(std::string_view line, std::string_view word) {
  return line.starts_with(word) &&
         (line.size() == word.size() || std::string_view(" \t:(").find(line[word.size()]) != std::string_view::npos);
}

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }
bool is_command(std::string_view line) { return !is_blank(line) && line[line.find_first_not_of(" \t")] == ':'; }

bool continues_block(std::string_view line) {
  return line.find_first_of(" \t#") == 0 || starts_with_word(line, "else") || starts_with_word(line, "elif");
}

Session::Print made_printable(Session::Print print) {
  return [print = std::move(print)](const std::string& text) { print(printable(text)); };
}

}  // namespace

Shell::Shell(Host& host, Options options, Output output, std::shared_ptr<Object> variables)
    : output_(std::move(output)),
      session_(host, std::move(options), variables ? std::move(variables) : host.make(ObjectKind::Dict),
               made_printable(output_.result)),
      commands_(session_) {}

bool Shell::feed(std::string line) {
  has_ended_ = false;
  line.erase(line.find_last_not_of("\r\n") + 1);
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  // A command ends even a bracket that was left open, which is then an error.
  const bool is_known_command = std::ranges::count(Commands::names(), line.substr(0, line.find(' '))) > 0;
  const bool ends_block = is_blank(line) ? is_interactive_ : !continues_block(line);
  if (!pending_.empty() && (is_known_command || (ends_block && openness_of(pending_) == Openness::InBlock)))
    run_pending();
  lines_.push_back(line);
  if (has_ended_ || (pending_.empty() && is_blank(line))) return !has_ended_;
  const bool is_first = pending_.empty();
  if (is_first) pending_line_ = static_cast<int>(lines_.size());
  pending_ += line + "\n";
  // An indented line cannot end a `def`, so a long one is not read again for each of its lines.
  if (!is_first && continues_block(line) && starts_with_word(pending_, "def") &&
      lines_[pending_line_ - 1].ends_with("):"))
    return true;
  if ((is_first && is_command(line)) || openness_of(pending_) == Openness::Closed) run_pending();
  return !has_ended_;
}

void Shell::finish() {
  if (!pending_.empty()) run_pending();
}

void Shell::run_pending() {
  try {
    const Interruptible interruptible;
    execute(std::exchange(pending_, {}), pending_line_);
  } catch (const Error& error) {
    has_ended_ = error.kind() == ErrorKind::Interrupt && !is_interactive_;
    if (error.kind() == ErrorKind::Interrupt && is_interactive_) output_.error("\n");  // after the terminal's ^C
    show_error(error.what());
  } catch (const std::bad_alloc&) {
    show_error("out of memory");
  } catch (const std::exception& error) {
    show_error(output_.message_of(error));
  }
}

void Shell::execute(const std::string& source, int first_line) {
  const std::string line = source.substr(0, source.size() - 1);
  const bool is_variable = session_.variables().find(Access::Item, line).has_value();
  if (is_command(line)) {
    has_ended_ = !commands_.run(line, first_line);
  } else if (!is_variable &&
             (line == "help" || line == "exit" || line == "quit" || line == "exit()" || line == "quit()")) {
    has_ended_ = !commands_.run(line == "help" ? ":help" : ":quit", first_line);
  } else if (!is_variable && session_.functions().contains(line)) {
    session_.print(signature_of(*session_.functions().at(line), line) + "\n");
  } else if (starts_with_word(line, "def")) {
    session_.define_text(source, first_line);
  } else if (const Value value = session_.run(*session_.prepare(source, first_line));
             !std::get_if<None>(value.literal())) {
    session_.print(repr(value) + "\n");
  }
}

void Shell::show_error(const std::string& message) {
  ++errors_;
  std::string text = "error: " + message + "\n";
  size_t number = 0, column = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the numbers are the lexer's own
  if (std::sscanf(message.c_str(), "line %zu, column %zu", &number, &column) == 2 && number - 1 < lines_.size()) {
    std::string margin;
    for (const char c : lines_[number - 1]) {
      if ((c & 0xC0) != 0x80 && margin.size() + 1 < column) margin += c == '\t' ? c : ' ';
    }
    text += fmt::format("    {}\n    {}^\n", lines_[number - 1], margin);
  }
  output_.error(printable(text));
}

}  // namespace tiercel
