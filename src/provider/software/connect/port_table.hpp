#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "base/descriptor.hpp"
#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::software {

/// Whose port numbers those of an address are.
enum class PortSpace : std::uint8_t {
  tcp,  ///< TCP's own, as on iWARP. The port is reserved there, so that it means the same on both transports.
  rdma,  ///< RDMA_PS_TCP on InfiniBand. It has the same names on this host, so ends of these two find each
         ///< other.
  datagram,
  infiniband,
  ipoib,
};

/// The names under which a listener for `destination` may be found on this host: its own, then the
/// wildcards'.
std::array<std::string, 3> names_covering(PortSpace space, const SocketAddress& destination);
/// Whether `destination` is on this host, and its port has a listener for another address or family.
bool has_other_listener(PortSpace space, const SocketAddress& destination);

/// The addresses that a device's ids are bound to. It has the kernel's rules for its own ids, and sees those
/// of other processes by their claims. It needs the device's lock.
class PortTable {
 public:
  enum class Holder : std::uint8_t {
    program,      ///< It has asked for the address, and may go on to listen.
    client,       ///< It gets a port only so that it has one.
    tcp_adapter,  ///< An iWARP adapter's listener has the TCP port already.
  };

  class Binding {
   public:
    /// Port 0 picks one. Throws Errc::address_in_use, or as the kernel does, Errc::address_unavailable for a
    /// conflict with a wildcard.
    Binding(PortTable& table, PortSpace space, const SocketAddress& wanted, const ConnectionOptions& options,
            Holder holder);
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
    ~Binding();

    [[nodiscard]] const SocketAddress& address() const noexcept { return address_; }
    [[nodiscard]] std::string name() const;
    /// An address that was shared is this one's alone from now on. `options` may have changed which families
    /// it is for.
    void take_for_listening(const ConnectionOptions& options);
    /// These two give sockets that listen, or empty ones for a transport that it does not serve.
    base::Descriptor listen_on_this_host();
    base::Descriptor listen_on_tcp_port();

   private:
    void reserve_tcp_port();
    void take(const SocketAddress& address, Holder holder);
    void check_own_ids() const;
    void claim_name();
    void do_without_name() const;

    PortTable& table_;
    const PortSpace space_;
    ConnectionOptions options_;
    SocketAddress address_;
    bool is_shared_;
    base::Descriptor reservation_;
    base::Descriptor claim_;
    std::shared_ptr<const void> range_;
  };

 private:
  /// Ephemeral ports are claimed 64 at a time, so that they are unique on the host with few descriptors.
  struct Range {
    base::Descriptor claim;
    std::uint16_t first = 0;
    std::uint16_t latest = 0;
  };

  std::pair<std::uint16_t, std::shared_ptr<Range>> pick(PortSpace space);

  std::multimap<std::pair<PortSpace, std::uint16_t>, const Binding*> bindings_;
  std::weak_ptr<Range> range_;
};

}  // namespace verbena::software
