#include "check/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "text.hpp"

namespace verbena::cli {
namespace {

std::string counted(std::uint64_t count, const char* one, const char* several) {
  return fmt::format("{} {}", fmt::group_digits(count), count == 1 ? one : several);
}

}  // namespace

std::string Report::Entry::Place::to_string() const {
  constexpr std::size_t most_shown = 4;
  std::string text;
  for (const SourceFrame& frame : std::span(frames).first(std::min(frames.size(), most_shown))) {
    text += (text.empty() ? "" : ", ") + frame.to_string();
  }
  return text.empty() ? "a thread of the library's" : printable(text);
}

std::string Report::Entry::to_string() const {
  const supervision::KindTraits& traits = traits_of(kind);
  std::string text = fmt::format("verbena {}: {}\n", is_error() ? "error" : "note", printable(headline));
  if (!detail.empty()) {
    text += fmt::format("  {}\n", printable(detail));
  }
  for (const Place& place : places) {
    text += fmt::format("  {:<15} {}\n", printable(place.label), place.to_string());
  }
  if (count > 1) {
    text += fmt::format("  {:<15} {}\n", "seen", counted(count, "time", "times"));
  }
  return text + fmt::format("  {} [{}]\n", traits.remedy, traits.name);
}

std::size_t Report::errors() const noexcept {
  return static_cast<std::size_t>(std::ranges::count_if(entries, &Entry::is_error));
}

std::string Report::closing_lines() const {
  std::string text;
  for (const Entry& entry : entries) {
    text += entry.is_error() ? "" : entry.to_string();
  }
  for (const Entry& entry : entries) {
    if (entry.is_error() && !entry.places.empty()) {
      text += fmt::format("verbena: error{}: {}; {} {}\n",
                          entry.count > 1 ? ", " + counted(entry.count, "time", "times") : "",
                          printable(entry.headline), printable(entry.places.front().label),
                          entry.places.front().to_string());
    }
  }
  text += fmt::format("verbena: {} and {} in {}", counted(errors(), "error", "errors"),
                      counted(notes(), "note", "notes"), counted(processes, "process", "processes"));
  return text + (suppressed != 0 ? fmt::format("; {} suppressed\n", suppressed) : "\n");
}

}  // namespace verbena::cli
