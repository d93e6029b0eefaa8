#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "supervision/finding.hpp"

namespace verbena::cli {

/// A call in the source, as far as that is known.
struct SourceFrame {
  std::string function{};  // Without its parameters. It may be empty,
  std::string file{};      // and so may this.
  int line = 0;
  std::string module{};
  std::uint64_t offset = 0;

  /// Such as "flush_batch (src/writer.c:88)" or "libfoo.so.1+0x1a2b".
  [[nodiscard]] std::string to_string() const;
};

/// Turns return addresses into source, with elfutils' libdw.
class Symbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;
  ~Symbols();

  /// The program's own calls in `stack`, from the innermost outward: without those inside verbena, and those
  /// of the C library that start a thread or the process. An inlined call is a frame of its own.
  std::vector<SourceFrame> frames_of(const std::vector<supervision::CodeAddress>& stack);

 private:
  class Module;

  std::map<std::string, std::unique_ptr<Module>> modules_;
};

}  // namespace verbena::cli
