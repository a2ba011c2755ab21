// Errors. A user's mistake, a gap in Tiercel and a bug in Tiercel are three different things.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace tiercel {

// Front ends map these onto their own exception types.
enum class ErrorKind {
  Runtime,
  Index,
  Key,
  Attribute,
  Type,
  Value,
  ZeroDivision,
  Assertion,
  Syntax,
  Memory,
  Interrupt,
  Internal
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A valid use of an op that Tiercel does not implement. A host that has the op runs it instead.
class Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& what) : Error(ErrorKind::Runtime, what) {}
};

// An operation on one of the host's objects that runs code of the host's, such as a property. It is no tensor op, and
// the host does it there and then.
class HostAccess : public Unsupported {
 public:
  HostAccess(const std::string& what, bool stores) : Unsupported(what), stores_(stores) {}
  bool stores() const { return stores_; }

 private:
  bool stores_;
};

// A file that cannot be read or written, or does not hold what it should.
class FileError : public Error {
 public:
  // `code` is errno's, if the system refused.
  FileError(const std::string& path, std::string_view cause, int code = 0)
      : Error(ErrorKind::Value, fmt::format("{}: {}", path, cause)), path_(path), code_(code) {}
  const std::string& path() const { return path_; }
  int code() const { return code_; }

 private:
  std::string path_;
  int code_;
};

template <typename... Ts>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Ts...> format, Ts&&... values) {
  throw Error(kind, fmt::format(format, std::forward<Ts>(values)...));
}

template <typename... Ts>
[[noreturn]] void fail(fmt::format_string<Ts...> format, Ts&&... values) {
  throw Error(ErrorKind::Runtime, fmt::format(format, std::forward<Ts>(values)...));
}

[[noreturn]] inline void bug(std::string_view what) {
  throw Error(ErrorKind::Internal, "internal error in Tiercel: " + std::string(what));
}

}  // namespace tiercel
