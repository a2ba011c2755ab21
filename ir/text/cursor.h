// A place in the tokens, for the parsers of statements and of expressions.
#pragma once

#include <functional>
#include <optional>

#include "ir/text/lexer.h"

namespace tiercel {

class Cursor {
 public:
  explicit Cursor(std::string_view source, int first_line = 1) : tokens_(tokenize(source, first_line)) {}

  size_t place() const { return at_; }
  void seek(size_t place) { at_ = place; }

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  bool is(std::string_view text, size_t ahead = 0) const {
    return peek(ahead).kind != Token::Kind::String && peek(ahead).text == text;
  }
  bool accept(std::string_view text) { return is(text) && ++at_ != 0; }
  const Token& next() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  void expect(std::string_view text);
  const Token& take(Token::Kind kind, std::string_view wanted);
  [[noreturn]] void unexpected(std::string_view wanted) const;

  // Returns whether there was a comma.
  bool comma_separated(std::string_view closer, const std::function<void()>& item);
  // The place of the next of these tokens that is in this line, and inside just the brackets that the cursor is in.
  std::optional<size_t> find(std::initializer_list<std::string_view> texts) const;

  // Bounds the parsers' recursion.
  class Nested {
   public:
    explicit Nested(Cursor& cursor);
    ~Nested() { --cursor_.depth_; }

   private:
    Cursor& cursor_;
  };

 private:
  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

[[noreturn]] void reject(const Token& token, std::string_view message);

}  // namespace tiercel
