#pragma once

#include <string_view>

// How the command learns the names of a job's programs, when a fault is for one of them. Only the command can
// tell that no process had that name.
namespace verbena::supervision {

/// It holds an address as `address_variable` does. It is a variable of its own so that such a job can run
/// within one that another command checks or records.
inline constexpr const char* roll_call_variable = "VERBENA_ROLL_CALL";

/// The record's other field is the name of a program that uses the device.
inline constexpr std::string_view program_topic = "program";

}  // namespace verbena::supervision
