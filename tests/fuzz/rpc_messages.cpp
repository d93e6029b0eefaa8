#include <algorithm>

#include "fuzz/fuzz.hpp"
#include "rpc/wire.hpp"

// A request or an answer. Whatever is accepted has one encoding.

namespace verbena::fuzz {

std::vector<std::vector<std::byte>> seeds() {
  const std::vector<std::byte> body(5, std::byte{'x'});
  std::vector<std::vector<std::byte>> all;
  for (const rpc::Kind kind : {rpc::Kind::request, rpc::Kind::reply, rpc::Kind::failure,
                               rpc::Kind::unknown_method, rpc::Kind::request_with_loan}) {
    const rpc::Loan loan{.buffer = {.address = 4096, .key = 5, .length = 100}, .access = Access::remote_read};
    rpc::Header{.kind = kind, .method = 7, .id = 65'537, .loan = loan}.encode(body, all.emplace_back());
  }
  return all;
}

void try_input(std::span<const std::byte> input) {
  if (const std::optional<rpc::Header> header = rpc::Header::decode(input)) {
    require(header->kind <= rpc::Kind::request_with_loan);
    require(header->size() <= input.size());
    std::vector<std::byte> again;
    header->encode(input.subspan(header->size()), again);
    require(std::ranges::equal(again, input));
  }
}

}  // namespace verbena::fuzz
