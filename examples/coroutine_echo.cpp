// An echo server and its clients, as coroutines on one thread.
// Usage: coroutine_echo [LOCAL_HOST]

// Before Asio 1.23, its coroutine headers need <utility> and do not include it.
#include <utility>

#include <asio/awaitable.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <iostream>
#include <string>
#include <verbena/asio.hpp>

using namespace std::chrono_literals;
using asio::use_awaitable;
using Channel = verbena::AsioMessageChannel;

namespace {

constexpr int client_count = 3;

// Has an exception in a coroutine come out of io_context::run().
void rethrow(const std::exception_ptr& exception) {
  if (exception) {
    std::rethrow_exception(exception);
  }
}

asio::awaitable<void> echo(std::shared_ptr<Channel> client) {
  try {
    while (true) {
      const verbena::Message message = co_await client->async_receive(use_awaitable);
      co_await client->async_send(message.bytes(), use_awaitable);
    }
  } catch (const std::system_error& error) {
    if (error.code() != verbena::Errc::disconnected) {
      std::cerr << "lost a client: " << error.what() << '\n';
    }
  }
}

asio::awaitable<void> serve(verbena::AsioAcceptor<Channel>& acceptor) {
  for (int served = 0; served < client_count; ++served) {
    std::shared_ptr<Channel> client = co_await acceptor.async_accept(use_awaitable);
    asio::co_spawn(acceptor.get_executor(), echo(std::move(client)), rethrow);
  }
}

asio::awaitable<void> call(std::shared_ptr<Channel> server, verbena::Address address, std::string text) {
  co_await server->async_connect(address, 10s, use_awaitable);
  co_await server->async_send(std::as_bytes(std::span(text)), use_awaitable);
  const verbena::Message answer = co_await server->async_receive(use_awaitable);
  std::cout << "echo over " << server->transport() << ": " << answer.text() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  asio::io_context context;
  verbena::AsioGroup<Channel> group(context.get_executor());
  verbena::AsioAcceptor<Channel> acceptor = group.listen({argc > 1 ? argv[1] : "127.0.0.1", 0});

  asio::co_spawn(context, serve(acceptor), rethrow);
  for (int number = 1; number <= client_count; ++number) {
    const std::string text = "client " + std::to_string(number);
    asio::co_spawn(context, call(group.create_endpoint(), acceptor.local_address(), text), rethrow);
  }
  context.run();  // Returns once no operation is left.
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
