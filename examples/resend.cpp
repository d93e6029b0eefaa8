// A librdmacm program that survives a broken connection, to try `verbena run --fault` on. The client sends
// the numbers from 1 to 100. After any failure it connects again, and goes on with the number that failed.
//
//     c++ -std=c++20 resend.cpp -lrdmacm -libverbs -o resend
//     ./resend &
//     ./resend 127.0.0.1

#include <poll.h>
#include <rdma/rdma_verbs.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

namespace {

constexpr int last_number = 100;

using Endpoint = std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_ep)>;
using Region = std::unique_ptr<ibv_mr, decltype(&rdma_dereg_mr)>;

void check(bool has_succeeded, const char* call) {
  if (!has_succeeded) {
    throw std::system_error(errno, std::generic_category(), call);
  }
}

/// Without a host, it is one to listen on.
Endpoint make_endpoint(const char* host) {
  rdma_addrinfo hints{};
  hints.ai_flags = host == nullptr ? RAI_PASSIVE : 0;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  check(rdma_getaddrinfo(host, "7471", &hints, &found) == 0, "rdma_getaddrinfo");
  const std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> address(found, rdma_freeaddrinfo);
  ibv_qp_init_attr shape{};
  shape.cap = {.max_send_wr = 1,
               .max_recv_wr = 1,
               .max_send_sge = 1,
               .max_recv_sge = 1,
               .max_inline_data = sizeof(int)};
  rdma_cm_id* id = nullptr;
  check(rdma_create_ep(&id, address.get(), nullptr, &shape) == 0, "rdma_create_ep");
  return {id, rdma_destroy_ep};
}

void send_from(int& number, const char* host) {
  const Endpoint id = make_endpoint(host);
  check(rdma_connect(id.get(), nullptr) == 0, "rdma_connect");
  std::printf("client: sending from %d on %s\n", number, ibv_get_device_name(id->verbs->device));
  for (; number <= last_number; ++number) {
    constexpr int flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    check(rdma_post_send(id.get(), nullptr, &number, sizeof number, nullptr, flags) == 0, "rdma_post_send");
    ibv_wc completion{};
    check(rdma_get_send_comp(id.get(), &completion) == 1, "rdma_get_send_comp");
    if (completion.status != IBV_WC_SUCCESS) {
      throw std::runtime_error(ibv_wc_status_str(completion.status));
    }
  }
}

int run_client(const char* host) {
  constexpr int most_attempts = 20;
  for (int number = 1, attempt = 0; attempt < most_attempts; ++attempt) {
    try {
      send_from(number, host);
      return 0;
    } catch (const std::exception& error) {
      std::printf("client: %s\n", error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
  return 1;
}

// A client whose link is down cannot say goodbye. So a connection lasts until the next one is asked for.
void receive_from(int& expected, rdma_cm_id* listener) {
  int number = 0;
  Region region(nullptr, rdma_dereg_mr);  // It outlasts the queue pair, which may still have a receive in it.
  rdma_cm_id* request = nullptr;
  check(rdma_get_request(listener, &request) == 0, "rdma_get_request");
  const Endpoint id(request, rdma_destroy_ep);
  region.reset(rdma_reg_msgs(request, &number, sizeof number));
  check(region != nullptr, "rdma_reg_msgs");
  check(rdma_post_recv(request, nullptr, &number, sizeof number, region.get()) == 0, "rdma_post_recv");
  check(rdma_accept(request, nullptr) == 0, "rdma_accept");
  pollfd next_request{.fd = listener->channel->fd, .events = POLLIN, .revents = 0};
  while (expected <= last_number) {
    const bool is_replaced = ::poll(&next_request, 1, 1) == 1;
    ibv_wc completion{};
    const bool has_completion = ibv_poll_cq(id->recv_cq, 1, &completion) == 1;
    if (has_completion ? completion.status != IBV_WC_SUCCESS : is_replaced) {
      return;
    }
    if (has_completion) {
      number == expected ? ++expected : std::printf("server: %d came twice\n", number);
      check(rdma_post_recv(request, nullptr, &number, sizeof number, region.get()) == 0, "rdma_post_recv");
    }
  }
}

int run_server() {
  const Endpoint listener = make_endpoint(nullptr);
  check(rdma_listen(listener.get(), 1) == 0, "rdma_listen");
  for (int expected = 1; expected <= last_number;) {
    receive_from(expected, listener.get());
  }
  std::printf("server: all %d have come\n", last_number);
  return 0;
}

}  // namespace

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  return count > 1 ? run_client(arguments[1]) : run_server();
} catch (const std::exception& error) {
  std::fprintf(stderr, "resend: %s\n", error.what());
  return 1;
}
