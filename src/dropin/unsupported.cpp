// The calls that the device does not offer, which Unsupported.cmake lists.

#include <cerrno>

#define VERBENA_RETURNS(Type, name, value) \
  Type name() {                            \
    errno = EOPNOTSUPP;                    \
    return value;                          \
  }
#define VERBENA_RETURNS_STATUS(name) VERBENA_RETURNS(int, name, EOPNOTSUPP)
#define VERBENA_RETURNS_NULL(name) VERBENA_RETURNS(void*, name, nullptr)
#define VERBENA_RETURNS_MINUS_ONE(name) VERBENA_RETURNS(int, name, -1)
#define VERBENA_RETURNS_NOTHING(name) \
  void name() {}

extern "C" {

#include "unsupported.inc"

bool verbs_allow_disassociate_destroy = false;

}  // extern "C"
