#include "endpoints/server_core.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "endpoints/endpoint_core.hpp"

namespace verbena::detail {

std::shared_ptr<ServerCore> ServerCore::create(std::shared_ptr<GroupCore> group, GreetingLayout layout) {
  auto server = base::make_owned<ServerCore>(std::move(group), layout);
  const auto lock = server->lock_open("create a server endpoint");
  server->key_ = server->group_->add(server);
  return server;
}

std::unique_lock<std::mutex> ServerCore::lock_open(std::string_view operation) {
  const bool group_is_closed = group_->live().is_closed();
  std::unique_lock lock(mutex_);
  if (closed_ || group_is_closed) {
    throw Error(Errc::closed, operation,
                group_is_closed ? "the group is closed" : "the server endpoint is closed");
  }
  return lock;
}

const ConnectionId& ServerCore::bound_id(std::string_view operation) const {
  if (!bound_) {
    throw Error(Errc::invalid_state, operation, "the server endpoint is not bound", "call bind()");
  }
  return id_;
}

void ServerCore::bind(const Address& address, ListenOptions options) {
  const std::string operation = "listen on " + address.to_string();
  const auto lock_unbound = [&] {
    auto lock = lock_open(operation);
    if (bound_) {
      throw Error(Errc::invalid_state, operation, "the server endpoint is bound already", "create another");
    }
    return lock;
  };
  lock_unbound().unlock();
  if (options.backlog == 0) {
    throw Error(Errc::invalid_argument, operation, "a backlog of 0 would reject every client");
  }
  greeting_layout_.require_room(operation, options.parameters.private_data, max_accept_private_data);
  const ConnectionId id = group_->create_id(key_, options.connection);
  id.bind(address);  // It may look a name up, which close() must not have to wait for.
  auto kept = std::make_shared<const ListenOptions>(std::move(options));

  const auto lock = lock_unbound();
  id.listen(kept->backlog);
  id_ = id;
  options_ = std::move(kept);
  bound_ = true;
}

// An active group serves its connections whether or not they are accepted, so its application may never ask
// for them. Until it does, they are no reason to turn a client away.
bool ServerCore::is_queue_unwanted() const noexcept {
  return !has_been_asked_ && !ready_.empty() && !EndpointCore::needs_accept(*ready_.front());
}

// Such a queue must not keep every connection that there has ever been. It may double between two looks, so
// that each connection costs a constant time.
void ServerCore::forget_ended() {
  std::list<std::shared_ptr<Endpoint>> ended;  // Destroyed without the lock.
  const std::scoped_lock lock(mutex_);
  if (!is_queue_unwanted() || ready_.size() < std::max<std::size_t>(options_->backlog, 2 * still_up_)) {
    return;
  }
  for (auto next = ready_.begin(); next != ready_.end();) {
    if (const auto each = next++; !(*each)->is_connected()) {
      ended.splice(ended.end(), ready_, each);
    }
  }
  still_up_ = ready_.size();
}

void ServerCore::handle(const ConnectionEvent& event) {
  if (event.type == EventType::device_removed && event.error) {
    return on_loss(*event.error);
  }
  if (event.type != EventType::connect_request) {
    return;
  }
  forget_ended();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const ListenOptions> options = options_;
  const std::size_t connecting = connecting_.size();
  const std::size_t ready = is_queue_unwanted() ? 0 : ready_.size();
  lock.unlock();

  // A request that is dropped unanswered is rejected.
  const std::string peer = event.id.remote_address().value().to_string();
  if (options && connecting + ready >= options->backlog) {
    group_->loop().reporter().report(
        Error(Errc::limit_reached, "accept " + peer,
              fmt::format("the backlog is full: {} connections wait for accept(), and {} are on their way up",
                          ready, connecting),
              "accept them, or raise ListenOptions::backlog"));
  } else if (options) {
    try {
      take_request(event, *options);
    } catch (...) {
      if (!is_closed()) {
        group_->loop().reporter().report(base::current_error("accept " + peer));
      }
    }
  }
}

void ServerCore::on_loss(const Error& error) {
  std::unique_lock lock(mutex_);
  loss_ = error;
  lock.unlock();
  group_->loop().notify();
  group_->loop().reporter().report(error);  // A server that never calls accept() hears of it only here.
}

void ServerCore::take_request(const ConnectionEvent& event, const ListenOptions& options) {
  if (options.screen) {
    ConnectRequest request{.remote_address = event.id.remote_address().value(),
                           .transport = event.id.transport().value(),
                           .private_data = greeting_layout_.strip(event.private_data)};
    options.screen(request);
    if (request.rejection) {
      event.id.reject(*request.rejection);
      return;
    }
  }
  const std::shared_ptr<Endpoint> endpoint = group_->create_endpoint();
  {
    const auto lock = lock_open("accept");
    connecting_.emplace(endpoint.get(), endpoint);
  }
  const auto on_settled = [weak = weak_from_this(), key = endpoint.get()](bool connected) {
    if (const auto server = weak.lock()) {
      server->settle(key, connected);
    }
  };
  // An endpoint that never starts must not keep its place in the backlog.
  base::ScopeExit give_place_back([&] { on_settled(false); });
  EndpointCore::Plan plan{.parameters = options.parameters,
                          .queue_sizes = options.queue_sizes,
                          .set_up = options.set_up,
                          .on_settled = on_settled};
  if (EndpointCore::of(*endpoint).start_accept(event, std::move(plan))) {
    give_place_back.dismiss();
  }
}

void ServerCore::settle(const Endpoint* endpoint, bool connected) {
  std::unique_lock lock(mutex_);
  auto entry = connecting_.extract(endpoint);
  if (entry && connected) {
    ready_.push_back(std::move(entry.mapped()));
  }
  lock.unlock();
  hand_over();
}

void ServerCore::hand_over() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!handler_ || ready_.empty()) {
      return;
    }
    const std::shared_ptr<const Handler> handler = handler_;
    std::shared_ptr<Endpoint> endpoint = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    group_->loop().reporter().guard("run the handler of accept_all",
                                    [&] { (*handler)(std::move(endpoint)); });
  }
}

std::shared_ptr<Endpoint> ServerCore::take_ready() {
  const auto lock = lock_open("accept");
  static_cast<void>(bound_id("accept"));
  if (handler_) {
    throw Error(Errc::invalid_state, "accept", "accept_all() takes this server endpoint's connections");
  }
  has_been_asked_ = true;
  if (ready_.empty() && loss_) {
    throw Error(*loss_);
  }
  if (ready_.empty()) {
    return nullptr;
  }
  std::shared_ptr<Endpoint> endpoint = std::move(ready_.front());
  ready_.pop_front();
  return endpoint;
}

std::shared_ptr<Endpoint> ServerCore::accept(Deadline deadline) {
  std::shared_ptr<Endpoint> endpoint;
  group_->live().loop().wait_until("accept", deadline, [&] { return (endpoint = take_ready()) != nullptr; });
  return endpoint;
}

void ServerCore::accept_all(Handler handler) {
  auto kept = std::make_shared<const Handler>(std::move(handler));
  const auto lock = lock_open("accept all");
  if (handler_) {
    throw Error(Errc::invalid_state, "accept all", "it has been called before");
  }
  handler_ = std::move(kept);
  if (bound_) {
    group_->loop().post([server = shared_from_this()] { server->hand_over(); });
  }
}

Errc ServerCore::end(Ending ending) noexcept {
  if (group_->is_inherited()) {
    return Errc::none;
  }
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto options = std::exchange(options_, nullptr);
  const auto handler = std::exchange(handler_, nullptr);
  const auto connecting = std::exchange(connecting_, {});
  const auto ready = std::exchange(ready_, {});
  lock.unlock();

  id_.close();
  for (const auto& [key, endpoint] : connecting) {
    endpoint->close();
  }
  for (const auto& endpoint : ready) {
    EndpointCore::of(*endpoint).start_close();
  }
  for (const auto& endpoint : ready) {
    EndpointCore::of(*endpoint).finish_delivery(ending);
  }
  for (const auto& endpoint : ready) {
    EndpointCore::of(*endpoint).end(ending);
  }
  group_->remove(key_);
  group_->loop().notify();
  return Errc::none;
}

}  // namespace verbena::detail
