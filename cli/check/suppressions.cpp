#include "check/suppressions.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "console.hpp"
#include "settings/clause.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

bool glob_matches(const std::string& pattern, const std::string& text) {
  return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

/// The whole path, or its last parts.
bool glob_matches_path(const std::string& pattern, const std::string& path) {
  return glob_matches(pattern, path) || glob_matches("*/" + pattern, path);
}

}  // namespace

void Suppressions::read(const std::string& path) {
  std::vector<std::string> kinds;
  for (const supervision::KindTraits& traits : supervision::all_kinds()) {
    kinds.emplace_back(traits.name);
  }
  std::ifstream file(path);
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    line.erase(std::min(line.find('#'), line.size()));
    const std::vector<std::string_view> parts = settings::split(line, ':');
    if (parts.empty()) {
      continue;
    }
    if (parts.size() < 2) {
      throw std::runtime_error(
          fmt::format("{}:{}: expected KIND:PATTERN, as in leak:make_pool", path, number));
    }
    // The pattern may have colons of its own.
    Rule rule{.kind = normalise_name(parts.front()), .place = {parts[1].begin(), parts.back().end()}};
    if (std::ranges::none_of(kinds, [&](const std::string& kind) { return glob_matches(rule.kind, kind); })) {
      throw std::runtime_error(fmt::format("{}:{}: '{}' is no kind of finding; they are {}", path, number,
                                           parts.front(), fmt::join(kinds, ", ")));
    }
    rules_.push_back(std::move(rule));
  }
  if (!file.eof()) {
    throw_errno("read", path);
  }
}

bool Suppressions::cover(const Report::Entry& entry) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    const auto names_frame = [&](const SourceFrame& frame) {
      return glob_matches(rule.place, frame.function) || glob_matches_path(rule.place, frame.file) ||
             glob_matches_path(rule.place, frame.module);
    };
    const auto names_place = [&](const Report::Entry::Place& place) {
      return std::ranges::any_of(place.frames, names_frame);
    };
    return glob_matches(rule.kind, std::string(traits_of(entry.kind).name)) &&
           (rule.place == "*" || std::ranges::any_of(entry.places, names_place));
  });
}

}  // namespace verbena::cli
