// A key-value cache. A PUT is a send that the server handles. A GET is one read of the server's table, and
// costs the server's CPU nothing.
// Usage: key_value serve :7471, and then key_value use HOST:7471

#include <unistd.h>

#include <array>
#include <cstring>
#include <iostream>
#include <optional>
#include <string>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;
using verbena::Access;

namespace {

// One bucket. A read can overlap a PUT and see half of each version, which the checksum gives away.
// std::hash will do while both ends are the same program.
struct Entry {
  std::array<char, 24> key{};
  std::array<char, 96> value{};
  std::size_t checksum = 0;  // 0 in a bucket that was never used.

  [[nodiscard]] std::size_t digest() const {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(this), offsetof(Entry, checksum)}) |
           1U;
  }
  [[nodiscard]] std::string_view name() const { return {key.data(), strnlen(key.data(), key.size())}; }
};

constexpr std::size_t bucket_count = 4096;

// A newer key takes the bucket of an older one: this is a cache.
std::size_t offset_of(std::string_view key) {
  return std::hash<std::string_view>()(key) % bucket_count * sizeof(Entry);
}

// The server's end of one connection. The group has one completion thread, so PUTs never overlap.
class Keeper : public verbena::ActiveEndpoint {
 public:
  explicit Keeper(const verbena::Buffer& table) : table_(table) {}

 private:
  void on_set_up() override {
    inbox_ = allocate(sizeof(Entry));
    post_receive(verbena::receive(inbox_)).throw_if_failed();
    set_private_data(remote(table_).encode());
  }

  void on_completion(const verbena::WorkCompletion& completion) override {
    if (!completion.is_success() || !completion.is_receive()) {
      return;
    }
    Entry entry;
    std::memcpy(&entry, inbox_.data(), sizeof entry);
    entry.checksum = entry.digest();
    std::memcpy(table_.data() + offset_of(entry.name()), &entry, sizeof entry);
    if (!post_receive(verbena::receive(inbox_)) || !post_send(verbena::send({}).signaled())) {
      close();
    }
  }

  verbena::Buffer table_;
  verbena::Buffer inbox_;
};

class Client {
 public:
  explicit Client(const verbena::Address& address) : server_(group_.create_endpoint()) {
    server_->connect(address, 10s);
    std::cout << "connected over " << server_->transport() << '\n';
    table_ = verbena::RemoteBuffer::decode(server_->peer_private_data().bytes());
    const Access rights =
        server_->capabilities().read_needs_remote_write ? Access::remote_write : Access::none;
    scratch_ = group_.allocate(sizeof(Entry), {.access = Access::local_write | rights});
  }

  void put(std::string_view key, std::string_view value) {
    Entry entry;
    if (key.size() > entry.key.size() || value.size() > entry.value.size()) {
      throw std::length_error("the key or the value is too long");
    }
    key.copy(entry.key.data(), key.size());
    value.copy(entry.value.data(), value.size());
    std::memcpy(scratch_.data(), &entry, sizeof entry);
    server_->post_receive(verbena::receive()).throw_if_failed();
    server_->post_send(verbena::send(scratch_).signaled()).throw_if_failed();
    server_->wait_for_completion(10s).throw_if_failed();  // The send and the answer, in either order.
    server_->wait_for_completion(10s).throw_if_failed();
  }

  std::optional<std::string> get(std::string_view key) {
    Entry entry;
    do {
      const verbena::RemoteBuffer bucket = table_.slice(offset_of(key), sizeof entry);
      server_->post_send(verbena::read(scratch_, bucket).signaled()).throw_if_failed();
      server_->wait_for_completion(10s).throw_if_failed();
      std::memcpy(&entry, scratch_.data(), sizeof entry);
    } while (entry.checksum != 0 && entry.checksum != entry.digest());
    if (entry.checksum == 0 || entry.name() != key) {
      return std::nullopt;
    }
    return std::string(entry.value.data(), strnlen(entry.value.data(), entry.value.size()));
  }

 private:
  verbena::EndpointGroup<> group_;
  std::shared_ptr<verbena::Endpoint> server_;
  verbena::RemoteBuffer table_;
  verbena::Buffer scratch_;
};

void serve(const verbena::Address& address) {
  verbena::Buffer table;
  verbena::ActiveEndpointGroup group([&table] { return std::make_shared<Keeper>(table); });
  table = group.allocate(bucket_count * sizeof(Entry), {.access = Access::remote_read});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(address);
  std::cout << "listening on " << listener->local_address() << '\n' << std::flush;
  ::pause();
}

void use(const verbena::Address& address) {
  Client client(address);
  client.put("lemon", "green");
  client.put("verbena", "purple");
  client.put("lemon", "yellow");
  for (const char* key : {"lemon", "verbena", "thyme"}) {
    std::cout << key << ": " << client.get(key).value_or("not found") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "use") {
    throw std::invalid_argument("usage: key_value serve|use ADDRESS");
  }
  role == "serve" ? serve(argv[2]) : use(argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
