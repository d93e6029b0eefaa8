// Accesses that are for AddressSanitizer and valgrind to find.

#include "end.hpp"

namespace mistakes {
namespace {

void peek_at_receive(End& end) {
  end.receive(end.own_part(0, 64));
  end.let_peer_send();
  end.wait_around([&] { std::printf("%d\n", end.memory[9]); });
}

void peek_at_read(End& end) {
  auto* const block = static_cast<char*>(std::malloc(64));
  ibv_mr* const region = end.add_region(block, 64);
  end.post(IBV_WR_RDMA_READ, part(region, 0, 64));
  end.wait_around([&] { std::printf("%d\n", block[9]); });
  ibv_dereg_mr(region);
  std::free(block);
}

// The peer writes only the first half.
void use_what_peer_wrote(End& end) {
  auto* const block = static_cast<char*>(std::malloc(128));
  ibv_mr* const region = end.add_region(block, 128);
  end.swap(part(region, 0, 64));
  end.meet();
  std::printf("%d\n", block[end.is_wrong ? 64 : 63]);
  ibv_dereg_mr(region);
  std::free(block);
}

template <std::uint32_t size>
void receive_into_freed(End& end) {
  void* const block = std::malloc(size);
  ibv_mr* const region = end.add_region(block, size);
  end.receive(part(region, 0, size));
  if (end.is_wrong) {
    std::free(block);
  }
  end.let_peer_send();
  end.wait();
  ibv_dereg_mr(region);
  if (!end.is_wrong) {
    std::free(block);
  }
}

template <std::uint32_t size>
void send_block(End& end) {
  ibv_mr* const region = end.add_region(map_pages(size), size);
  end.meet();
  end.post(IBV_WR_SEND, part(region, 0, size));
  end.wait();
  end.meet();
  ibv_dereg_mr(region);
}

const Cases cases{
    {"peek_at_receive", peek_at_receive, send_messages<1>},
    {"peek_at_read", peek_at_read},
    {"use_what_peer_wrote", use_what_peer_wrote, write_where_told},
    {"freed_16", receive_into_freed<16>, send_block<16>},
    {"freed_1000", receive_into_freed<1000>, send_block<1000>},
    {"freed_16384", receive_into_freed<16384>, send_block<16384>},
};

}  // namespace
}  // namespace mistakes
