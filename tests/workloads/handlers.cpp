// The workload of message channels in Asio. Their groups have no thread, and they are active channels within.

#include <asio/io_context.hpp>
#include <memory>
#include <optional>
#include <system_error>

#include "verbena/asio/group.hpp"
#include "verbena/asio/message_channel.hpp"
#include "workloads/conversation.hpp"

namespace verbena::test {
namespace {

/// Runs one operation at a time to its end.
class Handlers {
 public:
  Handlers(asio::io_context& context, AsioMessageChannel& channel) : context_(context), channel_(channel) {}

  Errc connect(const Address& address) {
    return complete([&](const auto& note) { channel_.async_connect(address, patience, note); });
  }
  Errc put(std::size_t step) {
    return complete([&](const auto& note) { channel_.async_send(bytes_of_step(step), note); });
  }
  Errc take(std::size_t step) {
    return complete([&](const auto& note) {
      channel_.async_receive([note, step](std::error_code code, const Message& message) {
        EXPECT_TRUE(code || same_bytes(message.bytes(), bytes_of_step(step)));
        note(code);
      });
    });
  }
  Errc close() {
    const Errc code = channel_.is_connected()
                          ? complete([&](const auto& note) { channel_.async_flush(note); })
                          : Errc::none;
    const Errc closed = channel_.close().code();
    context_.restart();
    context_.run_for(patience);
    EXPECT_TRUE(context_.stopped()) << "the context still has work";
    return code != Errc::none && code != Errc::disconnected ? code : closed;
  }
  [[nodiscard]] bool has_ended() const { return channel_.error().has_value(); }

 private:
  template <typename Start>
  Errc complete(Start start) {
    const auto outcome = std::make_shared<std::optional<std::error_code>>();
    start([outcome](std::error_code code) { *outcome = code; });
    context_.restart();
    while (!*outcome && context_.run_one_for(patience) != 0) {
    }
    EXPECT_TRUE(*outcome) << "a handler never ran";
    const std::error_code code = outcome->value_or(make_error_code(Errc::timed_out));
    for (const Errc known : {Errc::disconnected, Errc::limit_reached}) {
      if (code == known) {
        return known;
      }
    }
    return code ? Errc::connection_reset : Errc::none;
  }

  asio::io_context& context_;
  AsioMessageChannel& channel_;
};

std::optional<Account> serve_with_handlers(const Target& target, const Stage& stage) {
  asio::io_context context;
  AsioGroup<AsioMessageChannel> group(context.get_executor(), {.transports = target.server});
  auto acceptor = group.listen(target.address());
  std::shared_ptr<AsioMessageChannel> accepted;
  acceptor.async_accept([&](std::error_code /*code*/, auto channel) { accepted = std::move(channel); });
  stage.open(acceptor.local_address().port());
  const auto channel = stage.await_client([&] {
    context.poll();
    return accepted;
  });
  return channel ? std::optional(Conversation(Handlers(context, *channel)).as_server()) : std::nullopt;
}

Account use_handlers(const Target& target, std::uint16_t port) {
  asio::io_context context;
  AsioGroup<AsioMessageChannel> group(context.get_executor(), {.transports = target.client});
  const auto channel = group.create_endpoint();
  Handlers handlers(context, *channel);
  return handlers.connect(target.address(port)) == Errc::none ? Conversation(handlers).as_client()
                                                              : Account{.has_failed = true};
}

}  // namespace

const Workload asio_workload{.serve = serve_with_handlers, .use = use_handlers};

}  // namespace verbena::test
