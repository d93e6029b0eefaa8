#include "dropin/rsocket/rsocket.hpp"

#include <sys/eventfd.h>

#include "dropin/cm/id.hpp"
#include "dropin/rsocket/exit.hpp"
#include "dropin/rsocket/watch.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {

Rsocket::Rsocket(base::Descriptor number, AddressFamily its_family, SocketChannel channel,
                 const RsocketOptions& inherited)
    : File(std::move(number)),
      family(its_family),
      stream(std::move(channel)),
      role(stream.is_connected() ? Role::connection : Role::undecided),
      options(inherited) {
  stream.set_blocking(false);
  deliver_at_immediate_exit();
}

base::Descriptor Rsocket::new_number() {
  return take_number([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
}

TransportSet Rsocket::transports() {
  return Adapter::all().front().device().network().is_open() ? TransportSet{Transport::shm, Transport::tcp}
                                                             : Transport::shm;
}

void Rsocket::on_closed() {
  std::unique_lock lock(mutex);
  is_closed = true;
  descriptor_.reset();
  for (Watch* const watch : watches) {
    watch->on_closed();
  }
  server.close();
  const ::linger linger = options.linger;
  lock.unlock();
  if (!stream.is_open()) {
    return;
  }
  if (linger.l_onoff != 0) {
    stream.set_option(socket_option::linger, std::chrono::seconds(linger.l_linger));
  }
  // The kernel would deliver the data however the process ends, and rdma-core waits for that reason. But an
  // event loop must not stop for one slow peer, and an exit waits for the close in the background.
  if (blocks() || linger.l_onoff != 0) {
    sockets::drop(stream);
  } else {
    stream.close();
  }
}

int Rsocket::failure() {
  const std::optional<Error> error = stream.error();
  if (!error) {
    return 0;
  }
  if (!has_logged_failure_.exchange(true)) {
    const bool is_unreachable = error->code() == Errc::unreachable;
    base::log(is_unreachable ? LogLevel::warning : LogLevel::info, "{}: {}",
              stream.is_connected() ? kind : "rconnect",
              is_unreachable && !transports().contains(Transport::tcp) ? software::needs_network("the peer")
                                                                       : error->what());
  }
  return errno_of(error->code());
}

void Rsocket::expect_edge(Direction direction) {
  if (has_edge_watch) {
    const std::scoped_lock lock(mutex);
    for (Watch* const watch : watches) {
      watch->expect_edge(direction);
    }
  }
}

}  // namespace verbena::dropin
