#pragma once

#include <array>
#include <optional>
#include <string>

#include "provider/software/queue_pair/terms.hpp"
#include "provider/software/session/host.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::software {

/// The private data of the MPA request with which one queue pair dials another on some other host.
struct LinkCall {
  QueuePairAddress caller{};
  std::uint32_t callee = 0;
  PathTerms path{};            ///< The caller's.
  std::uint64_t link = 0;      ///< A random name for the link that is to be.
  std::uint64_t previous = 0;  ///< That of the latest link between these two, which only they know.

  [[nodiscard]] PrivateData encode() const;
  static std::optional<LinkCall> decode(const PrivateData& data) noexcept;
};

/// The private data of the reply that accepts a LinkCall.
struct LinkAnswer {
  PathTerms path{};  ///< The callee's. It may not know yet which PSN it will send.

  [[nodiscard]] PrivateData encode() const;
  static LinkAnswer decode(const PrivateData& data) noexcept;
};

/// The private data of the rejection of a LinkCall.
struct LinkRefusal {
  enum class Cause : std::uint8_t { other_release, no_queue_pair, not_ready, wrong_psn, is_linked, crossed };

  Cause cause = Cause::other_release;
  std::uint32_t expected_psn = 0;

  [[nodiscard]] PrivateData encode() const;
  static LinkRefusal decode(const PrivateData& data) noexcept;
  /// For a caller that has sent `first_psn`.
  [[nodiscard]] std::string explain(std::uint32_t first_psn = 0) const;
};

}  // namespace verbena::software
