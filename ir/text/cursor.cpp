#include "ir/text/cursor.h"

#include <fmt/core.h>

#include <algorithm>

namespace tiercel {
namespace {

using Kind = Token::Kind;

constexpr int kDeepestNesting = 400;

}  // namespace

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
  if (cursor.depth_ == kDeepestNesting) reject(cursor.peek(), "expressions or blocks nest more than the parser allows");
  ++cursor.depth_;
}

}  // namespace tiercel
