#pragma once

// Which Asio the adapter is built on: the standalone one, or Boost's if VERBENA_BOOST_ASIO is defined. Each
// has an inline namespace of its own, so that one program can hold both.

#include <system_error>

#include "verbena/base/error.hpp"

#ifdef VERBENA_BOOST_ASIO
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/buffer.hpp>
#include <boost/asio/compose.hpp>
#include <boost/asio/error.hpp>
#include <boost/asio/execution.hpp>
#include <boost/asio/execution/context.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/query.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/system_executor.hpp>
#define VERBENA_ASIO_PUBLIC verbena::inline boost_asio
#define VERBENA_ASIO_DETAIL verbena::detail::inline boost_asio

namespace VERBENA_ASIO_PUBLIC {
namespace asio = ::boost::asio;  // NOLINT(misc-unused-alias-decls)
using AsioErrorCode = ::boost::system::error_code;
}  // namespace VERBENA_ASIO_PUBLIC
#else
#include <asio/any_io_executor.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/buffer.hpp>
#include <asio/compose.hpp>
#include <asio/error.hpp>
#include <asio/execution.hpp>
#include <asio/execution/context.hpp>
#include <asio/execution_context.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>
#include <asio/steady_timer.hpp>
#include <asio/system_executor.hpp>
/// @cond
#define VERBENA_ASIO_PUBLIC verbena::inline standalone_asio
#define VERBENA_ASIO_DETAIL verbena::detail::inline standalone_asio
/// @endcond

namespace VERBENA_ASIO_PUBLIC {
/// What handlers get. With Boost it is `boost::system::error_code`, wherever `std::error_code` is named.
using AsioErrorCode = std::error_code;
}  // namespace VERBENA_ASIO_PUBLIC
#endif

/// @cond
// Asio's errors are codes and not conditions, so no category can make ours equivalent to them.
#ifdef VERBENA_BOOST_ASIO
namespace boost::asio::error {
#else
namespace asio::error {
#endif

inline bool operator==(const verbena::AsioErrorCode& code, misc_errors error) noexcept {
  return code == make_error_code(error) || (error == eof && code == verbena::Errc::disconnected);
}

inline bool operator==(const verbena::AsioErrorCode& code, basic_errors error) noexcept {
  return code == make_error_code(error) ||
         (error == connection_reset && code == verbena::Errc::connection_reset) ||
         (error == operation_aborted && code == verbena::Errc::closed) ||
         (error == connection_refused && code == verbena::Errc::refused) ||
         (error == timed_out && code == verbena::Errc::timed_out);
}

// Spelt out, since the libraries' own would be chosen before a rewritten form of the above.
inline bool operator==(misc_errors error, const verbena::AsioErrorCode& code) noexcept {
  return code == error;
}
inline bool operator!=(const verbena::AsioErrorCode& code, misc_errors error) noexcept {
  return !(code == error);
}
inline bool operator!=(misc_errors error, const verbena::AsioErrorCode& code) noexcept {
  return !(code == error);
}
inline bool operator==(basic_errors error, const verbena::AsioErrorCode& code) noexcept {
  return code == error;
}
inline bool operator!=(const verbena::AsioErrorCode& code, basic_errors error) noexcept {
  return !(code == error);
}
inline bool operator!=(basic_errors error, const verbena::AsioErrorCode& code) noexcept {
  return !(code == error);
}

}  // namespace asio::error
/// @endcond
