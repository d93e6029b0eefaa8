// The ends that use message channels and an active group.

#include <unistd.h>

#include <utility>

#include "servers/servers.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::servers {
namespace {

constexpr std::chrono::seconds channel_patience{10};

class Echo final : public ActiveMessageChannel {
 public:
  explicit Echo(const End& end) : end_(&end) {}

 private:
  void on_message(Message message) override {
    end_->has_arrived(message.bytes());
    unanswered_ = std::move(message);
    on_writable();
  }
  void on_writable() override {
    if (unanswered_ && try_send(unanswered_.bytes())) {
      unanswered_.release();
    }
  }

  const End* end_;
  Message unanswered_;
};

/// Sets the group up, and then calls `loop(group)`.
template <typename Loop>
void run_group(const End& end, bool is_threadless, Loop loop) {
  ActiveEndpointGroup group([&end] { return std::make_shared<Echo>(end); },
                            {.group = {.threadless = is_threadless}});
  const auto listener = group.create_server_endpoint();
  if (!end.is_client()) {
    listener->accept_all();
    listener->bind("127.0.0.1:0");
    end.board->port = listener->local_address().port();
  }
  for (std::size_t made = 0; made < end.connections; ++made) {
    group.create_endpoint()->connect(end.server(), channel_patience);
  }
  for (const auto& channel : end.is_client() ? group.endpoints() : decltype(group.endpoints())()) {
    channel->try_send(end.request()).throw_if_failed();
  }
  loop(group);
}

class ChannelCaller final : public Caller {
 public:
  explicit ChannelCaller(const End& end) : bytes_(end.request()) {
    static EndpointGroup<MessageChannel> group;
    channel_ = group.create_endpoint();
    channel_->connect(end.server(), channel_patience);
  }

  void ask() override { channel_->send(bytes_, channel_patience).throw_if_failed(); }
  bool take_answer(bool waits) override {
    MessageResult result = channel_->receive(waits ? channel_patience : std::chrono::seconds(0));
    return (waits || result.code() != Errc::timed_out) && result.throw_if_failed();
  }

 private:
  std::vector<std::byte> bytes_;
  std::shared_ptr<MessageChannel> channel_;
};

}  // namespace

void run_active_channels(const End& end) {
  run_group(end, false, [](EndpointGroupBase& /*group*/) {
    while (true) {
      ::pause();
    }
  });
}

void run_group_in_epoll(const End& end) {
  run_group(end, true, [](EndpointGroupBase& group) {
    for (const int epoll = epoll_with(group.descriptor());;) {
      group.progress();
      if (group.arm()) {
        sleep_in(epoll);
      }
    }
  });
}

std::unique_ptr<Caller> call_by_channel(const End& end) { return std::make_unique<ChannelCaller>(end); }

}  // namespace verbena::servers
