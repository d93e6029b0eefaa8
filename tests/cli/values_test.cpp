#include <gtest/gtest.h>

#include <thread>

#include "bench/histogram.hpp"
#include "bench/payload.hpp"
#include "bench/timing.hpp"
#include "peer.hpp"
#include "support/support.hpp"
#include "text.hpp"

namespace verbena::test {
namespace {

std::uint64_t any_size(std::string_view text) { return cli::parse_size(text, 1, 1ULL << 40U); }

TEST(Values, SizesReadAsPeopleTypeThem) {
  for (const char* text : {"4096", "4k", "4K", "4KiB", "4kib", "4Ki", "4KB", " 4 KiB\n", "4096B", "04096"}) {
    EXPECT_EQ(any_size(text), 4096U) << text;
  }
  EXPECT_EQ(any_size("1M"), 1U << 20U);
  EXPECT_EQ(any_size("1.5m"), 3U << 19U);
  EXPECT_EQ(any_size("5G"), 5ULL << 30U);
}

TEST(Values, WhatIsNoSizeIsRefused) {
  for (const char* text : {"", " ", "k", "-1", "0", "4x", "4,096", "1.000", "1.5", "4 096", "0x10", "1e3",
                           "nan", "inf", "4kk", "4ib", "2T", "99999999999999999999999"}) {
    EXPECT_THROW(any_size(text), std::invalid_argument) << text;
  }
}

TEST(Values, NumbersAreDecimalAndInRange) {
  EXPECT_EQ(cli::parse_number(" 010 ", 1, 10), 10U);
  for (const char* text : {"", "0", "11", "-1", "1.0", "1k", "18446744073709551617"}) {
    EXPECT_THROW(cli::parse_number(text, 1, 10), std::invalid_argument) << text;
  }
}

TEST(Values, TimesAreSecondsUnlessTheySayOtherwise) {
  for (const char* text : {"0.5", ".5", "0.5s", "500ms", "500 MS"}) {
    EXPECT_EQ(cli::parse_seconds(text), 500ms) << text;
  }
  for (const char* text : {"", "0", "-1", "0,5", "1d", "nan", "86401"}) {
    EXPECT_THROW(cli::parse_seconds(text), std::invalid_argument) << text;
  }
}

TEST(Values, TimesTakeMinutesAndHours) {
  for (const char* text : {"2m", "2 min", "120sec"}) {
    EXPECT_EQ(cli::parse_seconds(text), 2min) << text;
  }
  EXPECT_EQ(cli::parse_seconds("1.5h"), 90min);
}

TEST(Values, APortAloneIsAnAddress) {
  EXPECT_EQ(cli::parse_address("7502").to_string(), Address(":7502").to_string());
  EXPECT_THROW(cli::parse_address("75020"), std::invalid_argument);
}

TEST(Values, SizesAreShownInBinaryUnits) {
  EXPECT_EQ(cli::format_size(0), "0 B");
  EXPECT_EQ(cli::format_size(1023), "1023 B");
  EXPECT_EQ(cli::format_size(4096), "4 KiB");
  EXPECT_EQ(cli::format_size(3ULL << 29U), "1.50 GiB");
  EXPECT_EQ(cli::format_size(UINT64_MAX), "16.00 EiB");
}

TEST(Values, ControlCharactersAreEscapedAndOtherTextIsKept) {
  EXPECT_EQ(cli::printable("a\nb\033[2J\302\233 größe £"), "a\\x0ab\\x1b[2J\\u009b größe £");
}

TEST(Histogram, PercentilesAreWithinAFifthOfAPercent) {
  for (const std::uint64_t step : {1ULL, 37ULL, 1'000'003ULL, 1ULL << 54U}) {
    cli::Histogram histogram;
    for (std::uint64_t rank = 1000; rank > 0; --rank) {
      histogram.record(rank * step);
    }
    EXPECT_EQ(histogram.max(), 1000 * step);
    for (const double fraction : {0.25, 0.5, 0.99, 1.0}) {
      const double exact = 1000 * fraction * static_cast<double>(step);
      EXPECT_NEAR(static_cast<double>(histogram.percentile(fraction)), exact, exact * 0.002);
    }
  }
}

TEST(Payload, EveryWrongByteAndEveryStaleMessageShows) {
  std::vector<std::byte> message(77);
  cli::write_pattern(message, 5);
  EXPECT_NO_THROW(cli::check_pattern(message, 5));
  EXPECT_THROW(cli::check_pattern(message, 4), std::runtime_error);
  EXPECT_THROW(cli::check_pattern(std::span(message).subspan(8), 5), std::runtime_error);
  for (std::byte& byte : message) {
    byte ^= std::byte{1};
    EXPECT_THROW(cli::check_pattern(message, 5), std::runtime_error);
    byte ^= std::byte{1};
  }
}

TEST(Timing, TheClockRunsUntilTheReceiverHasEverything) {
  int settled = 0;
  std::uint64_t measured_steps = 0;
  const cli::Measurement result = cli::time_throughput(
      1ms, 7, [&] { measured_steps += settled == 1 ? 1 : 0; },
      [&] { std::this_thread::sleep_for(++settled == 2 ? 20ms : 0ms); });
  EXPECT_EQ(settled, 2);
  EXPECT_EQ(result.messages, 7 * measured_steps);
  EXPECT_GE(result.elapsed, 21ms);
}

TEST(Timing, EveryRoundIsFinishedAndAPingPongCountsTwice) {
  int under_way = 0;
  const cli::Measurement result = cli::time_latency(
      10ms, 2, [&] { EXPECT_EQ(under_way++, 0); },
      [&] {
        std::this_thread::sleep_for(200us);
        --under_way;
      });
  EXPECT_EQ(under_way, 0);
  EXPECT_EQ(result.messages % 2, 0U);
  EXPECT_GE(result.latency->p50, 99'000);
  EXPECT_NEAR(result.latency->mean * static_cast<double>(result.messages), result.elapsed.count() * 1e9, 1);
}

}  // namespace
}  // namespace verbena::test
