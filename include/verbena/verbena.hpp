#pragma once

// Everything but the Asio adapter, which is in verbena/asio.hpp.

#include "verbena/base/address.hpp"
#include "verbena/base/error.hpp"
#include "verbena/base/log.hpp"
#include "verbena/base/threads.hpp"
#include "verbena/base/version.hpp"
#include "verbena/cm/connection_event.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"
#include "verbena/messages/message_channel.hpp"
#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"
#include "verbena/sockets/selector.hpp"
#include "verbena/sockets/socket_iostream.hpp"
#include "verbena/verbs/buffer.hpp"
#include "verbena/verbs/queue_pair.hpp"

/// The whole API. The comment on each class uses these terms.
///
/// - A *plain value* copies freely, and is as thread-safe as an `int`.
/// - A *shared handle* is like a `shared_ptr`: a copy refers to the same object, `const` does not reach the
///   object, and it converts to false when it is empty. The object lives until the last copy, and the last
///   object made from it, are gone. Using an empty handle fails with Errc::invalid_argument, and using one
///   that was inherited through fork() fails with Errc::closed.
/// - *Thread-safe* covers every call but assigning to, moving from and destroying the same variable.
/// - "Throws Errc::x" means an Error with that code; "fails with" means a Result with it. Any call that is
///   not `noexcept` may also throw `std::bad_alloc` or Errc::limit_reached.
///
/// Later releases add enumerators, and fields at the end of structs. So give a `switch` a default, and
/// initialise structs by field name. Namespaces other than this and verbena::socket_option are not API.
namespace verbena {}
