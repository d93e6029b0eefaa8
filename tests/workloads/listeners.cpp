// A listener whose device has gone says so, and leaves nobody waiting for a client.

#include <asio/io_context.hpp>
#include <future>
#include <string>
#include <system_error>

#include "support/support.hpp"
#include "verbena/asio/group.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena::test {
namespace {

/// Posts the process's first request, which sets the fault off.
void lose_device(const Target& target) {
  EndpointGroup group({.transports = target.server});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience);
  static_cast<void>(client->post_send(send({}).signaled()));
  EXPECT_TRUE(client->wait_for_disconnect(patience));
}

template <typename Accept>
std::future<std::error_code> failure_of(Accept accept) {
  return std::async(std::launch::async, [accept] {
    try {
      static_cast<void>(accept());
      return std::error_code();
    } catch (const Error& error) {
      return error.code();
    }
  });
}

VERBENA_PEER(listening) {
  const Target target = Target::parse(arguments.at(0));
  std::promise<std::error_code> reported;
  EndpointGroup group({.transports = target.server});
  EndpointGroup unattended({.transports = target.server,
                            .on_error = [&](const Error& error) { reported.set_value(error.code()); }});
  const auto of_endpoints = group.create_server_endpoint();
  of_endpoints->bind(target.address());
  const auto never_asked = unattended.create_server_endpoint();
  never_asked->bind(target.address());
  ServerSocket of_sockets = open_server_socket({}, target.server);
  of_sockets.bind(target.address());
  asio::io_context context;
  AsioGroup<> asio_group(context.get_executor(), {.transports = target.server});
  auto acceptor = asio_group.listen(target.address());

  for (const bool is_there : {true, false}) {
    std::error_code in_asio;
    acceptor.async_accept([&](std::error_code code, const auto& /*endpoint*/) { in_asio = code; });
    auto in_endpoints = failure_of([&] { return of_endpoints->accept(patience); });
    auto in_sockets = failure_of([&] { return of_sockets.accept(patience); });
    if (is_there) {
      context.poll();
      lose_device(target);
    }
    context.restart();
    context.run_for(patience);
    EXPECT_EQ(in_asio, Errc::device_failure);
    EXPECT_EQ(in_endpoints.get(), Errc::device_failure);
    EXPECT_EQ(in_sockets.get(), Errc::device_failure);
  }
  auto report = reported.get_future();
  ASSERT_EQ(report.wait_for(patience), std::future_status::ready);
  EXPECT_EQ(report.get(), Errc::device_failure);
}

class Listeners : public TargetTest {};
VERBENA_ON_EVERY_TARGET(Listeners);

TEST_P(Listeners, AcceptFailsOnceTheDeviceHasGone) {
  if (!target().is_software()) {
    GTEST_SKIP() << "faults reach only the software device";
  }
  for (const std::string fault : {"fatal", "remove"}) {
    const Outcome outcome =
        ChildProcess::peer("listening", {target().to_string()},
                           {.environment = {"VERBENA_FAULTS=" + fault + ",nth=1"}, .captures_errors = true})
            .finish(4 * patience);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
  }
}

}  // namespace
}  // namespace verbena::test
