#include <openssl/evp.h>
#include <openssl/x509.h>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/io_context.hpp>
#include <asio/read.hpp>
#include <asio/read_until.hpp>
#include <asio/ssl/stream.hpp>
#include <asio/strand.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>
#include <future>
#include <thread>

#include "sockets/fixture.hpp"
#include "verbena/asio/socket.hpp"
#include "verbena/cm/connection_id.hpp"

namespace verbena::test {
namespace {

void expect_success(std::error_code error, std::size_t /*count*/) { EXPECT_FALSE(error) << error.message(); }

class AsioSockets : public TargetTest {
 protected:
  /// Runs until no operation is left, which must happen.
  void run() {
    context.restart();
    context.run_for(patience);
    EXPECT_TRUE(context.stopped());
  }

  void connect() {
    AsioSocketAcceptor acceptor(context.get_executor(), target().address().resolve(patience).front(),
                                target().server);
    client = AsioSocket(context.get_executor(), family_of(target()), target().client);
    acceptor.async_accept([&](std::error_code error, AsioSocket accepted) {
      expect_success(error, 0);
      server = std::move(accepted);
    });
    client.async_connect(address_of(acceptor.channel()), patience,
                         [](std::error_code error) { expect_success(error, 0); });
    run();
  }

  /// Starts a read on the server, whose outcome goes to `outcome`.
  void start_read() {
    outcome.reset();
    server.async_read_some(asio::buffer(sink), asio::bind_cancellation_slot(
                                                   signal.slot(), [this](std::error_code error, std::size_t) {
                                                     outcome = error;
                                                   }));
    EXPECT_FALSE(outcome.has_value());
    context.restart();
    context.poll();
  }

  asio::io_context context;
  AsioSocket client;
  AsioSocket server;
  asio::cancellation_signal signal;
  std::array<char, 8> sink{};
  std::optional<std::error_code> outcome;
};
VERBENA_ON_EVERY_TARGET(AsioSockets);

TEST_P(AsioSockets, ReadUntilFindsALineLongerThanTheBuffersAndThenTheEnd) {
  connect();
  const std::string line(2'000'000, 'x');
  const std::array pieces{asio::buffer(line), asio::buffer("\n", 1)};
  asio::async_write(client, pieces, [&](std::error_code error, std::size_t count) {
    expect_success(error, count);
    client.channel().shutdown(Shutdown::write);
  });
  std::string received;
  asio::async_read_until(server, asio::dynamic_buffer(received), '\n', expect_success);
  run();
  EXPECT_TRUE(received == line + '\n');
  start_read();
  run();
  EXPECT_EQ(outcome, std::error_code(asio::error::eof));
}

TEST_P(AsioSockets, EveryWayOfCancellingEndsAWaitAndLosesNothing) {
  connect();
  const auto expect_aborted_by = [&](const std::function<void()>& cancel) {
    start_read();
    cancel();
    run();
    EXPECT_EQ(outcome, std::error_code(asio::error::operation_aborted));
  };
  expect_aborted_by([&] { signal.emit(asio::cancellation_type::total); });
  expect_aborted_by([&] { server.cancel(); });
  EXPECT_OK(client.channel().write_all("k"));
  start_read();
  run();
  EXPECT_EQ(sink.front(), 'k');
  expect_aborted_by([&] { server = {}; });
}

TEST_P(AsioSockets, TellWhetherTheyAreOpenAndTheirAddressesAsAsiosDo) {
  std::error_code code;
  EXPECT_FALSE(client.is_open());
  EXPECT_EQ(AsioSocket(context.get_executor()).remote_endpoint(code).port(), 0);
  EXPECT_EQ(code, Errc::not_connected);
  connect();
  EXPECT_TRUE(client.is_open());
  EXPECT_EQ(client.local_endpoint(code), server.remote_endpoint());
  EXPECT_FALSE(code);
  EXPECT_EQ(client.remote_endpoint().address().to_string(), server.local_address().host());
  EXPECT_EQ(client.remote_endpoint().port(), client.remote_address().port());
  client.close();
  EXPECT_FALSE(client.is_open());
  client.shutdown(AsioSocket::shutdown_both, code);
  EXPECT_EQ(code, Errc::closed);
}

TEST_P(AsioSockets, AWaitEndsWhenACallWouldNotHaveToAndMovesNothing) {
  connect();
  const auto is_over_at_once = [&](AsioSocket& socket, AsioSocket::wait_type which) {
    outcome.reset();
    socket.async_wait(which, [this](std::error_code error) { outcome = error; });
    context.restart();
    context.run_for(a_moment);
    return outcome.has_value();
  };
  const std::error_code success;
  EXPECT_FALSE(is_over_at_once(server, AsioSocket::wait_read));
  EXPECT_OK(client.channel().write_all("k"));
  run();
  EXPECT_EQ(outcome, success);
  EXPECT_EQ(server.channel().available(), 1U);

  std::string block(std::size_t{8} << 20U, 'x');
  do {
    EXPECT_EQ(client.channel().write_all(block).code(), Errc::timed_out);
  } while (is_over_at_once(client, AsioSocket::wait_write));
  server.shutdown(AsioSocket::shutdown_receive);
  run();
  EXPECT_EQ(outcome, success);

  EXPECT_FALSE(is_over_at_once(client, AsioSocket::wait_read));
  server.shutdown(AsioSocket::shutdown_send);
  run();
  EXPECT_EQ(outcome, success);
  client.async_wait(AsioSocket::wait_error, [this](std::error_code error) { outcome = error; });
  run();
  EXPECT_EQ(outcome, std::error_code(asio::error::operation_not_supported));
}

TEST_P(AsioSockets, OneThatWasRefusedConnectsAgainAndIsAcceptedOntoAnotherExecutor) {
  const SocketAddress any = target().address().resolve(patience).front();
  AsioSocketAcceptor acceptor(context.get_executor(), any, target().server);
  const SocketAddress vacated =
      AsioSocketAcceptor(context.get_executor(), any, target().server).local_address();
  const auto note = [this](std::error_code error) { outcome = error; };
  client = AsioSocket(context.get_executor(), family_of(target()), target().client);
  client.async_connect(vacated, patience, note);
  run();
  EXPECT_EQ(outcome, Errc::refused);
  EXPECT_ERROR(throw client.channel().error().value(), Errc::refused);

  const asio::any_io_executor strand = asio::make_strand(context);
  const auto keep = [this](std::error_code /*error*/, AsioSocket accepted) { server = std::move(accepted); };
  client.async_connect(acceptor.local_address(), patience, note);
  acceptor.async_wait(AsioSocketAcceptor::wait_read, [&](std::error_code error) {
    expect_success(error, 0);
    acceptor.async_accept(strand, keep);
  });
  run();
  EXPECT_EQ(outcome, std::error_code());
  EXPECT_TRUE(server.get_executor() == strand);

  asio::io_context other;
  AsioSocket second(context.get_executor(), family_of(target()), target().client);
  second.async_connect(acceptor.local_address(), patience, note);
  acceptor.async_accept(other, keep);
  run();
  EXPECT_TRUE(server.get_executor() == asio::any_io_executor(other.get_executor()));
  server = {};
}

TEST_P(AsioSockets, ABusyStrandHoldsUpNoOtherSocket) {
  const AsioSocket first(asio::make_strand(context));
  auto [writer, accepted] = connect_sockets(target());
  AsioSocket second(asio::make_strand(context), std::move(accepted));
  std::promise<void> has_read;
  second.async_read_some(asio::buffer(sink), [&](std::error_code, std::size_t) { has_read.set_value(); });
  context.poll();
  asio::post(first.get_executor(), [&, &peer = writer] {
    EXPECT_OK(peer.write_all("x"));
    EXPECT_EQ(has_read.get_future().wait_for(patience), std::future_status::ready);
  });
  const std::jthread other([&] { context.run(); });
  context.run();
}

TEST_P(AsioSockets, AClosedOneKeepsItsAddressesAndItsError) {
  connect();
  const SocketAddress peer = server.channel().remote_address();
  client.channel().set_option(socket_option::linger, 0s);
  client.close();
  start_read();
  run();
  server.close();
  EXPECT_FALSE(server.channel().is_open());
  EXPECT_EQ(server.channel().remote_address(), peer);
  EXPECT_EQ(client.channel().local_address(), peer);
  EXPECT_ERROR(throw server.channel().error().value(), Errc::connection_reset);
}

/// Starts `operation` against a short timer, again and again until it wins, and returns its value.
template <typename Value>
asio::awaitable<Value> race(std::function<asio::awaitable<Value>()> operation) {
  using asio::experimental::awaitable_operators::operator||;
  asio::steady_timer timer(co_await asio::this_coro::executor);
  for (unsigned round = 0;; ++round) {
    timer.expires_after(std::chrono::microseconds(round * 20));
    auto winner = co_await (timer.async_wait(asio::use_awaitable) || operation());
    if (winner.index() == 1) {
      co_return std::get<1>(std::move(winner));
    }
  }
}

void rethrow(const std::exception_ptr& failure) {
  if (failure) {
    std::rethrow_exception(failure);
  }
}

asio::awaitable<void> write_in_races(AsioSocket& socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto piece = asio::buffer(bytes.data(), std::min<std::size_t>(bytes.size(), 700));
    bytes = bytes.subspan(
        co_await race<std::size_t>([&] { return socket.async_write_some(piece, asio::use_awaitable); }));
  }
  socket.close();
}

asio::awaitable<void> read_in_races(AsioSocket& socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto piece = asio::buffer(bytes.data(), bytes.size());
    bytes = bytes.subspan(
        co_await race<std::size_t>([&] { return socket.async_read_some(piece, asio::use_awaitable); }));
  }
}

TEST_P(AsioSockets, AReadOrWriteThatLosesToATimerHasMovedNothing) {
  connect();
  const std::vector<std::byte> sent = make_pattern(scaled(1'000'000), 1);
  std::vector<std::byte> received(sent.size());
  asio::co_spawn(context, write_in_races(client, sent), rethrow);
  asio::co_spawn(context, read_in_races(server, received), rethrow);
  run();
  EXPECT_TRUE(same_bytes(received, sent));
}

asio::awaitable<void> accept_in_races(AsioSocketAcceptor& acceptor, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    auto socket = co_await race<AsioSocket>([&] { return acceptor.async_accept(asio::use_awaitable); });
    EXPECT_OK(socket.channel().write_all("k"));
  }
}

TEST_P(AsioSockets, AnAcceptThatLosesToATimerHasTakenNoClient) {
  constexpr std::size_t count = 50;
  AsioSocketAcceptor acceptor(context.get_executor(), listen_on(target()));
  const std::jthread clients([address = address_of(acceptor.channel())] {
    for (std::size_t index = 0; index < count; ++index) {
      auto socket = dial(target(), address);
      ASSERT_EQ(read_text(socket, 1), "k");
    }
  });
  asio::co_spawn(context, accept_in_races(acceptor, count), rethrow);
  run();
}

TEST_P(AsioSockets, ACancelledConnectLeavesTheSocketUnconnected) {
  const ConnectionId silent(EventChannel::create(), {.transports = target().server});
  silent.bind(target().address());
  silent.listen();
  auto listener = listen_on(target());
  client = AsioSocket(context.get_executor(), new_client(target()));
  const auto start_connect = [&](const SocketAddress& address) {
    client.async_connect(
        address, patience,
        asio::bind_cancellation_slot(signal.slot(), [this](std::error_code error) { outcome = error; }));
    context.restart();
    context.poll_one();
  };
  start_connect(silent.local_address().value());
  signal.emit(asio::cancellation_type::total);
  run();
  EXPECT_EQ(outcome, std::error_code(asio::error::operation_aborted));
  EXPECT_EQ(next_read(client.channel()), Errc::not_connected);

  start_connect(address_of(listener));
  run();
  ASSERT_EQ(outcome, std::error_code());
  EXPECT_EQ(listener.accept(patience)->remote_address(), client.channel().local_address());
}

TEST_P(AsioSockets, RefusalsAndResetsAreErrors) {
  connect();
  client.channel().set_option(socket_option::linger, 0s);
  client.close();
  start_read();
  run();
  EXPECT_EQ(outcome, make_error_code(Errc::connection_reset));

  client = AsioSocket(context.get_executor(), new_client(target()));
  client.async_connect(address_of(listen_on(target())), patience,
                       [&](std::error_code error) { outcome = error; });
  run();
  EXPECT_EQ(outcome, make_error_code(Errc::refused));
}

/// Gives `server` a new key and a certificate that it signed itself, and has `client` trust only that.
void share_certificate(asio::ssl::context& server, asio::ssl::context& client) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                                           EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -3600);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  ASSERT_GT(X509_sign(certificate.get(), key.get(), nullptr), 0);
  ASSERT_EQ(SSL_CTX_use_cert_and_key(server.native_handle(), certificate.get(), key.get(), nullptr, 1), 1);
  ASSERT_EQ(X509_STORE_add_cert(SSL_CTX_get_cert_store(client.native_handle()), certificate.get()), 1);
  client.set_verify_mode(asio::ssl::verify_peer);
}

TEST_P(AsioSockets, TlsRunsOverThem) {
  connect();
  asio::ssl::context server_context(asio::ssl::context::tlsv13_server);
  asio::ssl::context client_context(asio::ssl::context::tlsv13_client);
  share_certificate(server_context, client_context);
  asio::ssl::stream<AsioSocket> secure_server(std::move(server), server_context);
  asio::ssl::stream<AsioSocket> secure_client(std::move(client), client_context);
  const auto expect_done = [](std::error_code error) { expect_success(error, 0); };
  secure_server.async_handshake(asio::ssl::stream_base::server, expect_done);
  secure_client.async_handshake(asio::ssl::stream_base::client, expect_done);
  run();

  const std::vector<std::byte> sent = make_pattern(1'000'000, 1);
  std::vector<std::byte> received(sent.size());
  asio::async_write(secure_client, asio::buffer(sent), expect_success);
  asio::async_read(secure_server, asio::buffer(received), expect_success);
  run();
  EXPECT_TRUE(same_bytes(received, sent));

  secure_client.async_shutdown(expect_done);
  secure_server.async_shutdown(expect_done);
  run();
}

}  // namespace
}  // namespace verbena::test
