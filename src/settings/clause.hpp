#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What `verbena run` is told on its command line reaches the library through the environment, in the same
// words. So both read it with this code, and the command can refuse a mistake before it runs anything.
namespace verbena::settings {

/// What is between the clauses in a variable. It needs no quotes in a shell.
inline constexpr char clause_separator = '+';

/// `KIND[,KEY[=VALUE]...]`. Spaces around the parts, and the case of kinds and keys, do not matter. Every
/// call throws Errc::invalid_argument for a mistake, and says what would be right.
class Clause {
 public:
  struct Pair {
    std::string key;
    std::string value;
  };

  /// `what` is the word for it in errors, such as "device".
  Clause(std::string_view what, std::string_view text);

  [[nodiscard]] const std::string& kind() const noexcept { return kind_; }
  [[nodiscard]] const std::vector<Pair>& pairs() const noexcept { return pairs_; }

  [[noreturn]] void refuse(std::string_view why) const;
  /// Where `word` is among `choices`. `role` says what it is meant to be, such as "kind".
  [[nodiscard]] std::size_t choose(std::string_view role, std::string_view word,
                                   std::span<const std::string_view> choices) const;
  /// A whole number, in decimal or with 0x.
  [[nodiscard]] std::uint64_t number(const Pair& pair, std::uint64_t least, std::uint64_t most) const;

 private:
  std::string operation_;
  std::string kind_;
  std::vector<Pair> pairs_;
};

/// The parts of `text` between each `separator`, trimmed. Empty ones are left out.
std::vector<std::string_view> split(std::string_view text, char separator);
/// The value of a variable that holds `clauses`.
std::string join_clauses(std::span<const std::string> clauses);

}  // namespace verbena::settings
