// Stands in for libFuzzer, so that a target also runs as the product's own compiler built it: PROGRAM FIRST COUNT.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size);

namespace {

constexpr unsigned kMostSeconds = 60;
constexpr rlim_t kMostBytes = rlim_t{4} << 30;

// Up to half of the bytes are zeros, which stand for the most plausible choices. The first two choose what to try.
std::string input_of(int64_t seed) {
  std::mt19937_64 random(seed);
  const uint64_t zeros_in_six = random() % 4;
  std::string bytes(120, '\0');
  for (size_t place = 0; place < bytes.size(); ++place) {
    if (place < 2 || random() % 6 >= zeros_in_six) bytes[place] = static_cast<char>(random());
  }
  return bytes;
}

[[noreturn]] void run_from(int64_t& seed, int64_t end) {
  const rlimit memory{kMostBytes, kMostBytes};
  setrlimit(RLIMIT_DATA, &memory);
  for (; seed < end; ++seed) {
    alarm(kMostSeconds);
    const std::string input = input_of(seed);
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  _exit(0);
}

}  // namespace

// A child does the work, so that the run goes on after a crash.
int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("give the first seed and a count");
  void* shared = mmap(nullptr, sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int64_t& seed = *static_cast<int64_t*>(shared) = std::stoll(words[1]);
  int faults = 0;
  for (const int64_t end = seed + std::stoll(words[2]); seed < end; ++seed) {
    if (fork() == 0) run_from(seed, end);
    if (int status = 0; wait(&status) > 0 && status == 0) break;
    fmt::print(stderr, "seed {} failed\n", seed);
    ++faults;
  }
  return static_cast<int>(faults > 0);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
