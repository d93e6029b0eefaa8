#pragma once

#include <optional>
#include <string_view>

#include "verbena/verbs/work_completion.hpp"

namespace verbena::test {

/// How the target called `target` is known to differ from what `test` ("Suite.Case") expects, if it does.
std::optional<std::string_view> deviation(std::string_view target, std::string_view test);

/// Whether `reported` is `expected`, or is what the running test's target is known to report in its place.
bool counts_as(CompletionStatus reported, CompletionStatus expected);

}  // namespace verbena::test
