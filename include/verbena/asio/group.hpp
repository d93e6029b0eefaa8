#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "verbena/asio/detail/accepts.hpp"
#include "verbena/asio/endpoint.hpp"

namespace VERBENA_ASIO_PUBLIC {

/// A listener whose accepts are Asio operations. AsioGroup::listen() makes it, and its destructor closes it.
/// Movable; thread-safe.
template <typename E = AsioEndpoint>
class AsioAcceptor {
 public:
  /// Where handlers run, unless they name an executor of their own.
  using executor_type = asio::any_io_executor;

  /// Takes over `other`, which may then only be destroyed or assigned to.
  AsioAcceptor(AsioAcceptor&& other) noexcept = default;
  /// Closes this one, and takes over `other`.
  AsioAcceptor& operator=(AsioAcceptor&& other) noexcept {
    AsioAcceptor taken(std::move(other));
    driver_.swap(taken.driver_);
    accepts_.swap(taken.accepts_);
    return *this;
  }
  AsioAcceptor(const AsioAcceptor&) = delete;
  AsioAcceptor& operator=(const AsioAcceptor&) = delete;
  /// Closes it.
  ~AsioAcceptor() { close(); }

  /// Takes the oldest connection that has come up. It takes any cancellation, and then has taken none.
  /// The signature is `void(std::error_code, std::shared_ptr<E>)`.
  template <typename Token>
  auto async_accept(Token&& token) {
    return detail::initiate<void(AsioErrorCode, std::shared_ptr<E>), std::shared_ptr<E>, detail::KeepValue>(
        driver_, std::forward<Token>(token), [driver = driver_, accepts = accepts_](auto operation) {
          accepts->waiting.push(std::move(operation), [accepts] { return accepts->attempt(); });
          driver->schedule();
        });
  }

  /// ServerEndpoint::close(). Accepts complete with Errc::closed.
  void close() noexcept {
    if (accepts_) {
      const auto lock = driver_->lock();
      accepts_->listener->close();
      accepts_->stop();
    }
  }

  /// The address, with the port that it got.
  [[nodiscard]] SocketAddress local_address() const { return accepts_->listener->local_address(); }
  /// The group's executor.
  [[nodiscard]] executor_type get_executor() const noexcept { return driver_->executor(); }

 private:
  friend class AsioGroup<E>;

  AsioAcceptor(std::shared_ptr<detail::AsioDriver> driver, std::shared_ptr<detail::AsioAccepts<E>> accepts)
      : driver_(std::move(driver)), accepts_(std::move(accepts)) {}

  std::shared_ptr<detail::AsioDriver> driver_;
  std::shared_ptr<detail::AsioAccepts<E>> accepts_;
};

/// Makes endpoints of type `E`, an AsioEndpoint or an AsioMessageChannel, and runs them on the caller's
/// executor. It has no thread, and makes progress while any of its operations is outstanding. Thread-safe.
///
/// Its endpoints and acceptors may outlive it. None of them may outlive the executor's context.
template <typename E = AsioEndpoint>
class AsioGroup {
 public:
  /// Where handlers run, unless they name an executor of their own.
  using executor_type = asio::any_io_executor;
  /// Returns a new `E`.
  using Factory = std::function<std::shared_ptr<E>()>;

  /// A group whose endpoints are default-constructed.
  explicit AsioGroup(const executor_type& executor, GroupOptions options = {})
      : AsioGroup(executor, [] { return std::make_shared<E>(); }, std::move(options)) {}
  /// A group whose endpoints come from `factory`. It is threadless, whatever the options say.
  /// Throws Errc::unsupported for GroupOptions::shared_receives.
  AsioGroup(const executor_type& executor, Factory factory, GroupOptions options = {})
      : driver_(std::make_shared<detail::AsioDriver>(executor)),
        group_(
            [driver = driver_, make = std::move(factory)] {
              std::shared_ptr<E> endpoint = make();
              if (endpoint) {
                endpoint->driver_ = driver;
              }
              return endpoint;
            },
            std::move(options)) {
    driver_->open(group_, [this] { group_.drop(); });
    asio::use_service<detail::AsioDriverService>(asio::query(executor, asio::execution::context))
        .add(driver_);
  }
  AsioGroup(const AsioGroup&) = delete;
  AsioGroup& operator=(const AsioGroup&) = delete;
  /// Closes the group. A channel whose peer has stalled goes on delivering in the background.
  ~AsioGroup() { driver_->drop(); }

  /// A new client endpoint. Throws Errc::closed, and what the factory throws.
  [[nodiscard]] std::shared_ptr<E> create_endpoint() {
    return detail::close_when_dropped(group_.create_endpoint());
  }

  /// A new listener. Throws as ServerEndpoint::bind() does.
  [[nodiscard]] AsioAcceptor<E> listen(const Address& address, ListenOptions options = {}) {
    const auto accepts = std::make_shared<detail::AsioAccepts<E>>();
    const auto lock = driver_->lock();
    accepts->listener = group_.create_server_endpoint();
    accepts->listener->bind(address, std::move(options));
    std::erase_if(group_.accepts, [](const auto& weak) { return weak.expired(); });
    group_.accepts.push_back(accepts);
    return {driver_, accepts};
  }

  /// EndpointGroupBase::allocate().
  [[nodiscard]] Buffer allocate(std::size_t size, const AllocateOptions& options = {}) {
    return group_.allocate(size, options);
  }
  /// EndpointGroupBase::register_memory().
  [[nodiscard]] Buffer register_memory(MemorySpan memory, const RegisterOptions& options = {}) {
    return group_.register_memory(memory, options);
  }
  /// EndpointGroupBase::remote().
  [[nodiscard]] RemoteBuffer remote(const Slice& slice, const Device& device = {}) {
    return group_.remote(slice, device);
  }
  /// The same for all of `buffer`.
  [[nodiscard]] RemoteBuffer remote(const Buffer& buffer, const Device& device = {}) {
    return group_.remote(buffer, device);
  }

  /// EndpointGroupBase::close(), which waits while message channels deliver. Operations complete with
  /// Errc::closed. A callback of the options may call it.
  CloseResult close() noexcept { return driver_->close(); }
  /// The executor that it was given.
  [[nodiscard]] executor_type get_executor() const noexcept { return driver_->executor(); }

 private:
  class Group final : public ActiveEndpointGroup<E> {
   public:
    Group(Factory factory, GroupOptions options)
        : ActiveEndpointGroup<E>(std::move(factory), {.group = adapt(std::move(options))}) {}
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    ~Group() override { drop(); }

    void drop() noexcept { this->close_for_destruction(); }

    std::vector<std::weak_ptr<detail::AsioAccepts<E>>> accepts;

   private:
    static GroupOptions adapt(GroupOptions options) {
      if (options.shared_receives) {
        throw Error(Errc::unsupported, "create an Asio group",
                    "each receive belongs to one endpoint's operation", "leave shared_receives unset");
      }
      options.threadless = true;
      return options;
    }

    void dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) override {
      if (event == EventType::disconnected || event == EventType::connect_error) {
        static_cast<E&>(*endpoint).note_ending();
      }
      ActiveEndpointGroup<E>::dispatch(endpoint, event);
    }

    std::size_t on_progress() override {
      const std::size_t handled = ActiveEndpointGroup<E>::on_progress();
      serve_accepts();
      return handled;
    }

    void on_close() noexcept override {
      ActiveEndpointGroup<E>::on_close();
      serve_accepts();
    }

    void serve_accepts() {
      for (const auto& weak : accepts) {
        if (const auto alive = weak.lock()) {
          alive->serve();
        }
      }
    }
  };

  std::shared_ptr<detail::AsioDriver> driver_;
  Group group_;
};

}  // namespace VERBENA_ASIO_PUBLIC
