// The client connects with its plan as private data, and introduces its memory. The server answers likewise
// once its receives are posted. Then come the idle connections, and then the test.

#include "bench/verbs_tests.hpp"

#include <mutex>
#include <utility>

#include "bench/loops.hpp"
#include "wire.hpp"

namespace verbena::cli {
namespace {

// The byte that follows the plan in the private data.
enum class Role : std::uint8_t { measured, idle };

constexpr std::uint32_t queue_depth = Plan::bursts * Plan::max_chain + 32;  // With room for notices.
constexpr QueueSizes measured_sizes{
    .sends = queue_depth, .receives = queue_depth, .send_elements = 1, .receive_elements = 1};
constexpr QueueSizes idle_sizes{.sends = 1, .receives = 1, .send_elements = 1, .receive_elements = 1};

class BenchEndpoint final : public Mailbox {
 public:
  BenchEndpoint() : Mailbox(1) { set_patience(bench_patience); }

  void connect_for(const Plan& plan, Role role, const Address& address, Deadline deadline,
                   const ConnectionOptions& connection) {
    role_ = role;
    const auto request = WireWriter().bytes(plan.encode()).number(static_cast<std::uint8_t>(role)).finish();
    connect_with_greeting(
        *this, address, deadline,
        {.connection = connection, .parameters = {.private_data = request}, .queue_sizes = measured_sizes});
  }

  [[nodiscard]] bool is_idle() const {
    if (!is_server_side()) {
      return role_ == Role::idle;
    }
    const PrivateData request = peer_private_data();
    return request.size() > Plan::encoded_size && Role(request.bytes()[Plan::encoded_size]) == Role::idle;
  }

 private:
  void on_set_up() override {
    if (!is_idle()) {
      Mailbox::on_set_up();
    }
  }

  Role role_ = Role::measured;
};

BenchEndpoint& as_bench_endpoint(Endpoint& endpoint) { return static_cast<BenchEndpoint&>(endpoint); }

// Gives idle connections the smallest queue pairs, on the completion queue of the measured one.
class BenchGroup final : public EndpointGroup<Mailbox> {
 public:
  explicit BenchGroup(TransportSet transports)
      : EndpointGroup([] { return std::make_shared<BenchEndpoint>(); }, {.transports = transports}) {}
  BenchGroup(const BenchGroup&) = delete;
  BenchGroup& operator=(const BenchGroup&) = delete;
  ~BenchGroup() override { close(); }

  void share_queue_of(const Endpoint& measured) {
    const std::lock_guard lock(mutex_);
    shared_ = measured.completion_queue();
  }

 private:
  QueueAssignment create_completion_queue(Endpoint& endpoint, const Device& device,
                                          std::uint32_t capacity) override {
    if (!as_bench_endpoint(endpoint).is_idle()) {
      return EndpointGroup::create_completion_queue(endpoint, device, capacity);
    }
    const std::lock_guard lock(mutex_);
    if (!shared_) {
      throw ProtocolError("an idle connection came before the measured one");
    }
    return {.queue = shared_, .use = QueueUse::shared};
  }

  QueuePair create_queue_pair(Endpoint& endpoint, const ConnectionId& id, const ProtectionDomain& domain,
                              QueuePairOptions options) override {
    if (as_bench_endpoint(endpoint).is_idle()) {
      options.sizes = idle_sizes;
    }
    return id.create_queue_pair(domain, options);
  }

  std::mutex mutex_;
  CompletionQueue shared_;
};

Opcode opcode_of(const Plan& plan) {
  if (plan.test.starts_with("send")) {
    return Opcode::send;
  }
  if (plan.test.starts_with("write")) {
    return Opcode::write;
  }
  return plan.test.starts_with("read") ? Opcode::read : Opcode::fetch_add;
}

bool is_ping_pong(const Plan& plan) {
  return plan.is_latency() && (opcode_of(plan) == Opcode::send || opcode_of(plan) == Opcode::write);
}

struct Loops {
  Measurement (*measure)(Link& link, Opcode opcode);
  void (*serve)(Link& link, Opcode opcode, const Ready& ready);
};

Loops loops_of(const Plan& plan) {
  if (plan.test == "write-poll-lat") {
    return {measure_polled_writes, serve_polled_writes};
  }
  if (plan.test == "read-after-rpc" || plan.test == "read-idle-lat") {
    return {measure_absent_reads, serve_absent_reads};
  }
  if (is_ping_pong(plan)) {
    return {measure_ping_pong, serve_ping_pong};
  }
  return {plan.is_latency() ? measure_round_trips : measure_stream, serve_stream};
}

// The least that the test needs.
Access rights_for(const Plan& plan, const Endpoint& endpoint) {
  const Capabilities capabilities = endpoint.capabilities();
  const bool is_target = endpoint.is_server_side();
  switch (opcode_of(plan)) {
    case Opcode::write:
      return is_target || is_ping_pong(plan) ? Access::remote_write : Access::none;
    case Opcode::read:
      if (is_target) {
        return Access::remote_read;
      }
      return capabilities.read_needs_remote_write ? Access::remote_write : Access::none;
    case Opcode::fetch_add:
      if (!capabilities.atomics) {
        throw Error(Errc::unsupported, "run " + plan.test, "this connection has no atomics");
      }
      return is_target ? Access::remote_atomic : Access::none;
    default:
      return Access::none;
  }
}

class VerbsServer final : public BenchServer {
 public:
  VerbsServer(const Address& address, const ConnectionOptions& connection, const Admission& admission)
      : admission_(admission), group_(connection.transports), listener_(group_.create_server_endpoint()) {
    ListenOptions options;
    options.connection = connection;
    options.queue_sizes = measured_sizes;
    options.backlog = admission.max_idle_connections + 64;
    options.screen = [admission](ConnectRequest& request) {
      try {
        static_cast<void>(admission.admit(request.private_data.bytes()));
      } catch (const ProtocolError& error) {
        reject_with_reason(request, error.what());
      }
    };
    listener_->bind(address, std::move(options));
  }

  [[nodiscard]] SocketAddress address() const override { return listener_->local_address(); }

  Plan serve(Timeout timeout) override {
    RemoteBuffer client_memory;
    const auto client = accept_first_to_speak(*listener_, timeout, [&](Mailbox& candidate) {
      client_memory = RemoteBuffer::decode(candidate.receive_last());
    });
    Plan plan = admission_.admit(client->peer_private_data().bytes());
    group_.share_queue_of(*client);

    std::vector<std::shared_ptr<Mailbox>> idle;
    Link link(*client, plan, rights_for(plan, *client));
    link.set_peer(client_memory);
    const auto ready = [&] {
      link.introduce();
      idle = accept_idle(plan.idle_connections);
    };
    loops_of(plan).serve(link, opcode_of(plan), ready);
    return plan;
  }

 private:
  std::vector<std::shared_ptr<Mailbox>> accept_idle(std::uint32_t count) {
    std::vector<std::shared_ptr<Mailbox>> idle;
    while (idle.size() < count) {
      if (auto endpoint = listener_->accept(bench_patience); as_bench_endpoint(*endpoint).is_idle()) {
        idle.push_back(std::move(endpoint));
      }
    }
    return idle;
  }

  Admission admission_;
  BenchGroup group_;
  std::shared_ptr<ServerEndpoint<Mailbox>> listener_;
};

}  // namespace

std::unique_ptr<BenchServer> listen_for_verbs(const Address& address, const ConnectionOptions& connection,
                                              const Admission& admission) {
  return std::make_unique<VerbsServer>(address, connection, admission);
}

Measurement measure_verbs(const Address& address, const ConnectionOptions& connection, const Plan& plan) {
  BenchGroup group(connection.transports);
  std::shared_ptr<Mailbox> server;
  retry_while_refused(address, [&](Deadline deadline) {
    server = group.create_endpoint();
    as_bench_endpoint(*server).connect_for(plan, Role::measured, address, deadline, connection);
  });
  group.share_queue_of(*server);

  Link link(*server, plan, rights_for(plan, *server));
  link.introduce();
  link.set_peer(RemoteBuffer::decode(server->receive_last()));

  std::vector<std::shared_ptr<Mailbox>> idle(plan.idle_connections);
  for (auto& endpoint : idle) {
    endpoint = group.create_endpoint();
    as_bench_endpoint(*endpoint).connect_for(plan, Role::idle, server->remote_address(),
                                             Clock::now() + connect_patience, connection);
  }

  Measurement measurement = loops_of(plan).measure(link, opcode_of(plan));
  measurement.transport = server->transport();
  link.finish();
  return measurement;
}

}  // namespace verbena::cli
