#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "verbena/base/export.hpp"

namespace verbena {

/// How much to log. Each level includes those before it.
enum class LogLevel : std::uint8_t {
  off,      ///< Nothing. The default.
  error,    ///< A connection or a callback failed.
  warning,  ///< Something was refused or slowed down, and work goes on.
  info,     ///< Connections coming and going, and the transport that each got.
  debug,    ///< The steps of handshakes.
};

/// Takes one line, without a newline. It runs on any thread, maybe on several at once and with the
/// library's locks held, so it must not call verbena. An exception from it is dropped.
using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends messages up to `level` to `handler`, or to stderr if that is empty. Until this is called,
/// `VERBENA_LOG` gives the level by name. Thread-safe.
VERBENA_API void set_log(LogLevel level, LogHandler handler = {});

}  // namespace verbena
