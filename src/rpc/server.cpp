#include "verbena/rpc/server.hpp"

#include <algorithm>
#include <deque>
#include <exception>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "messages/wire.hpp"
#include "rpc/connection.hpp"
#include "rpc/wire.hpp"

namespace verbena {
namespace detail {

using RpcHandlers = std::unordered_map<std::uint32_t, RpcServer::Handler>;

/// The server's end of one connection. A request is kept until its answer has left, so the channel's window
/// bounds the calls and the answers that are here, and holds back a client that takes no answers.
class RpcSession final : public rpc::Connection {
 public:
  RpcSession(const MessageOptions& options, std::shared_ptr<const RpcHandlers> handlers)
      : Connection(options), handlers_(std::move(handlers)) {}

  /// Runs the application's code, whose exception fails `call`.
  template <typename Body>
  static void run(RpcCall& call, const Body& body) {
    try {
      body();
    } catch (const std::exception& error) {
      call.fail(error.what());
      throw;
    }
  }

  Errc answer(const rpc::Header& header, std::span<const std::byte> body, Message request) noexcept {
    const Errc code = send_or_queue(header, body, request);
    if (code == Errc::limit_reached || code == Errc::message_too_large) {
      abandon_requests();  // Nothing else would tell the client that no answer comes.
    }
    return code;
  }

  [[nodiscard]] std::size_t longest_body() const noexcept { return longest_body_; }

 private:
  struct Unsent {
    std::vector<std::byte> answer;
    Message request;
  };

  Errc send_or_queue(const rpc::Header& header, std::span<const std::byte> body, Message& request) noexcept
      try {
    const std::scoped_lock lock(mutex_);
    if (has_ended_) {
      return Errc::disconnected;
    }
    header.encode(body, scratch_);
    const Errc code = unsent_.empty() ? try_send(scratch_).code() : Errc::queue_full;
    if (code == Errc::queue_full) {
      unsent_.push_back({std::exchange(scratch_, {}), std::move(request)});
      return Errc::none;
    }
    rpc::trim(scratch_);
    return code;
  } catch (...) {
    return base::current_errc();
  }

  void on_connected() override {
    longest_body_ = std::max<std::size_t>(max_send_size(), rpc::Header::size) - rpc::Header::size;
  }

  void on_message(Message message) override {
    if (is_closed()) {
      return;
    }
    const std::optional<rpc::Header> header = rpc::Header::decode(message.bytes());
    if (!header || header->kind != rpc::Kind::request) {
      return reject_peer("RPC request");
    }
    RpcCall call;
    call.session_ = std::static_pointer_cast<RpcSession>(shared_from_this());
    call.request_ = std::move(message);
    call.id_ = header->id;
    call.method_ = header->method;
    if (const auto found = handlers_->find(header->method); found != handlers_->end()) {
      run(call, [&] { found->second(call); });
    } else {
      call.answer(RpcStatus::unknown_method, fmt::format("method {}", header->method));
    }
  }

  void on_writable() override {
    Connection::on_writable();
    const std::scoped_lock lock(mutex_);
    for (; !unsent_.empty(); unsent_.pop_front()) {
      if (const Result sent = try_send(unsent_.front().answer); !sent) {
        if (sent == Errc::limit_reached || sent == Errc::message_too_large) {
          abandon_requests();
        }
        return;
      }
    }
  }

  void on_disconnected() override {
    {
      const std::scoped_lock lock(mutex_);
      has_ended_ = true;
      unsent_.clear();
    }
    // A handler may own calls, and so this session.
    handlers_.reset();
    Connection::on_disconnected();
  }

  std::shared_ptr<const RpcHandlers> handlers_;
  std::size_t longest_body_ = 0;
  std::mutex mutex_;
  std::vector<std::byte> scratch_;
  std::deque<Unsent> unsent_;
  bool has_ended_ = false;
};

struct RpcServerCore {
  explicit RpcServerCore(const RpcServerOptions& options)
      : group([messages = options.messages,
               table = handlers] { return std::make_shared<RpcSession>(messages, table); },
              options.group) {
    listener->accept_all();
  }

  std::mutex mutex;  // Orders handle() with listen(), after which the handlers are only read.
  std::shared_ptr<RpcHandlers> handlers = std::make_shared<RpcHandlers>();
  bool has_listened = false;
  ActiveEndpointGroup<RpcSession> group;
  std::shared_ptr<ServerEndpoint<RpcSession>> listener = group.create_server_endpoint();
};

}  // namespace detail

RpcCall& RpcCall::operator=(RpcCall&& other) noexcept {
  RpcCall taken(std::move(other));
  std::swap(session_, taken.session_);
  std::swap(request_, taken.request_);
  std::swap(id_, taken.id_);
  std::swap(method_, taken.method_);
  return *this;
}

RpcCall::~RpcCall() { fail("the handler dropped the call without an answer"); }

std::span<const std::byte> RpcCall::bytes() const noexcept {
  return request_ ? request_.bytes().subspan(rpc::Header::size) : std::span<std::byte>();
}

const Endpoint& RpcCall::endpoint() const {
  if (!session_) {
    throw Error(Errc::invalid_state, "use a remote call", "it has been answered or moved");
  }
  return *session_;
}

Errc RpcCall::reply(RpcBytes reply) noexcept {
  if (session_ && reply.bytes().size() > session_->longest_body()) {
    fail("the reply is longer than the client's max_message_size");
    return Errc::message_too_large;
  }
  return answer(RpcStatus::replied, reply);
}

Errc RpcCall::fail(std::string_view reason) noexcept { return answer(RpcStatus::failed, reason); }

Errc RpcCall::answer(RpcStatus status, RpcBytes body) noexcept {
  const std::shared_ptr<detail::RpcSession> session = std::exchange(session_, nullptr);
  if (!session) {
    return Errc::invalid_state;
  }
  const rpc::Kind refusal = status == RpcStatus::failed ? rpc::Kind::failure : rpc::Kind::unknown_method;
  return session->answer(
      {.kind = status == RpcStatus::replied ? rpc::Kind::reply : refusal, .method = method_, .id = id_},
      body.bytes().first(std::min(body.bytes().size(), session->longest_body())), std::move(request_));
}

void RpcCall::read(SliceList target, const RemoteBuffer& source, Continuation then) {
  transfer(verbena::read(std::move(target), source), std::move(then));
}

void RpcCall::write(SliceList source, const RemoteBuffer& target, Continuation then) {
  transfer(verbena::write(std::move(source), target), std::move(then));
}

void RpcCall::transfer(const SendRequest& request, Continuation then) {
  static_cast<void>(endpoint());
  const std::shared_ptr<detail::RpcSession> session = session_;
  auto kept = std::make_shared<RpcCall>(std::move(*this));
  session->transfer(request, [kept = std::move(kept), then = std::move(then)](Result outcome) {
    RpcCall call = std::move(*kept);
    try {
      detail::RpcSession::run(call, [&] { then(call, outcome); });
    } catch (...) {
      base::log(LogLevel::warning, "{}", base::current_error("continue a remote call").what());
    }
  });
}

RpcServer::RpcServer(const RpcServerOptions& options) {
  constexpr std::string_view operation = "create an RPC server";
  if (options.group.group.threadless) {
    throw Error(Errc::invalid_argument, operation, "a threadless group would run no handler");
  }
  if (!messages::is_valid(options.messages)) {
    throw Error(Errc::invalid_argument, operation, "one of its MessageOptions is out of range");
  }
  core_ = std::make_unique<detail::RpcServerCore>(options);
}

RpcServer::~RpcServer() { close(); }

void RpcServer::handle(std::uint32_t method, Handler handler) {
  const std::string operation = fmt::format("add a handler for method {}", method);
  const std::scoped_lock lock(core_->mutex);
  if (core_->has_listened) {
    throw Error(Errc::invalid_state, operation, "the server listens already", "add all before listen()");
  }
  if (!handler) {
    throw Error(Errc::invalid_argument, operation, "the handler is empty");
  }
  Handler& entry = (*core_->handlers)[method];
  if (entry) {
    throw Error(Errc::invalid_argument, operation, "it has one already");
  }
  entry = std::move(handler);
}

SocketAddress RpcServer::listen(const Address& address, ListenOptions options) {
  const std::scoped_lock lock(core_->mutex);
  core_->listener->bind(address, std::move(options));
  core_->has_listened = true;
  return core_->listener->local_address();
}

Buffer RpcServer::allocate(std::size_t size, const AllocateOptions& options) {
  return core_->group.allocate(size, options);
}

void RpcServer::close() noexcept { core_->group.close(); }

}  // namespace verbena
