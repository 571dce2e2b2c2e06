/* Publish the arrays of a C or C++ simulation to Dask and Zarr.
 *
 * A call that fails prints the reason on stderr, and returns NULL or -1. One thread at a time may
 * use a bridge.
 */
#ifndef NC2ZARR_H
#define NC2ZARR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nc2zarr_bridge nc2zarr_bridge;

/* Join a run, and wait for the other ranks and for a consumer. `description` is a YAML file, and
 * `scheduler` a Dask scheduler's file or address. `parameters` gives the numbers that the
 * description names, as in "nx=64, dt=0.5", or is NULL. */
nc2zarr_bridge *nc2zarr_open(const char *description, const char *scheduler, int rank, int ranks,
                             const char *parameters);

/* Hand over a block, which may be reused at once. `dtype` is a NumPy name such as "float64", and
 * `shape` has the block's `ndim` lengths, ghost cells included, in the order of its `dims`. */
int nc2zarr_publish(nc2zarr_bridge *bridge, const char *name, const void *block, const char *dtype,
                    int ndim, const int64_t *shape, int64_t step);

/* Wait until the worker has every block, and free the bridge. */
int nc2zarr_close(nc2zarr_bridge *bridge);

#ifdef __cplusplus
}
#endif

#endif
