// Figures, places and lines as a profile writes them.
#pragma once

#include <string>
#include <string_view>

namespace tiercel {

// Three digits or more, and never an exponent.
std::string figure(double value);
// With its unit.
std::string time_text(double milliseconds);
std::string percentage(double part, double whole);
// In billions a second.
std::string rate(double amount, double milliseconds);

// "path/file.py:12 (code)" without its folders.
std::string without_folders(std::string source);
// A module's path and a source line, either of which may be empty.
std::string place_text(const std::string& module, const std::string& source);
// With a star for each number, so that texts which differ only in a size, a layer or an address are equal.
std::string without_numbers(std::string_view text);

// In a terminal's columns, of which a Chinese character takes two.
size_t width_of(std::string_view text);
// One line of at most that width, which ends in dots if the text was longer.
std::string clipped(std::string_view text, size_t width);

}  // namespace tiercel
