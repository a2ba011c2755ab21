#include "runtime/profile/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tiercel {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::string_view take_character(std::string_view& text) {
  const std::string_view character(text.begin(), std::find_if(text.begin() + 1, text.end(), starts_character));
  text.remove_prefix(character.size());
  return character;
}

// fmt tells a character's width only by how much it pads it.
size_t columns_of(std::string_view character) {
  return character.size() == 1 ? 1 : 2 - (fmt::formatted_size("{:2}", character) - character.size());
}

}  // namespace

std::string figure(double value) {
  const int decimals = value > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 5) : 0;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string time_text(double milliseconds) {
  return milliseconds < 1e3 ? figure(milliseconds) + " ms" : figure(milliseconds / 1e3) + " s";
}

std::string percentage(double part, double whole) { return fmt::format("{:.1f}%", whole > 0 ? 100 * part / whole : 0); }

std::string rate(double amount, double milliseconds) {
  return fmt::format("{:.1f}", milliseconds > 0 ? amount / milliseconds / 1e6 : 0);
}

std::string without_folders(std::string source) {
  if (source.starts_with("line ")) return source;
  return source.erase(0, source.substr(0, source.find(':')).rfind('/') + 1);
}

std::string place_text(const std::string& module, const std::string& source) {
  // A Sequential's layers have only numbers for names.
  const bool is_numbered = module.find_first_of("0123456789*") == 0;
  return fmt::format("{}{}{}{}", is_numbered ? "module " : "", module, module.empty() || source.empty() ? "" : ", ",
                     without_folders(source));
}

std::string without_numbers(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789", kOfAddress = "0123456789abcdefx";
  std::string rest;
  while (true) {
    const size_t number = text.find_first_of(kDigits);
    rest += text.substr(0, number);
    if (number == std::string_view::npos) return rest;
    rest += '*';
    text.remove_prefix(number);
    text.remove_prefix(std::min(text.find_first_not_of(text.starts_with("0x") ? kOfAddress : kDigits), text.size()));
  }
}

size_t width_of(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) width += columns_of(take_character(text));
  return width;
}

std::string clipped(std::string_view text, size_t width) {
  constexpr std::string_view kDots = "...";
  const bool fits = width_of(text) <= width;
  size_t room = fits ? width : width - std::min(width, kDots.size());
  std::string line;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const size_t columns = columns_of(character);
    if (columns > room) break;
    room -= columns;
    line += character == "\n" || character == "\t" ? " " : character;
  }
  return fits ? line : line.append(kDots);
}

}  // namespace tiercel
