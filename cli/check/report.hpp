#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "check/symbols.hpp"
#include "supervision/finding.hpp"

namespace verbena::cli {

/// What `verbena run --check` has found.
struct Report {
  /// All the findings of one kind from one place in the source.
  struct Entry {
    struct Place {
      std::string label;
      std::vector<SourceFrame> frames;

      /// The innermost few.
      [[nodiscard]] std::string to_string() const;
    };

    supervision::Kind kind;
    std::string headline;
    std::uint64_t count;
    std::string detail;  // These two are of the first.
    std::vector<Place> places;

    [[nodiscard]] bool is_error() const noexcept { return traits_of(kind).is_error; }
    /// Several lines, each with its newline.
    [[nodiscard]] std::string to_string() const;
  };

  [[nodiscard]] std::size_t errors() const noexcept;
  [[nodiscard]] std::size_t notes() const noexcept { return entries.size() - errors(); }
  /// The notes, then a line for each error, since much may have been printed after it, and the totals.
  [[nodiscard]] std::string closing_lines() const;

  std::vector<Entry> entries;
  std::size_t suppressed = 0;
  std::size_t processes = 0;  // That have opened a device.
};

}  // namespace verbena::cli
