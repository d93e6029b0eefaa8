#pragma once

#include <isa-l/crc.h>

#include <cstdint>

#include "provider/software/iwarp/wire.hpp"

namespace verbena::software::iwarp {

/// A running CRC32C over one FPDU.
class Crc {
 public:
  Crc& add(Bytes bytes) noexcept {
    // ISA-L only reads the buffer, though it does not say const.
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state_ = ::crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
    return *this;
  }
  [[nodiscard]] std::uint32_t value() const noexcept { return ~state_; }

 private:
  std::uint32_t state_ = ~std::uint32_t{0};
};

}  // namespace verbena::software::iwarp
