#pragma once

#include <cstdlib>
#include <string_view>

#include "base/immortal.hpp"

namespace verbena::software {

/// What tests set in the environment, to see that nothing depends on an optimisation.
struct TestSettings {
  static bool is_set(const char* name, std::string_view value) noexcept {
    const char* setting = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read once.
    return setting != nullptr && setting == value;
  }

  bool lease_is_endless = is_set("VERBENA_POLLING_LEASE", "forever");
  bool shortcuts_are_off = is_set("VERBENA_SHORTCUTS", "off");
  bool cross_memory_is_off = is_set("VERBENA_CROSS_MEMORY", "off");
};

inline const TestSettings& test_settings() noexcept { return base::immortal<TestSettings>(); }

}  // namespace verbena::software
