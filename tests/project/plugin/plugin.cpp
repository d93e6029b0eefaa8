#include <verbena/cm/connection_id.hpp>
#include <verbena/cm/event_channel.hpp>

// It leaves nothing behind but the device's thread, which sleeps.
extern "C" void use_verbena() {
  const verbena::ConnectionId id(verbena::EventChannel::create(), {.transports = verbena::Transport::tcp});
  id.bind("127.0.0.1:0");
  id.listen();
}
