#include "copy/progress.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "console.hpp"
#include "text.hpp"

namespace verbena::cli::copy {
namespace {

constexpr const char* erase_line = "\r\033[K";

}  // namespace

Progress::Progress(std::uint64_t expected_size) : expected_size_(expected_size), visible_(has_terminal()) {}

Progress::~Progress() {
  if (visible_) {
    std::fputs(erase_line, stderr);
  }
}

void Progress::update(std::uint64_t bytes) {
  bytes_ = bytes;
  if (!visible_ || Clock::now() < next_drawing_) {
    return;
  }
  next_drawing_ = Clock::now() + std::chrono::milliseconds(100);
  std::string amount = format_size(bytes);
  if (bytes <= expected_size_) {
    const double share = static_cast<double>(bytes) / static_cast<double>(expected_size_);
    amount = fmt::format("{:3.0f}%  {} of {}", 100 * share, amount, format_size(expected_size_));
  }
  std::fprintf(stderr, "%s%s  %s", erase_line, amount.c_str(), rate().c_str());
}

std::string Progress::summary() const {
  return fmt::format("{} bytes in {:.2f} s ({})", bytes_, seconds(), rate());
}

double Progress::seconds() const {
  return std::max(std::chrono::duration<double>(Clock::now() - start_).count(), 1e-6);
}

std::string Progress::rate() const {
  return format_size(static_cast<std::uint64_t>(static_cast<double>(bytes_) / seconds())) + "/s";
}

}  // namespace verbena::cli::copy
