#include "settings/clause.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace verbena::settings {
namespace {

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char one) { return static_cast<char>(std::tolower(one)); });
  return lower;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const std::string_view part = base::trim(text.substr(0, end)); !part.empty()) {
      parts.push_back(part);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string join_clauses(std::span<const std::string> clauses) {
  return fmt::format("{}", fmt::join(clauses, std::string_view(&clause_separator, 1)));
}

Clause::Clause(std::string_view what, std::string_view text)
    : operation_(fmt::format("read the {} '{}'", what, text)) {
  if (text.find(clause_separator) != std::string_view::npos) {
    refuse(fmt::format("it has a '{}'; give the option once for each {}", clause_separator, what));
  }
  for (const std::string_view part : split(text, ',')) {
    const std::size_t equals = std::min(part.find('='), part.size());
    if (kind_.empty()) {
      kind_ = in_lower_case(part);
      continue;
    }
    Pair pair{.key = in_lower_case(base::trim(part.substr(0, equals))),
              .value = std::string(base::trim(part.substr(std::min(equals + 1, part.size()))))};
    if (std::ranges::count(pairs_, pair.key, &Pair::key) != 0) {
      refuse(fmt::format("it has '{}' twice", pair.key));
    }
    pairs_.push_back(std::move(pair));
  }
}

void Clause::refuse(std::string_view why) const { throw Error(Errc::invalid_argument, operation_, why); }

std::size_t Clause::choose(std::string_view role, std::string_view word,
                           std::span<const std::string_view> choices) const {
  const auto found = std::ranges::find_if(
      choices, [&](std::string_view one) { return base::equals_ignoring_case(one, word); });
  if (found == choices.end()) {
    refuse(fmt::format("'{}' is no {}; there are: {}", word, role, fmt::join(choices, ", ")));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

std::uint64_t Clause::number(const Pair& pair, std::uint64_t least, std::uint64_t most) const {
  const bool is_hexadecimal = pair.value.starts_with("0x") || pair.value.starts_with("0X");
  const char* const end = pair.value.data() + pair.value.size();
  std::uint64_t value = 0;
  const auto [stop, failure] =
      std::from_chars(pair.value.data() + (is_hexadecimal ? 2 : 0), end, value, is_hexadecimal ? 16 : 10);
  if (failure != std::errc() || stop != end || value < least || value > most) {
    refuse(fmt::format("{} is '{}', and must be a whole number from {} to {}", pair.key, pair.value, least,
                       most));
  }
  return value;
}

}  // namespace verbena::settings
