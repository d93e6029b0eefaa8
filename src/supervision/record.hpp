#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// How the processes of a job talk to the command that supervises it. Each connects to a Unix socket in the
// file system, which also reaches those in other network namespaces, and sends one record in each packet. Its
// first packet is the job's secret, so the socket can be open to every user that the job may become.
namespace verbena::supervision {

/// Holds `SECRET:PATH`.
inline constexpr const char* address_variable = "VERBENA_SUPERVISOR";
inline constexpr char address_separator = ':';

inline constexpr std::size_t largest_packet = 128 * 1024;

/// The first field names the topic.
using Record = std::vector<std::string>;

std::string to_packet(const Record& record);
Record from_packet(std::string_view packet);

}  // namespace verbena::supervision
