#include "supervision/record.hpp"

#include <cstdint>
#include <cstring>

namespace verbena::supervision {

std::string to_packet(const Record& record) {
  std::string packet;
  for (const std::string& field : record) {
    const auto size = static_cast<std::uint32_t>(field.size());
    packet.append(reinterpret_cast<const char*>(&size), sizeof size).append(field);
  }
  return packet;
}

Record from_packet(std::string_view packet) {
  Record record;
  for (std::uint32_t size = 0; packet.size() >= sizeof size; packet.remove_prefix(size)) {
    std::memcpy(&size, packet.data(), sizeof size);
    packet.remove_prefix(sizeof size);
    if (size > packet.size()) {
      break;
    }
    record.emplace_back(packet.substr(0, size));
  }
  return record;
}

}  // namespace verbena::supervision
