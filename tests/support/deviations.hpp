#pragma once

#include <optional>
#include <string_view>

namespace verbena::test {

/// How the target called `target` is known to differ from what `test` ("Suite.Case") expects, if it does.
std::optional<std::string_view> deviation(std::string_view target, std::string_view test);

}  // namespace verbena::test
