#include "supervision/record.hpp"

namespace verbena::supervision {

std::string to_packet(const Record& record) {
  std::string packet;
  for (const std::string& field : record) {
    packet.append(field).push_back('\0');
  }
  return packet;
}

Record from_packet(std::string_view packet) {
  Record record;
  for (std::size_t end = 0; (end = packet.find('\0')) != std::string_view::npos;
       packet.remove_prefix(end + 1)) {
    record.emplace_back(packet.substr(0, end));
  }
  return record;
}

}  // namespace verbena::supervision
