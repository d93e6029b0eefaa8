// A message that is sent the moment the connection is established, while the peer may still be setting up.

#include <future>

#include "hardware/guest/guest_test.hpp"

namespace verbena::test {
namespace {

class FirstMessage : public GuestTest {
 protected:
  /// Each end has a thread, so that neither waits for the other to be established.
  static void exchange(bool server_speaks) {
    const auto finish = [](Side side, bool speaks) {
      side.await(EventType::established);
      EXPECT_EQ(speaks ? side.run(send({})) : side.next_receive(), succeeded(0));
      return side;
    };
    const ConnectionOptions no_probes{.keepalive = 0ms};  // One would shake a stuck message loose.
    const Listener listener(target(), no_probes);
    for (int round = 0; round < 10 && !HasFailure(); ++round) {
      auto called = std::async(std::launch::async, [&] {
        Side side = listener.next_request();
        side.post(receive());
        side.id.accept();
        return finish(std::move(side), server_speaks);
      });
      Side caller = Side::resolve(target(), target().address(listener.port()), {.connection = no_probes});
      caller.post(receive());
      caller.id.connect(patience);
      caller = finish(std::move(caller), !server_speaks);
      called.get();
    }
  }
};
VERBENA_ON_BOTH_DRIVERS(FirstMessage);

TEST_P(FirstMessage, ArrivesFromTheClient) { exchange(false); }

TEST_P(FirstMessage, ArrivesFromTheServer) { exchange(true); }

}  // namespace
}  // namespace verbena::test
