// Regions and memory that go too soon, stay too long, or are too large.

#include <sys/resource.h>

#include "end.hpp"

namespace mistakes {
namespace {

void early_deregistration(End& end) {
  ibv_mr* const region = end.add_region(end.memory, page);
  end.post(IBV_WR_RDMA_WRITE, part(region, 0, 64));
  end.wait_around([&] { ibv_dereg_mr(region); });
}

// A receive may lose its region if no message comes for it.
void deregistered_receive(End& end) {
  ibv_mr* const region = end.add_region(end.memory, page);
  if (!end.is_wrong) {
    end.receive(end.own_part(0, 64));
  }
  end.receive(part(region, 64, 64));
  ibv_dereg_mr(region);
  end.let_peer_send();
  end.wait();
}

void early_free(End& end) {
  void* const block = std::calloc(1, 200);
  ibv_mr* const region = end.add_region(block, 200);
  end.post(IBV_WR_RDMA_WRITE, part(region, 0, 200));
  end.wait_around([&] { std::free(block); });
  ibv_dereg_mr(region);
}

void early_unmapping(End& end) {
  ibv_mr* const region = end.add_region(map_pages(page), page);
  end.post(IBV_WR_RDMA_READ, part(region, 0, 64));
  end.wait_around([&] { ::munmap(region->addr, page); });
  ibv_dereg_mr(region);
}

void early_remapping(End& end) {
  ibv_mr* const region = end.add_region(map_pages(page), page);
  end.post(IBV_WR_RDMA_WRITE, part(region, 0, 64));
  end.wait_around([&] { map_pages(page, region->addr); });
  ibv_dereg_mr(region);
}

void stale_cache(End& end) {
  ibv_mr* const cached = end.add_region(map_pages(page), page);
  ibv_mr* const fresh = end.add_region(map_pages(page, cached->addr), page);
  end.post(IBV_WR_RDMA_WRITE, part(end.is_wrong ? cached : fresh, 0, 64));
  end.wait();
  ibv_dereg_mr(cached);
  ibv_dereg_mr(fresh);
}

void stale_remote_key(End& end) {
  ibv_mr* const cached = end.add_region(map_pages(page), page);
  ibv_mr* const fresh = end.add_region(map_pages(page, cached->addr), page);
  end.swap(part(end.is_wrong ? cached : fresh, 0, 64));
  end.meet();
  ibv_dereg_mr(cached);
  ibv_dereg_mr(fresh);
}

void leaked_region(End& end) {
  ibv_pd* const domain = need(ibv_alloc_pd(end.context));
  ibv_mr* const region = need(ibv_reg_mr(domain, end.memory, page, 0));
  if (!end.is_wrong) {
    ibv_dereg_mr(region);
    ibv_dealloc_pd(domain);
  }
}

void much_memory(End& end) {
  const rlimit limit{.rlim_cur = 8 * page, .rlim_max = 8 * page};
  need(::setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  const std::size_t size = (end.is_wrong ? 8 : 7) * page;
  ibv_dereg_mr(end.add_region(map_pages(size), size));
}

const Cases cases{
    {"early_deregistration", early_deregistration},
    {"deregistered_receive", deregistered_receive, send_messages<1>},
    {"early_free", early_free},
    {"early_unmapping", early_unmapping},
    {"early_remapping", early_remapping},
    {"stale_cache", stale_cache},
    {"stale_remote_key", stale_remote_key, write_where_told},
    {"leaked_region", leaked_region},
    {"much_memory", much_memory},
};

}  // namespace
}  // namespace mistakes
