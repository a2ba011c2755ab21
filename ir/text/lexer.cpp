#include "ir/text/lexer.h"

#include <array>

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {
namespace {

using Kind = Token::Kind;

// Longest first.
constexpr auto kSymbols = std::to_array<std::string_view>(
    {"...", "**=", "//=", "**", "//", "<<", ">>", "==", "!=", "<=", ">=", "+=", "-=", "*=",
     "/=",  "%=",  "&=",  "|=", "^=", "+",  "-",  "*",  "/",  "%",  "@",  "&",  "|",  "^",
     "~",   "<",   ">",   "=",  "(",  ")",  "[",  "]",  ",",  ":",  ".",  "{",  "}"});

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0; }

class Lexer {
 public:
  Lexer(std::string_view source, int first_line) : source_(source), line_(first_line) {
    if (source_.starts_with("\xEF\xBB\xBF")) source_.remove_prefix(3);
  }

  std::vector<Token> run() && {
    while (at_ < source_.size()) {
      const char c = peek();
      if (c == '\n' || c == '\r') {
        end_line();
      } else if (c == '#') {
        while (at_ < source_.size() && peek() != '\n' && peek() != '\r') ++at_;
      } else if (c == ' ' || c == '\t' || c == '\f') {
        ++at_;
      } else {
        if (at_line_start()) indent();
        read_token();
      }
    }
    if (!at_line_start()) add(Kind::Newline, "", at_);
    for (; indents_.size() > 1; indents_.pop_back()) add(Kind::Dedent, "", at_);
    add(Kind::End, "", at_);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0'; }
  bool at_line_start() const { return tokens_.empty() || tokens_.back().kind == Kind::Newline; }

  int column_of(size_t place) {
    for (; counted_ < place; ++counted_) column_ += static_cast<int>((source_[counted_] & 0xC0) != 0x80);
    return column_;
  }

  void add(Kind kind, std::string text, size_t start) {
    tokens_.push_back({kind, std::move(text), line_, column_of(start)});
  }

  void end_line() {
    if (brackets_ <= 0 && !at_line_start()) add(Kind::Newline, "", at_);
    at_ += peek() == '\r' && peek(1) == '\n' ? 2 : 1;
    ++line_;
    line_start_ = counted_ = at_;
    column_ = 1;
  }

  void indent() {
    int64_t width = 0;
    for (const char c : source_.substr(line_start_, at_ - line_start_))
      width = c == '\t' ? width / 8 * 8 + 8 : width + 1;
    if (width > indents_.back()) {
      indents_.push_back(width);
      add(Kind::Indent, "", at_);
    }
    for (; width < indents_.back(); indents_.pop_back()) add(Kind::Dedent, "", at_);
    if (width != indents_.back()) syntax_error(line_, column_of(at_), "the indentation matches no outer level");
  }

  void read_token() {
    const size_t start = at_;
    const auto taken = [&] { return std::string(source_.substr(start, at_ - start)); };
    if (starts_name(peek())) {
      while (starts_name(peek()) || is_digit(peek())) ++at_;
      return add(Kind::Name, taken(), start);
    }
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      for (; is_digit(peek()) || starts_name(peek()) || peek() == '.'; ++at_) {
        if ((peek() == 'e' || peek() == 'E') && (peek(1) == '+' || peek(1) == '-')) ++at_;
      }
      return add(Kind::Number, taken(), start);
    }
    if (peek() == '"' || peek() == '\'') {
      add(Kind::String, "", start);
      tokens_.back().text = read_string();
      return;
    }
    for (const std::string_view symbol : kSymbols) {
      if (!source_.substr(at_).starts_with(symbol)) continue;
      brackets_ += static_cast<int>(symbol == "(" || symbol == "[" || symbol == "{");
      brackets_ -= static_cast<int>(symbol == ")" || symbol == "]" || symbol == "}");
      at_ += symbol.size();
      return add(Kind::Symbol, taken(), start);
    }
    syntax_error(line_, column_of(at_),
                 peek() > ' ' ? fmt::format("unexpected character '{}'", peek())
                              : "unexpected control character; is this text?");
  }

  std::string read_string() {
    const std::string quote(peek(1) == peek() && peek(2) == peek() ? 3 : 1, peek());
    std::string value;
    for (at_ += quote.size(); !source_.substr(at_).starts_with(quote); ++at_) {
      if (at_ >= source_.size() || (quote.size() == 1 && (peek() == '\n' || peek() == '\r'))) {
        syntax_error(tokens_.back().line, tokens_.back().column, "the string does not end");
      }
      if (peek() == '\n') ++line_;
      const size_t escape = peek() == '\\' ? std::string_view("nrt\\\"'").find(peek(1)) : std::string_view::npos;
      value += escape == std::string_view::npos ? peek() : std::string_view("\n\r\t\\\"'")[escape];
      if (escape != std::string_view::npos) ++at_;
    }
    at_ += quote.size();
    return value;
  }

  std::string_view source_;
  size_t at_ = 0, line_start_ = 0, counted_ = 0;
  int line_, column_ = 1, brackets_ = 0;
  std::vector<int64_t> indents_ = {0};
  std::vector<Token> tokens_;
};

}  // namespace

void syntax_error(int line, int column, std::string_view message) {
  fail(ErrorKind::Syntax, "line {}, column {}: {}", line, column, message);
}

std::vector<Token> tokenize(std::string_view source, int first_line) {
  if (source.size() > limits::kLongestText)
    syntax_error(
        first_line, 1,
        fmt::format("the text has {} bytes, and the limit is {} MiB", source.size(), limits::kLongestText >> 20));
  return Lexer(source, first_line).run();
}

}  // namespace tiercel
