#pragma once

#include <fmt/format.h>

#include <string_view>

#include "verbena/base/log.hpp"

namespace verbena::base {

bool is_logged(LogLevel level) noexcept;
void write_log(LogLevel level, std::string_view format, fmt::format_args args) noexcept;

template <typename... Args>
void log(LogLevel level, fmt::format_string<const Args&...> format, const Args&... args) noexcept {
  if (is_logged(level)) {
#if FMT_VERSION >= 100000
    const fmt::string_view text = format.get();
#else
    const fmt::string_view text = format;
#endif
    write_log(level, {text.data(), text.size()}, fmt::make_format_args(args...));
  }
}

}  // namespace verbena::base
