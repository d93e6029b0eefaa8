#pragma once

#include <string>

#include "ps/survey.hpp"

namespace verbena::cli {

/// Lines for a person, with no newline after the last. `with_rates` shows those in place of the totals.
std::string to_listing(const Survey& survey, bool with_rates);

}  // namespace verbena::cli
