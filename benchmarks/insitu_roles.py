"""The processes of benchmarks/insitu.py. Each imports only what it needs, since those of
deisa-dask run in another environment."""

import json
import os
import socket
import sys
import time

import numpy as np

ROW = 1000  # float32 values


def cluster():
    from distributed import Client, LocalCluster

    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **place) as local, Client(local) as client:
        print(client.scheduler.address, flush=True)
        sys.stdin.read()


def _to_bridge(where, comm, shape, steps):
    from nc2zarr.insitu import Bridge, Field

    whole, offset = (shape[0] * comm.size, ROW), (shape[0] * comm.rank, 0)
    bridge = Bridge(
        where, comm.rank, comm.size, {"u": Field(("y", "x"), whole, "f4", offset, shape)}
    )
    return lambda block, step: bridge.publish("u", block, step), bridge.close


def _to_netcdf(where, comm, shape, steps):
    import netCDF4

    file = netCDF4.Dataset(f"{where}/{comm.rank}.nc", "w")
    file.set_fill_off()
    rows = np.arange(shape[0]) + shape[0] * comm.rank
    for dim, values in {"step": np.arange(steps), "y": rows, "x": np.arange(ROW)}.items():
        file.createDimension(dim, len(values))
        file.createVariable(dim, "i8", [dim])[:] = values
    u = file.createVariable("u", "f4", ["step", "y", "x"])
    u.set_auto_maskandscale(False)
    return lambda block, step: u.__setitem__(step, block), file.close


def _to_deisa(where, comm, shape, steps):
    os.environ["DEISA_DASK_SCHEDULER_ADDRESS"] = where
    from deisa.dask import Bridge

    whole = (shape[0] * comm.size, ROW)
    array = {"global_shape": whole, "chunk_shape": shape, "chunk_position": (comm.rank, 0)}
    bridge = Bridge(comm, {"u": array})
    return lambda block, step: bridge.send("u", block, step), lambda: bridge.close(steps)


def rank(output, where, nbytes, steps, pause):
    """Alternate output with a pause, which stands for computing on cores of its own."""
    from mpi4py import MPI

    comm, steps = MPI.COMM_WORLD, int(steps)
    block = np.random.default_rng(comm.rank).random((int(nbytes) // 4 // ROW, ROW), "f4")
    block += 280
    outputs = {"bridge": _to_bridge, "netcdf": _to_netcdf, "deisa": _to_deisa}
    write, close = outputs[output](where, comm, block.shape, steps)
    comm.barrier()
    began, stalls = time.time(), []
    for step in range(steps + 1):
        block[0, 0] = step
        before = time.perf_counter()
        write(block, step) if step < steps else close()
        stalls.append(time.perf_counter() - before)
        if float(pause) and step < steps:
            time.sleep(float(pause))
    os.write(1, json.dumps({"began": began, "stalls": stalls}).encode() + b"\n")


def adapter(address, work):
    from distributed import Client

    from nc2zarr.insitu import Adapter

    with Client(address) as client, Adapter(client) as taker:
        maxima = [array.max().compute() if work == "max" else None for array in taker["u"]]
        print(json.dumps({"ended": time.time(), "steps": len(maxima)}))


def warm_deisa(address):
    import dask.array
    from distributed import Client

    with Client(address) as client:
        client.run(lambda: bool(__import__("deisa.dask")))
        dask.array.ones(8, chunks=1).max().compute()


def deisa(address):
    os.environ["DEISA_DASK_SCHEDULER_ADDRESS"] = address
    from deisa.dask import Deisa

    taker, ends = Deisa(), []

    @taker.register("u")
    def analyse(window):
        window[-1].max().compute()
        ends.append(time.time())

    taker.execute_callbacks()
    print(json.dumps({"ended": max(ends), "steps": len(ends)}))


def plain_socket(nbytes, steps):
    """Two processes, one buffer each, and one call for each block."""
    block = np.ones(int(nbytes), np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as server:
        if os.fork() == 0:
            block += 1
            with server.accept()[0] as link:
                link.sendall(b"!")
                for _ in range(int(steps)):
                    assert link.recv_into(block, 0, socket.MSG_WAITALL) == len(block)
                link.sendall(b"!")
            os._exit(0)
        with socket.create_connection(server.getsockname()) as link:
            link.recv(1)
            began = time.perf_counter()
            for _ in range(int(steps)):
                link.sendall(block)
            link.recv(1)
            print(json.dumps({"seconds": time.perf_counter() - began}))
    os.wait()


if __name__ == "__main__":
    roles = {
        role.__name__: role for role in (cluster, rank, adapter, warm_deisa, deisa, plain_socket)
    }
    roles[sys.argv[1]](*sys.argv[2:])
