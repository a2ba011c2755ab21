// Splits the text form into tokens, by Python's rules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tiercel {

struct Token {
  enum class Kind { Name, Number, String, Symbol, Newline, Indent, Dedent, End };

  Kind kind;
  std::string text;  // a String's is its value
  int line, column;
};

[[noreturn]] void syntax_error(int line, int column, std::string_view message);

// Accepts a byte-order mark, CRLF and tabs. The last token is End.
std::vector<Token> tokenize(std::string_view source, int first_line = 1);

}  // namespace tiercel
