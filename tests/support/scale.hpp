#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "verbena/base/timeout.hpp"

namespace verbena::test {

// NOLINTNEXTLINE(google-global-names-in-headers): every test writes durations.
using namespace std::chrono_literals;

/// The deadline of every wait that should succeed. Only a hang reaches it, even on a loaded machine.
inline constexpr std::chrono::seconds patience = 30s;

/// How long to watch for something that must not happen.
inline constexpr std::chrono::milliseconds a_moment = 50ms;

/// Whether this build has AddressSanitizer or ThreadSanitizer.
bool under_sanitizer();
/// Whether this build has ThreadSanitizer.
bool under_thread_sanitizer();
/// Whether this is the emulated guest of scripts/rdma-vm.
bool in_guest();

/// A loop's count: `count` natively, a tenth under a sanitizer, a fiftieth in the guest, and at least 1.
std::size_t scaled(std::size_t count);

/// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// `VERBENA_TEST_SEED`, or else a random number. It is printed, so that a failure can be replayed.
std::uint64_t random_seed();

/// Asks about once a millisecond until `condition` holds. For states that raise no event.
[[nodiscard]] bool eventually(const std::function<bool()>& condition, Timeout timeout = patience);

}  // namespace verbena::test
