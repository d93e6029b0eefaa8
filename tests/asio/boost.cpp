// The adapter on Boost's Asio. The other files test its rules in depth, on the standalone one.

#include <array>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>

#include "support/support.hpp"
#include "verbena/asio.hpp"

namespace verbena::test {
namespace {

using asio::use_awaitable;

void run(asio::io_context& context, asio::awaitable<void> body) {
  bool has_finished = false;
  asio::co_spawn(context, std::move(body), [&](const std::exception_ptr& thrown) {
    has_finished = true;
    if (thrown) {
      std::rethrow_exception(thrown);
    }
  });
  context.run_for(patience);
  EXPECT_TRUE(has_finished);
}

asio::awaitable<void> talk_over_channels(AsioGroup<AsioMessageChannel>& group) {
  auto acceptor = group.listen("127.0.0.1:0");
  const auto client = group.create_endpoint();
  co_await client->async_connect(acceptor.local_address(), patience, use_awaitable);
  const auto server = co_await acceptor.async_accept(use_awaitable);

  const std::string_view text = "over Boost";
  co_await client->async_send(text, use_awaitable);
  const Message message = co_await server->async_receive(use_awaitable);
  EXPECT_EQ(message.text(), text);

  client->close();
  boost::system::error_code code;
  co_await server->async_receive(asio::redirect_error(use_awaitable, code));
  EXPECT_TRUE(code == Errc::disconnected && code == asio::error::eof) << code.message();
  EXPECT_FALSE(code != asio::error::eof || code == asio::error::connection_reset);
}

asio::awaitable<void> talk_over_sockets(asio::any_io_executor executor) {
  AsioSocketAcceptor acceptor(executor, "127.0.0.1:0");
  AsioSocket client(executor);
  co_await client.async_connect(acceptor.channel().local_address(), patience, use_awaitable);
  AsioSocket server = co_await acceptor.async_accept(use_awaitable);

  std::array<char, 4> bytes{'p', 'i', 'n', 'g'};
  co_await asio::async_write(client, asio::buffer(bytes), use_awaitable);
  bytes.fill(0);
  co_await asio::async_read(server, asio::buffer(bytes), use_awaitable);
  EXPECT_EQ(std::string_view(bytes.data(), bytes.size()), "ping");
}

TEST(BoostAsio, ChannelsCarryMessagesAndEndWithEof) {
  asio::io_context context;
  AsioGroup<AsioMessageChannel> group(context.get_executor());
  run(context, talk_over_channels(group));
}

TEST(BoostAsio, SocketsAreStreams) {
  asio::io_context context;
  run(context, talk_over_sockets(context.get_executor()));
}

}  // namespace
}  // namespace verbena::test
