#pragma once

#include <optional>
#include <string>
#include <vector>

namespace verbena::test {

/// A network of the test's own, with loopback up and no way out. It has no name, and goes when this object
/// and the processes in it have. Start processes in it with ChildOptions::network.
class NetworkNamespace {
 public:
  /// Puts the calling thread in a namespace until the end of the scope. Sockets, threads and processes that
  /// it makes meanwhile stay there.
  class Visit {
   public:
    explicit Visit(const NetworkNamespace& network);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    int home_;
  };

  /// Why this process cannot make one, as the reason for a skip, or nothing if it can.
  static std::optional<std::string> why_unavailable();

  NetworkNamespace();
  NetworkNamespace(const NetworkNamespace&) = delete;
  NetworkNamespace& operator=(const NetworkNamespace&) = delete;
  ~NetworkNamespace();

  /// Runs a command such as `ip`, `tc` or `nft` in it. Throws, with the command's message, if that fails.
  void run(const std::vector<std::string>& command) const;
  /// Joins it to `other` by a veth pair, called `wire` at both ends. Addresses read "192.0.2.1/24".
  void link(const std::string& address, const NetworkNamespace& other,
            const std::string& other_address) const;
  /// Drops every packet that arrives from now on, without a word to either side.
  void drop_incoming() const;

 private:
  int descriptor_ = -1;
};

}  // namespace verbena::test
