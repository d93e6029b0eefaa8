#include "support/support.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena::test {
namespace {

TEST(RemoteBuffer, TheWireFormIsBigEndianWithoutPadding) {
  const RemoteBuffer remote{
      .address = 0x0102'0304'0506'0708, .key = 0x090a'0b0c, .length = 0x0d0e'0f10'1112'1314};
  std::vector<std::byte> wire;
  for (unsigned value = 1; value <= 20; ++value) {
    wire.push_back(static_cast<std::byte>(value));
  }
  EXPECT_TRUE(same_bytes(remote.encode(), wire));
  wire.resize(56);  // As InfiniBand pads private data.
  EXPECT_EQ(RemoteBuffer::decode(wire), remote);
  EXPECT_ERROR(RemoteBuffer::decode(std::span(wire).first(19)), Errc::invalid_argument, "19");
}

TEST(RemoteBuffer, APartMustLieWithinTheWhole) {
  const RemoteBuffer whole{.address = 1000, .key = 7, .length = 100};
  EXPECT_EQ(whole.slice(40, 60), (RemoteBuffer{1040, 7, 60}));
  EXPECT_EQ(whole.slice(100, 0).length, 0U);
  EXPECT_THROW(static_cast<void>(whole.slice(40, 61)), std::out_of_range);
  EXPECT_THROW(static_cast<void>(whole.slice(101, 0)), std::out_of_range);
  EXPECT_THROW(static_cast<void>(whole.slice(2, ~std::uint64_t{0})), std::out_of_range);
}

TEST(Slice, APartMustLieWithinTheWhole) {
  const Slice whole = Slice::raw(1000, std::uint64_t{1} << 33U, 7);
  EXPECT_EQ(whole.slice(std::uint64_t{1} << 32U, 5).address(), 1000 + (std::uint64_t{1} << 32U));
  EXPECT_THROW(static_cast<void>(whole.slice(1, whole.size())), std::out_of_range);
  EXPECT_THROW(static_cast<void>(whole.slice(~std::uint64_t{0}, 2)), std::out_of_range);
}

}  // namespace
}  // namespace verbena::test
