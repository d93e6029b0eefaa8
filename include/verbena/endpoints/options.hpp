#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"
#include "verbena/verbs/queue_pair.hpp"

namespace verbena {

class Endpoint;

/// Runs when an endpoint has its queues and its connection is not yet up: the place to post receives.
/// The connection waits for it, and fails if it throws.
using SetUpHandler = std::function<void(Endpoint& endpoint)>;

/// How to connect.
struct ConnectOptions {
  /// The allowed transports (if empty, the group's), traffic class, acknowledgement timeout and keepalive.
  ConnectionOptions connection{};
  /// The private data, retries and read depths.
  ConnectionParameters parameters{};
  /// The sizes of the queue pair.
  QueueSizes queue_sizes{};
  /// The local address to connect from, which also picks the adapter. Its port may be 0.
  std::optional<Address> source{};
  /// Runs after Endpoint::on_set_up().
  SetUpHandler set_up{};
};

/// A client that asks to connect, before any endpoint is made for it. A plain value.
struct ConnectRequest {
  SocketAddress remote_address{};          ///< Where it comes from.
  Transport transport = Transport::tcp;    ///< What would carry the connection.
  PrivateData private_data{};              ///< What it sent.
  std::optional<PrivateData> rejection{};  ///< What reject() was given.

  /// Turns the client down. It gets Errc::rejected, and finds `answer` in Endpoint::peer_private_data().
  void reject(PrivateData answer = {}) { rejection = std::move(answer); }
};

/// How to listen, and how to set up each connection that comes of it.
struct ListenOptions {
  /// The allowed transports (if empty, the group's), traffic class, acknowledgement timeout and keepalive.
  ConnectionOptions connection{};
  /// The private data, retries and read depths.
  ConnectionParameters parameters{};
  /// The sizes of each queue pair.
  QueueSizes queue_sizes{};
  /// How many connections may be on their way up or waiting for accept(). Further ones are rejected, and
  /// reported to GroupOptions::on_error. In an active group, none counts as waiting until accept() is first
  /// called.
  std::uint32_t backlog = 1024;
  /// Sees each request first, and may reject it. So does an exception.
  std::function<void(ConnectRequest& request)> screen{};
  /// Runs after Endpoint::on_set_up().
  SetUpHandler set_up{};
};

/// How a group makes its SharedReceiveQueue, of which it has one for each device that its endpoints use.
struct SharedReceiveOptions {
  /// The size of each.
  SharedReceiveQueueLimits limits{};
  /// Runs once for each, before any endpoint uses it: the place to post receives.
  std::function<void(const SharedReceiveQueue& queue)> set_up{};
  /// on_low_water runs when a message leaves fewer receives than this. 0 means never.
  std::uint32_t low_water = 0;
  /// The place to post more. It runs where the group's hooks do.
  std::function<void(const SharedReceiveQueue& queue)> on_low_water{};
};

/// How to make an EndpointGroup.
struct GroupOptions {
  /// For endpoints whose own options name none. Empty means `VERBENA_TRANSPORT`, or else all.
  TransportSet transports{};
  /// How long one wait for a connection event lasts; less than 2 s counts as 2 s. The group's thread then
  /// logs a warning, and waits again. It has no timer while no connection is on its way up, and no call ever
  /// waits for this to run out.
  std::chrono::milliseconds event_timeout = std::chrono::seconds(2);
  /// Start no thread: the application calls EndpointGroupBase::progress() from its own event loop.
  bool threadless = false;
  /// If set, the endpoints take their receives from one pool instead of a queue each.
  std::optional<SharedReceiveOptions> shared_receives{};
  /// Told of each exception that escapes a callback, and of each incoming connection that could not be set
  /// up. They are logged too. It may run on any of the group's threads, and on several at once.
  std::function<void(const Error& error)> on_error{};
};

}  // namespace verbena
