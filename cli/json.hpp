#pragma once

#include <string>
#include <string_view>

namespace verbena::cli {

struct Inventory;
struct Measurement;
struct Plan;
struct Report;
struct Survey;

/// In quotes, with a replacement for whatever is not UTF-8.
std::string json_string(std::string_view text);

/// One object, on one line.
std::string to_json(const Inventory& inventory);

/// One object, on one line.
std::string to_json(const Plan& plan, const Measurement& measurement);

/// One object, on one line.
std::string to_json(const Report& report);

/// One object, on one line.
std::string to_json(const Survey& survey);

}  // namespace verbena::cli
