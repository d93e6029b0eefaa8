#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "base/errors.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::detail {

/// How a Protocol shares the private data of a connect or an accept with the application. Its greeting comes
/// first, and ends in a byte that says how many of the application's follow. A plain value.
class GreetingLayout {
 public:
  /// `size` counts that byte. It is 0 for an endpoint with no protocol, whose private data passes unchanged.
  explicit GreetingLayout(std::size_t size = 0) noexcept : size_(size) {}

  /// Throws Errc::invalid_argument unless the application's `data` and the greeting fit in `limit` bytes.
  void require_room(std::string_view operation, const PrivateData& data, std::size_t limit) const {
    if (data.size() > limit - size_) {
      base::fail(Errc::invalid_argument, operation, "the private data has {} bytes, but the limit is {}{}",
                 data.size(), limit - size_, size_ != 0 ? " on a message channel" : "");
    }
  }

  [[nodiscard]] PrivateData join(const PrivateData& greeting, const PrivateData& data) const {
    if (size_ == 0) {
      return data;
    }
    std::vector<std::byte> both(size_ + data.size());
    std::ranges::copy(greeting.bytes(), both.begin());
    both[size_ - 1] = static_cast<std::byte>(data.size());
    std::ranges::copy(data.bytes(), std::span(both).subspan(size_).begin());
    return both;
  }

  /// The application's part of what has arrived.
  [[nodiscard]] PrivateData strip(const PrivateData& both) const {
    if (size_ == 0) {
      return both;
    }
    if (both.size() < size_) {
      return {};
    }
    const std::span<const std::byte> rest = both.bytes().subspan(size_);
    return rest.first(std::min(rest.size(), std::to_integer<std::size_t>(both.bytes()[size_ - 1])));
  }

 private:
  std::size_t size_;
};

}  // namespace verbena::detail
