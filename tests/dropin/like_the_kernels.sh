#!/usr/bin/env bash
# In the guest: a roce and an iwarp device look as the kernel's rxe0 and siw0 do, in sysfs and to the verbs.
set -euo pipefail

# What two devices of one kind on one interface must agree on.
describe() {
  cd "/sys/class/infiniband/$1"
  grep . node_type uevent ports/1/{state,phys_state,link_layer,lid,lid_mask_count,sm_lid,sm_sl,gid_attrs/ndevs/0}
  grep -rs . ports/1/pkeys || true
  basename "$(realpath subsystem)"
  ibv_devinfo -v -d "$1" | grep -E '^\s*(transport|phys_port_cnt|state|sm_lid|port_lid|port_lmc|link_layer|pkey_tbl_len|phys_state|local_ca_ack_delay):'
  ibv_devinfo -v -d "$1" | grep -c 'ATOMIC_NONE\|max_ah:\s*0$\|max_sge_rd:\s*1$' || true
  # Each port has a link-local GID of its own, and rxe has no RoCE v1.
  ibv_devinfo -v -d "$1" | awk '/GID.*RoCE v2/ && !/fe80/ {print $(NF - 2)}'
  cat ports/1/gid_attrs/types/9 2>&1 || true
}

# Without a driver's own files, the statistics of the kernel's connection manager, and the far end of the GID table.
names() {
  cd "/sys/class/infiniband/$1"
  find . | grep -vE '/(power|parent|hw_counters|cm_[a-z_]+)(/|$)|/[0-9]{2,}$' | sort
}
export -f describe names

compare() {
  local run=(verbena run --device "$2,name=$1,interface=$(cat "/sys/class/infiniband/$1/ports/1/gid_attrs/ndevs/0")")
  local kernels ours
  kernels=$(describe "$1")
  ours=$("${run[@]}" bash -ec "describe $1")
  diff <(echo "$kernels") <(echo "$ours")
  kernels=$(names "$1")
  ours=$("${run[@]}" bash -ec "names $1")
  diff /dev/null <(comm -23 <(echo "$kernels") <(echo "$ours"))
  [[ $("${run[@]}" ls /sys/class/infiniband /dev/infiniband | xargs) == "/dev/infiniband: rdma_cm uverbs0 /sys/class/infiniband: $1" ]]
}

compare rxe0 roce
compare siw0 iwarp
