#pragma once

#include <iosfwd>
#include <optional>

#include "support/support.hpp"
#include "support/verbs/side.hpp"

namespace verbena {

// For GoogleTest's messages.
void PrintTo(const WorkCompletion& completion, std::ostream* out);
void PrintTo(CompletionStatus status, std::ostream* out);
void PrintTo(EventType type, std::ostream* out);

}  // namespace verbena

namespace verbena::test {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// What a completion is expected to say: `EXPECT_EQ(client.next_send(), succeeded(1))`.
struct Report {
  std::uint64_t id;
  CompletionStatus status;

  bool operator==(const WorkCompletion& completion) const {
    return completion.id() == id && counts_as(completion.status(), status);
  }
};

void PrintTo(const Report& report, std::ostream* out);

inline Report succeeded(std::uint64_t id) { return {id, CompletionStatus::success}; }
inline Report flushed(std::uint64_t id) { return {id, CompletionStatus::flushed}; }
inline Report failed(std::uint64_t id, CompletionStatus status) { return {id, status}; }

/// Whether `queue` reports nothing for a moment.
::testing::AssertionResult stays_empty(const CompletionQueue& queue);

/// Whether `request` fails at the peer with `status`, and takes the queue pair of `side` with it. Plain iWARP
/// reports a send or write once it has left, and its adapters may flush a request that the peer turned down,
/// so there the failed queue pair can be the only sign.
::testing::AssertionResult is_refused(const Side& side, const SendRequest& request, CompletionStatus status);

/// A suite with two ends in this process.
class VerbsTest : public TargetTest {
 protected:
  /// Replaces `client` and `server` with a new pair.
  void connect(const SideOptions& client_options = {}, const SideOptions& server_options = {});
  /// connect() with one kind of memory at both ends.
  void connect(Placement placement) { connect({.placement = placement}, {.placement = placement}); }
  /// Runs `body` on a new pair for each of the four ways to place the two ends' memory.
  void with_every_placement(const std::function<void()>& body);

  Side client;
  Side server;

 private:
  std::optional<::testing::ScopedTrace> trace_;
};

}  // namespace verbena::test

/// Skips a VerbsTest whose connection lacks a field of Capabilities.
#define REQUIRE_CAPABILITY(name)                             \
  if (!client.queue.capabilities().name) {                   \
    GTEST_SKIP() << "this connection does not offer " #name; \
  }

/// Skips a TargetTest of a promise that only the software device makes.
#define REQUIRE_SOFTWARE_DEVICE()                                     \
  if (!target().is_software()) {                                      \
    GTEST_SKIP() << "this is a promise of the software device alone"; \
  }
