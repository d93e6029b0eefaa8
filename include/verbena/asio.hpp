#pragma once

// verbena's operations for standalone Asio, or for Boost's if VERBENA_BOOST_ASIO is defined. They take any
// completion token, and run on the caller's executor. This is all headers: the library itself does not depend
// on Asio.

#include "verbena/asio/endpoint.hpp"
#include "verbena/asio/group.hpp"
#include "verbena/asio/message_channel.hpp"
#include "verbena/asio/rpc.hpp"
#include "verbena/asio/socket.hpp"
