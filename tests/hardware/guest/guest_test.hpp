#pragma once

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

inline Target soft_roce() { return Target::parse("rxe=hardware@192.0.2.1"); }
inline Target soft_iwarp() { return Target::parse("siw=hardware@198.51.100.1"); }

/// A suite that uses, or changes, the guest's devices. It runs on both; a target's name is its driver's.
class GuestTest : public VerbsTest {
 protected:
  void SetUp() override {
    if (!in_guest()) {
      GTEST_SKIP() << "it needs the guest: run scripts/test-guest";
    }
  }
  [[nodiscard]] static bool on_iwarp() { return target().name == soft_iwarp().name; }
};

}  // namespace verbena::test

#define VERBENA_ON_BOTH_DRIVERS(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(soft_roce(), soft_iwarp()), \
                           [](const auto& instance) { return instance.param.name; })
