#pragma once

#include <cstdint>
#include <string>

#include "verbena/base/timeout.hpp"

namespace verbena::cli::copy {

/// A line on stderr that shows how far a transfer is, if a person is watching. The destructor erases it.
class Progress {
 public:
  /// `expected_size` is 0 if it is not known.
  explicit Progress(std::uint64_t expected_size);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::uint64_t bytes);
  /// Such as "1073741824 bytes in 0.52 s (1.92 GiB/s)".
  [[nodiscard]] std::string summary() const;

 private:
  [[nodiscard]] double seconds() const;
  [[nodiscard]] std::string rate() const;

  std::uint64_t expected_size_;
  std::uint64_t bytes_ = 0;
  bool visible_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_drawing_ = start_;
};

}  // namespace verbena::cli::copy
