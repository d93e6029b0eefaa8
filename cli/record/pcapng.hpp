#pragma once

#include <chrono>
#include <string>

#include "record/output.hpp"
#include "record/roce.hpp"

namespace verbena::cli {

/// A capture file with one Ethernet interface.
class Pcapng {
 public:
  explicit Pcapng(std::string path);

  void add(std::chrono::system_clock::time_point time, const roce::Frame& frame);
  [[nodiscard]] Output& output() noexcept { return output_; }

 private:
  Output output_;
};

}  // namespace verbena::cli
