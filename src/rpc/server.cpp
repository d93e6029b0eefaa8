#include "verbena/rpc/server.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include "base/errors.hpp"
#include "base/thread.hpp"
#include "messages/wire.hpp"
#include "rpc/session.hpp"

namespace verbena {
namespace detail {

struct RpcServerCore {
  explicit RpcServerCore(const RpcServerOptions& options)
      : group([options, table = handlers] { return std::make_shared<RpcSession>(options, table); },
              options.group) {
    handlers->on_disconnected = options.on_disconnected;
    listener->accept_all();
  }

  std::mutex mutex;  // Orders handle() with listen(), after which the handlers are only read.
  std::shared_ptr<RpcHandlers> handlers = std::make_shared<RpcHandlers>();
  bool has_listened = false;
  ActiveEndpointGroup<RpcSession> group;
  std::shared_ptr<ServerEndpoint<RpcSession>> listener = group.create_server_endpoint();
};

}  // namespace detail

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
  Handler& entry = core_->handlers->methods[method];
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

void RpcServer::close(Timeout grace) noexcept {
  if (core_->group.is_closed()) {
    core_->group.close();  // It waits for the handlers, which a close() in one of them did not.
    return;
  }
  core_->listener->close();
  try {
    std::vector sessions = core_->group.endpoints();
    std::erase_if(sessions, [](const auto& session) { return !session->is_connected(); });
    base::poll_with_backoff(grace.deadline(), [&] {
      std::erase_if(sessions, [](const auto& session) { return session->wind_down(); });
      return sessions.empty();
    });
    for (const auto& session : sessions) {
      session->give_up();
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the group closes them, more slowly.
  }
  core_->group.close();
}

}  // namespace verbena
