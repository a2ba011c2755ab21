// A shell's commands, which start with a colon.
#pragma once

#include "runtime/profile/profile.h"
#include "runtime/shell/session.h"

namespace tiercel {

class Commands {
 public:
  explicit Commands(Session& session) : session_(session) {}

  static std::vector<std::string> names();

  // `number` is the line's. Returns false for `:quit`.
  bool run(const std::string& line, int number);
  void load(const std::string& path, const std::string& name = {});

 private:
  struct Entry;
  static const std::vector<Entry>& table();

  const Model& function() const;
  std::unique_ptr<Function> expression() const;

  void help();
  void load_named();
  void list();
  void report();
  void tier();
  void time();
  void profile();
  void save();
  void counters();
  void wait();

  Session& session_;
  std::optional<ProfileData> last_profile_;
  // Of the command being run.
  std::string line_, name_, argument_;
  int number_ = 0;
};

}  // namespace tiercel
