#include "ir/text/cursor.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/support/limits.h"

namespace tiercel {
namespace {

using Kind = Token::Kind;

}  // namespace

void reject(const Token& token, std::string_view message) {
  // Editors and web pages put these where a space seems to be, and the lexer takes them for letters.
  for (const auto& [space, name] : {std::pair{"\u00a0", "a no-break space"},
                                    {"\u202f", "a narrow no-break space"},
                                    {"\u200b", "a zero-width space"},
                                    {"\u3000", "an ideographic space"},
                                    {"\ufeff", "a byte order mark"}}) {
    if (token.kind != Kind::String && token.text.find(space) != std::string::npos)
      syntax_error(token.line, token.column, fmt::format("{}; it holds {}", message, name));
  }
  syntax_error(token.line, token.column, message);
}

void Cursor::unexpected(std::string_view wanted) const {
  const Token& token = peek();
  std::string found = token.kind == Kind::Indent ? "an indent" : "the end of the line";
  if (token.kind == Kind::End || token.kind == Kind::Dedent) found = "the end of the block";
  reject(token, fmt::format("expected {}, but found {}", wanted, token.text.empty() ? found : "'" + token.text + "'"));
}

void Cursor::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const Token& Cursor::take(Kind kind, std::string_view wanted) {
  if (peek().kind != kind) unexpected(wanted);
  return next();
}

bool Cursor::comma_separated(std::string_view closer, const std::function<void()>& item) {
  if (const std::optional<size_t> loop = find({"for"}))
    reject(peek(*loop - at_), "there are no comprehensions; write a loop that appends to a list");
  bool comma = false;
  while (!is(closer)) {
    item();
    if (!accept(",")) break;
    comma = true;
  }
  expect(closer);
  return comma;
}

std::optional<size_t> Cursor::find(std::initializer_list<std::string_view> texts) const {
  int depth = 0;
  for (size_t ahead = 0; depth >= 0 && peek(ahead).kind != Kind::Newline && peek(ahead).kind != Kind::End; ++ahead) {
    const auto is_here = [&](std::string_view text) { return is(text, ahead); };
    if (depth == 0 && std::ranges::any_of(texts, is_here)) return at_ + ahead;
    depth += static_cast<int>(is_here("(") || is_here("[") || is_here("{"));
    depth -= static_cast<int>(is_here(")") || is_here("]") || is_here("}"));
  }
  return std::nullopt;
}

Cursor::Nested::Nested(Cursor& cursor) : cursor_(cursor) {
  if (cursor.depth_ == limits::kDeepestText)
    reject(cursor.peek(), fmt::format("expressions or blocks nest more than {} levels deep", limits::kDeepestText));
  ++cursor.depth_;
}

}  // namespace tiercel
