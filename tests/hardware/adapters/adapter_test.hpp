#pragma once

#include "hardware/double/double.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

/// A suite for the hardware provider, over the double.
class AdapterTest : public VerbsTest {
 protected:
  void SetUp() override {
    if (target().client != Transport::hardware || target().server != Transport::hardware) {
      GTEST_SKIP() << "it needs a hardware target";
    }
    VerbsTest::SetUp();
  }

  /// Connects `client` to a `server` that draws on a shared receive queue, and reports to `completions`.
  SharedReceiveQueue connect_with_shared_receives(bool with_one_completion_queue = false) {
    connect();
    const ProtectionDomain domain = server.domain;
    SharedReceiveQueue pool(domain, {.receives = 8, .elements = 2});
    const CompletionQueue both =
        with_one_completion_queue ? CompletionQueue(domain.device()) : CompletionQueue();
    connect({}, {.domain = domain,
                 .queue = {.send_completions = both, .receive_completions = both, .shared_receives = pool}});
    return pool;
  }

  [[nodiscard]] static bool on_iwarp() {
    return Side::resolve(target(), target().address(7471)).id.capabilities().iwarp_framing;
  }
};

}  // namespace verbena::test

#define REQUIRE_HABIT(name)                                      \
  if (!adapter::has(adapter::Habit::name)) {                     \
    GTEST_SKIP() << "it needs " #name " in VERBENA_TEST_HABITS"; \
  }

#define REQUIRE_IWARP(wanted)                                                   \
  if (on_iwarp() != (wanted)) {                                                 \
    GTEST_SKIP() << "it needs " << ((wanted) ? "iWARP" : "InfiniBand or RoCE"); \
  }
