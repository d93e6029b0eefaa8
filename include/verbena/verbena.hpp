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
#include "verbena/sockets/selector.hpp"
#include "verbena/sockets/socket_iostream.hpp"
#include "verbena/verbs/buffer.hpp"
#include "verbena/verbs/queue_pair.hpp"
