#include "verbena/cm/connection_id.hpp"

#include "cm/connection_state.hpp"
#include "provider/internals.hpp"

namespace verbena {

using detail::Internals;

namespace {

std::shared_ptr<detail::ConnectionState> create_id(const EventChannel& channel, ConnectionOptions options) {
  constexpr std::string_view operation = "create a connection id";
  Internals::live(channel);
  if (options.keepalive.count() < 0 || options.handshake_timeout.count() <= 0 ||
      options.max_pending_handshakes == 0) {
    throw Error(Errc::invalid_argument, operation,
                "keepalive is negative, or handshake_timeout or max_pending_handshakes is not positive");
  }
  options.transports = options.transports.or_default();
  cm::require_any_of(options.transports);
  return detail::ConnectionState::create(Internals::unwrap(channel), options);
}

provider::QueuePairSetup make_setup(const ProtectionDomain& domain, const QueuePairOptions& options) {
  constexpr std::string_view operation = "create a queue pair";
  if (!options.send_completions) {
    throw Error(Errc::invalid_argument, operation, "it has no completion queue",
                "set QueuePairOptions::send_completions");
  }
  if (options.shared_receives && options.shared_receives.protection_domain() != domain) {
    throw Error(Errc::invalid_argument, operation,
                "the shared receive queue belongs to another protection domain");
  }
  QueuePairLimits limits = fit_queue_sizes(domain.device(), options.sizes);
  if (options.shared_receives) {
    limits.receives = 0;
    limits.receive_elements = options.shared_receives.limits().elements;
  }
  return {.domain = Internals::unwrap(domain),
          .send_completions = Internals::unwrap(options.send_completions),
          .receive_completions = Internals::unwrap(options.receive_completions ? options.receive_completions
                                                                               : options.send_completions),
          .shared_receives = Internals::unwrap(options.shared_receives),
          .limits = limits,
          .inline_bytes_required = options.sizes.inline_bytes.has_value(),
          .signal_all = options.signal_all};
}

}  // namespace

ConnectionId::ConnectionId(const EventChannel& channel, const ConnectionOptions& options)
    : Handle(create_id(channel, options)) {}

void ConnectionId::bind(const Address& address) const { Internals::live(*this).bind(address); }
void ConnectionId::listen(std::uint32_t backlog) const { Internals::live(*this).listen(backlog); }

void ConnectionId::resolve_address(const Address& destination, Timeout timeout) const {
  Internals::live(*this).resolve_address(destination, timeout.deadline());
}

void ConnectionId::resolve_route() const { Internals::live(*this).resolve_route(); }

QueuePair ConnectionId::create_queue_pair(const ProtectionDomain& domain,
                                          const QueuePairOptions& options) const {
  return Internals::wrap<QueuePair>(Internals::live(*this).create_queue_pair(make_setup(domain, options)));
}

void ConnectionId::connect(Timeout timeout, const ConnectionParameters& parameters) const {
  Internals::live(*this).connect(parameters, timeout.deadline(), false);
}

void ConnectionId::connect_with_fallback(Timeout timeout, const ConnectionParameters& parameters) const {
  Internals::live(*this).connect(parameters, timeout.deadline(), true);
}

void ConnectionId::accept(const ConnectionParameters& parameters) const {
  Internals::live(*this).accept(parameters);
}
void ConnectionId::reject(const PrivateData& private_data) const {
  Internals::live(*this).reject(private_data);
}
void ConnectionId::disconnect() const { Internals::live(*this).disconnect(); }

CloseResult ConnectionId::close() const noexcept {
  auto* state = Internals::live_or_null(*this);
  return state != nullptr ? state->close() : Errc::none;
}

std::optional<SocketAddress> ConnectionId::local_address() const {
  const auto facts = Internals::live(*this).facts();
  return facts.path ? facts.path->local : facts.bound;
}

std::optional<SocketAddress> ConnectionId::remote_address() const {
  const auto path = Internals::live(*this).facts().path;
  return path ? std::optional(path->remote) : std::nullopt;
}

Device ConnectionId::device() const {
  const auto path = Internals::live(*this).facts().path;
  return path ? Internals::wrap<Device>(path->device) : Device();
}

std::optional<Transport> ConnectionId::transport() const {
  const auto path = Internals::live(*this).facts().path;
  return path ? std::optional(path->transport) : std::nullopt;
}

std::string ConnectionId::transport_reason() const {
  const auto path = Internals::live(*this).facts().path;
  return path ? path->reason : std::string();
}

TransportSet ConnectionId::listening_transports() const { return Internals::live(*this).facts().listening; }
Capabilities ConnectionId::capabilities() const { return Internals::live(*this).capabilities(); }
QueuePair ConnectionId::queue_pair() const {
  return Internals::wrap<QueuePair>(Internals::live(*this).facts().queue_pair);
}
rdma_cm_id* ConnectionId::native_handle() const { return Internals::live(*this).native_handle(); }
void ConnectionId::set_context(std::uint64_t context) const { object().context().store(context); }
std::uint64_t ConnectionId::context() const { return object().context().load(); }

}  // namespace verbena
