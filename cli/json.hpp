#pragma once

#include <string>

namespace verbena::cli {

struct Inventory;
struct Measurement;
struct Plan;

/// One object, on one line.
std::string to_json(const Inventory& inventory);

/// One object, on one line.
std::string to_json(const Plan& plan, const Measurement& measurement);

}  // namespace verbena::cli
