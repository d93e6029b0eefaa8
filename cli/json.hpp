#pragma once

#include <string>

namespace verbena::cli {

struct Inventory;
struct Measurement;
struct Plan;
struct Report;

/// One object, on one line.
std::string to_json(const Inventory& inventory);

/// One object, on one line.
std::string to_json(const Plan& plan, const Measurement& measurement);

/// One object, on one line.
std::string to_json(const Report& report);

}  // namespace verbena::cli
