/* heat.py in C:  mpiexec -n 4 ./heat_c heat.yaml scheduler.json */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "nc2zarr.h"

enum { NY = 45, NX = 63, STEPS = 20 };
typedef double row[NX + 2];

static void advance(row *u, row *next, int rows, int rank, int ranks) {
    int before = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int after = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    MPI_Sendrecv(u[1], NX + 2, MPI_DOUBLE, before, 0, u[rows + 1], NX + 2, MPI_DOUBLE, after, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(u[rows], NX + 2, MPI_DOUBLE, after, 0, u[0], NX + 2, MPI_DOUBLE, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int y = 1; y <= rows; y++)
        for (int x = 1; x <= NX; x++) {
            double around = u[y - 1][x] + u[y + 1][x] + u[y][x - 1] + u[y][x + 1];
            next[y][x] = u[y][x] + 0.125 * (around - 4 * u[y][x]);
        }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: %s DESCRIPTION SCHEDULER\n", argv[0]);
        return 2;
    }
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int first = NY * rank / ranks, rows = NY * (rank + 1) / ranks - first;
    row *cells[] = {calloc(rows + 2, sizeof(row)), calloc(rows + 2, sizeof(row))};
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < NX; x++) cells[0][y + 1][x + 1] = ((first + y) * 7 + x * x) % 31 * 3;

    char parameters[64];
    snprintf(parameters, sizeof parameters, "ny=%d, nx=%d", NY, NX);
    nc2zarr_bridge *bridge = nc2zarr_open(argv[1], argv[2], rank, ranks, parameters);
    if (!bridge) MPI_Abort(MPI_COMM_WORLD, 1);
    int64_t shape[] = {rows + 2, NX + 2};
    for (int step = 0; step < STEPS; step++) {
        if (nc2zarr_publish(bridge, "temperature", cells[step % 2], "float64", 2, shape, step))
            MPI_Abort(MPI_COMM_WORLD, 1);
        advance(cells[step % 2], cells[1 - step % 2], rows, rank, ranks);
    }
    if (nc2zarr_close(bridge)) MPI_Abort(MPI_COMM_WORLD, 1);

    free(cells[0]);
    free(cells[1]);
    return MPI_Finalize();
}
