/* Copies to, from and between devices: slots of the plugin's tables. */
#ifndef GRAFT_DEVICES_SIM_TRANSFER_H
#define GRAFT_DEVICES_SIM_TRANSFER_H

#include <graft/plugin.h>

graft_status sim_transfer_write(void *device, void *stream, const graft_span *dst, const void *src);
graft_status sim_transfer_read(void *device, void *stream, void *dst, const graft_span *src);
graft_status sim_transfer_copy(void *device, void *stream, const graft_span *dst,
                               const graft_span *src);
graft_status sim_transfer_peer_copy(void *device, void *stream, const graft_span *dst,
                                    void *src_device, const graft_span *src);

#endif
