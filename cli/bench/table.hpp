#pragma once

#include "bench/measurement.hpp"
#include "bench/plan.hpp"

namespace verbena::cli {

/// Prints the title and the column headings that suit the first result.
void print_table_head(const Plan& plan, const Measurement& first);

void print_table_row(const Plan& plan, const Measurement& measurement);

}  // namespace verbena::cli
