#!/usr/bin/env bash
# Each directory includes only the layers beneath it, and public headers include no third party's.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# A file takes the first rule that matches its path. The rest of the line matches what it may include, of the
# project's and of third parties'. The standard library and the system are open to all.
public='verbena/(base|detail|verbs|cm)/'
api='verbena/(base|verbs|cm|endpoints|messages|rpc|sockets)/|verbena/[^/]+$'
queue_set='verbs/queue_set.hpp'
seam='provider/[^/]+$'
entry_points='provider/hardware/hardware.hpp|provider/software/software.hpp'
soft=provider/software
below="fmt/|base/|$public|$seam|$soft/(tuning|seams|device_core).hpp"
links='memory|queues|queue_pair|shm|iwarp'
rdma_core='infiniband/|rdma/'
within_cli="($(find "$source_dir/cli" -mindepth 1 -type d -printf '%P/|')cli/)?[^/]+$"
cat >rules <<EOF
include/verbena/base/            verbena/base/
include/verbena/(detail|verbs)/  verbena/(base|detail|verbs)/
include/verbena/cm/              $public
include/verbena/endpoints/       $public|verbena/endpoints/
include/verbena/messages/        $public|verbena/(endpoints|messages)/
include/verbena/rpc/             $public|verbena/(endpoints|messages|rpc)/
include/verbena/sockets/         $public|verbena/(endpoints|sockets)/
include/verbena/asio(/|.hpp)     verbena/|asio|boost/asio
include/verbena/verbena.hpp      $public|verbena/(endpoints|messages|rpc|sockets)/
src/base/                        fmt/|base/|verbena/base/
src/provider/hardware/           fmt/|base/|$public|$seam|provider/hardware/|$rdma_core
src/$soft/memory/     $below|$soft/memory/|valgrind/
src/$soft/queues/     $below|$soft/(memory|queues)/
src/$soft/queue_pair/ $below|$soft/(memory|queues|queue_pair)/
src/$soft/shm/        $below|$soft/(memory|queues|queue_pair|shm)/
src/$soft/iwarp/      $below|$soft/(memory|queues|queue_pair|iwarp)/|isa-l
src/$soft/session/    $below|$soft/($links|session)/
src/$soft/datagram/   $below|$soft/($links|session|datagram)/
src/$soft/connect/    $below|$soft/($links|session|datagram|connect)/
src/$soft/(tuning|seams|device_core).hpp $below
src/$soft/device.     $below|$soft/($links|session|datagram|connect)/|$soft/device.hpp
src/$soft/instruments/ $below|settings/|supervision/|$soft/($links|session|datagram|connect|instruments)/|$soft/device.hpp
src/$soft/software.   $below|$soft/
src/supervision/                 base/|verbena/verbs/work_completion.hpp|supervision/
src/settings/                    fmt/|base/|verbena/base/|verbena/verbs/work_completion.hpp|settings/
src/$seam                        fmt/|base/|$public|$seam
src/verbs/                       fmt/|base/|verbena/(base|detail|verbs)/|$seam|$entry_points|verbs/
src/cm/                          fmt/|base/|$public|$seam|$entry_points|verbs/|cm/
src/service/                     fmt/|base/|$public|$queue_set|service/
src/endpoints/                   fmt/|base/|$public|$queue_set|verbena/endpoints/|service/|endpoints/
src/messages/                    fmt/|base/|$public|verbs/memory_flaw.hpp|verbena/(endpoints|messages)/|service/|endpoints/|messages/
src/rpc/                         fmt/|base/|$public|verbena/(endpoints|messages|rpc)/|endpoints/|messages/|rpc/
src/sockets/                     fmt/|base/|$public|$queue_set|verbs/write_ahead.hpp|verbena/(endpoints|sockets)/|service/|sockets/
src/dropin/                      $below|settings/|$soft/|verbena/sockets/|sockets/(librdmacm|options).hpp|dropin/|unsupported.inc|$rdma_core|isa-l
cli/                             $api|settings/|supervision/|elfutils/|fmt/|CLI/|nlohmann/|isa-l|$within_cli
examples/(reused_buffer|resend).cpp $rdma_core
examples/                        $api|asio|[^/]+$
EOF

# violations TREE: prints each include that breaks the rules.
violations() (
  cd "$1"
  grep -rE --include='*.[ch]pp' '^ *# *include' include src cli examples | awk -F '[:<>"]' '
    NR == FNR {split($0, rule, / +/); where[++rules] = "^" rule[1]; allowed[rules] = "^(" rule[2] ")"; next}
    /</ && $3 ~ /^((sys|linux|asm|net|netinet|arpa)\/)?[a-z_0-9]+(\.h)?$/ {next}
    {
      for (r = 1; r <= rules && $1 !~ where[r]; r++);
      if (r > rules) print $1 " is in no layer"
      else if ($3 !~ allowed[r] || $3 ~ /\.\./) print $1 " includes " $3
    }' "$scratch/rules" -
)

# First, that the check can fail.
mkdir -p planted/{include/verbena/base,src/{base,sockets,new,$soft/queues},cli,examples}
echo '#include <fmt/format.h>' >planted/include/verbena/base/a.hpp
echo '#include "verbena/verbs/device.hpp"' >planted/src/base/a.cpp
echo '#include "provider/device.hpp"' >planted/src/sockets/a.cpp
echo '#include "base/../provider/device.hpp"' >planted/src/sockets/b.cpp
echo '#include "base/errors.hpp"' >planted/src/new/a.cpp
echo '#include <base/errors.hpp>' >planted/cli/a.cpp
echo '#include "provider/software/queue_pair/driver.hpp"' >planted/src/$soft/queues/a.cpp
[[ $(violations planted | wc -l) == 7 ]] || fail "the check misses planted faults; it found: $(violations planted)"

found=$(violations "$source_dir")
[[ -z $found ]] || fail "these break the layers in docs/contributors/architecture.md:"$'\n'"$found"
