#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string_view>
#include <system_error>

#include "verbena/base/result.hpp"

namespace verbena {

/// Lets GoogleTest show a code in words.
inline void PrintTo(Errc code, std::ostream* out) { *out << make_error_code(code).message(); }

}  // namespace verbena

namespace verbena::test {

/// Whether `call` throws an Error with `code`, whose message contains `text`.
inline ::testing::AssertionResult throws_error(const std::function<void()>& call, std::error_code code,
                                               std::string_view text = {}) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure()
           << "it threw '" << error.what() << "' (" << error.code().message() << ")";
  }
  return ::testing::AssertionFailure() << "it threw nothing";
}

}  // namespace verbena::test

/// `EXPECT_ERROR(expression, code)`, or with a third argument that the message must contain.
#define EXPECT_ERROR(expression, ...) \
  EXPECT_TRUE(::verbena::test::throws_error([&] { static_cast<void>(expression); }, __VA_ARGS__))

/// Expects a data-path Result to be a success, and shows its code if not.
#define EXPECT_OK(result) EXPECT_EQ((result).code(), ::verbena::Errc::none)
/// EXPECT_OK that ends the test.
#define ASSERT_OK(result) ASSERT_EQ((result).code(), ::verbena::Errc::none)
