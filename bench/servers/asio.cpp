// The ends that use Asio's coroutines.

#include "verbena/asio.hpp"

#include <asio/awaitable.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/read.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>
#include <exception>
#include <utility>

#include "servers/servers.hpp"

namespace verbena::servers {
namespace {

using asio::awaitable;
using asio::use_awaitable;

constexpr std::chrono::seconds asio_patience{10};

/// A server's connections end when their clients leave, which is no failure.
void spawn(const asio::any_io_executor& executor, awaitable<void> coroutine, bool may_fail) {
  asio::co_spawn(executor, std::move(coroutine), [may_fail](const std::exception_ptr& failure) {
    if (failure && !may_fail) {
      std::rethrow_exception(failure);
    }
  });
}

awaitable<void> echo_bytes(const End* end, AsioSocket socket) {
  socket.channel().set_option(socket_option::no_delay, true);
  std::vector<std::byte> bytes = end->request();
  if (end->is_client()) {
    co_await asio::async_write(socket, asio::buffer(bytes), use_awaitable);
  }
  while (true) {
    co_await asio::async_read(socket, asio::buffer(bytes), use_awaitable);
    end->has_arrived(bytes);
    co_await asio::async_write(socket, asio::buffer(bytes), use_awaitable);
  }
}

awaitable<void> open_sockets(const End* end, asio::any_io_executor executor) {
  std::vector<AsioSocket> sockets;
  while (sockets.size() < end->connections) {
    co_await sockets.emplace_back(executor).async_connect(end->server(), asio_patience, use_awaitable);
  }
  for (AsioSocket& socket : sockets) {
    spawn(executor, echo_bytes(end, std::move(socket)), false);
  }
  if (!end->is_client()) {
    AsioSocketAcceptor acceptor(executor, "127.0.0.1:0");
    for (end->board->port = acceptor.channel().local_address().port();;) {
      spawn(executor, echo_bytes(end, co_await acceptor.async_accept(use_awaitable)), true);
    }
  }
}

awaitable<void> echo_messages(const End* end, std::shared_ptr<AsioMessageChannel> channel) {
  if (const std::vector<std::byte> first = end->request(); end->is_client()) {
    co_await channel->async_send(first, use_awaitable);
  }
  while (true) {
    const Message message = co_await channel->async_receive(use_awaitable);
    end->has_arrived(message.bytes());
    co_await channel->async_send(message.bytes(), use_awaitable);
  }
}

awaitable<void> open_channels(const End* end, AsioGroup<AsioMessageChannel>* group) {
  std::vector<std::shared_ptr<AsioMessageChannel>> channels;
  while (channels.size() < end->connections) {
    channels.push_back(group->create_endpoint());
    co_await channels.back()->async_connect(end->server(), asio_patience, use_awaitable);
  }
  for (const auto& channel : channels) {
    spawn(group->get_executor(), echo_messages(end, channel), false);
  }
  if (!end->is_client()) {
    auto acceptor = group->listen("127.0.0.1:0");
    for (end->board->port = acceptor.local_address().port();;) {
      spawn(group->get_executor(), echo_messages(end, co_await acceptor.async_accept(use_awaitable)), true);
    }
  }
}

}  // namespace

void run_asio_sockets(const End& end) {
  asio::io_context context(1);
  spawn(context.get_executor(), open_sockets(&end, context.get_executor()), false);
  context.run();
}

void run_asio_channels(const End& end) {
  asio::io_context context(1);
  AsioGroup<AsioMessageChannel> group(context.get_executor());
  spawn(context.get_executor(), open_channels(&end, &group), false);
  context.run();
}

}  // namespace verbena::servers
