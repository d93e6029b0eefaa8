# What rdma-core exports and the device does not offer. Programs and vendors' libraries bind these as they load, so
# unsupported.cpp defines each, to fail in its way.

set(returns_status
    ibv_query_ece ibv_set_ece ibv_resolve_eth_l2_from_gid ibv_dealloc_dmah _ibv_query_comp_cntr_caps
    ibv_destroy_comp_cntr ibv_inc_comp_cntr ibv_inc_err_comp_cntr ibv_qp_attach_comp_cntr ibv_read_comp_cntr
    ibv_read_err_comp_cntr ibv_set_comp_cntr ibv_set_err_comp_cntr
    # For vendors' drivers, of releases 34 to 65.
    __ioctl_final_num_attrs execute_ioctl ibv_cmd_advise_mr ibv_cmd_alloc_dm ibv_cmd_alloc_mw ibv_cmd_alloc_pd
    ibv_cmd_attach_mcast ibv_cmd_close_xrcd ibv_cmd_create_ah ibv_cmd_create_counters ibv_cmd_create_cq
    ibv_cmd_create_cq_ex ibv_cmd_create_flow ibv_cmd_create_flow_action_esp ibv_cmd_create_qp ibv_cmd_create_qp_ex
    ibv_cmd_create_qp_ex2 ibv_cmd_create_rwq_ind_table ibv_cmd_create_srq ibv_cmd_create_srq_ex ibv_cmd_create_wq
    ibv_cmd_dealloc_mw ibv_cmd_dealloc_pd ibv_cmd_dereg_mr ibv_cmd_destroy_ah ibv_cmd_destroy_counters
    ibv_cmd_destroy_cq ibv_cmd_destroy_flow ibv_cmd_destroy_flow_action ibv_cmd_destroy_qp
    ibv_cmd_destroy_rwq_ind_table ibv_cmd_destroy_srq ibv_cmd_destroy_wq ibv_cmd_detach_mcast ibv_cmd_free_dm
    ibv_cmd_get_context ibv_cmd_modify_cq ibv_cmd_modify_flow_action_esp ibv_cmd_modify_qp ibv_cmd_modify_qp_ex
    ibv_cmd_modify_srq ibv_cmd_modify_wq ibv_cmd_open_qp ibv_cmd_open_xrcd ibv_cmd_poll_cq ibv_cmd_post_recv
    ibv_cmd_post_send ibv_cmd_post_srq_recv ibv_cmd_query_context ibv_cmd_query_device_any ibv_cmd_query_mr
    ibv_cmd_query_port ibv_cmd_query_qp ibv_cmd_query_srq ibv_cmd_read_counters ibv_cmd_reg_dm_mr
    ibv_cmd_reg_dmabuf_mr ibv_cmd_reg_mr ibv_cmd_req_notify_cq ibv_cmd_rereg_mr ibv_cmd_resize_cq
    ibv_cmd_alloc_dmah ibv_cmd_create_comp_cntr ibv_cmd_create_cq_ex2 ibv_cmd_destroy_comp_cntr
    ibv_cmd_export_dmabuf_fd ibv_cmd_free_dmah ibv_cmd_inc_comp_cntr ibv_cmd_inc_err_comp_cntr
    ibv_cmd_qp_attach_comp_cntr ibv_cmd_query_comp_cntr_caps ibv_cmd_query_port_speed ibv_cmd_read_comp_cntr
    ibv_cmd_read_err_comp_cntr ibv_cmd_reg_mr_ex ibv_cmd_set_comp_cntr ibv_cmd_set_err_comp_cntr)
set(returns_null
    ibv_import_device ibv_import_mr ibv_import_pd ibv_import_dm ibv_reg_dmabuf_mr ibv_alloc_dmah
    ibv_create_comp_cntr _verbs_init_and_alloc_context verbs_open_device ibv_dmabuf_heap_alloc
    ibv_dmabuf_heap_cc_shared_init)
set(returns_minus_one
    ibv_read_sysfs_file ibv_read_ibdev_sysfs_file ibv_export_buf_dmabuf_fd ibv_dm_export_dmabuf_fd)
set(returns_nothing
    ibv_unimport_mr ibv_unimport_pd ibv_unimport_dm ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern
    ibv_copy_qp_attr_from_kern ibv_copy_ah_attr_from_kern __verbs_log verbs_init_cq verbs_set_ops
    verbs_uninit_context ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free)
# Each release has a name of its own for this one, and for the node of the private names. Later ones are a guess.
foreach(release RANGE 34 99)
  list(APPEND returns_nothing verbs_register_driver_${release})
  string(APPEND private_nodes "IBVERBS_PRIVATE_${release} {};\n")
endforeach()

foreach(kind status null minus_one nothing)
  foreach(name IN LISTS returns_${kind})
    string(TOUPPER ${kind} macro)
    string(APPEND definitions "VERBENA_RETURNS_${macro}(${name})  // NOLINT(readability-identifier-naming)\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT unsupported.inc CONTENT "${definitions}")
configure_file(libibverbs.map libibverbs.map @ONLY)
