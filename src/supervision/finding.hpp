#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "supervision/record.hpp"

// What the checker in a process and `verbena run --check` say to each other.
namespace verbena::supervision {

/// Set in a job that is to be checked.
inline constexpr const char* check_variable = "VERBENA_CHECK";

/// The one field of the record by which a process says that it has opened a device.
inline constexpr std::string_view opened_topic = "opened";

enum class Kind : std::uint8_t {
  source_changed,
  target_changed,
  missing_fence,
  overlapping_targets,
  region_in_use,
  memory_in_use,
  stale_registration,
  nothing_signaled,
  queue_overrun,
  too_many_reads,
  unacknowledged_events,
  nothing_armed,
  invalid_post,
  failed_request,
  refused_request,
  no_device,
  leak,
  small_completion_queue,
  late_receive,
  missed_completion,
  locked_memory,
  unrequested_space,
};

struct KindTraits {
  std::string_view name;
  bool is_error;              // Otherwise it is a note.
  std::string_view headline;  // "{}" stands for the opcode of the finding.
  std::string_view remedy;
};

/// In the order of Kind.
std::span<const KindTraits> all_kinds() noexcept;
inline const KindTraits& traits_of(Kind kind) noexcept { return all_kinds()[static_cast<std::size_t>(kind)]; }
std::optional<Kind> kind_named(std::string_view name) noexcept;

/// A return address, in terms that outlive the process.
struct CodeAddress {
  std::string module;    // The path of the program or library.
  std::uint64_t offset;  // As the file counts its addresses.
};

struct Finding {
  struct Place {
    std::string label;               // Such as "posted at".
    std::vector<CodeAddress> stack;  // From the innermost call outward.
  };

  Kind kind{};
  std::uint64_t count = 1;  // How often it has happened since the process last sent it.
  std::string opcode{};     // Such as "write", if the headline names it.
  std::string detail{};
  std::vector<Place> places{};  // The first is the one to mend.

  [[nodiscard]] std::string headline() const;
  [[nodiscard]] Record to_record() const;
  /// Empty if the record is anything else.
  static std::optional<Finding> from_record(const Record& record);
};

}  // namespace verbena::supervision
