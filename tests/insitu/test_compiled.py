"""The shim, called from real C and Fortran programs."""

import sys

import numpy as np
from numpy.testing import assert_array_equal
from support.simulation import output_of, run_program

from nc2zarr.insitu import Adapter

DESCRIPTION = """
arrays:
  own: {dims: [i, j], dtype: int32, shape: [n, n], ghost: [[1, 0], [0, 1]]}
  other: {dims: [j, i], dtype: float32, shape: [n, n], order: %s}
  time: {dims: [], dtype: float64, shape: []}
"""
C = r"""
#include <stdio.h>
#include "nc2zarr.h"
int main(int count, char **words) {
    int32_t own[4][4];
    float other[3][3];
    double time = 2.5;
    for (int i = -1; i < 3; i++) for (int j = 0; j < 4; j++) own[i + 1][j] = 10 * i + j;
    for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) other[i][j] = 10 * i + j;
    printf("%d ", nc2zarr_open("absent.yaml", words[1], 0, 1, NULL) == NULL);
    printf("%d ", nc2zarr_open("test.yaml", words[1], 0, 1, "n=three") == NULL);
    nc2zarr_bridge *bridge = nc2zarr_open("test.yaml", words[1], 0, 1, "n=3");
    printf("%d ", nc2zarr_publish(bridge, "own", own, "float32", 2, (int64_t[]){4, 4}, 7));
    printf("%d ", nc2zarr_publish(bridge, "own", own, "int32", 2, (int64_t[]){2, 8}, 7));
    printf("%d ", nc2zarr_publish(bridge, "own", NULL, "int32", 2, (int64_t[]){4, 4}, 7));
    printf("%d ", nc2zarr_publish(NULL, "own", own, "int32", 2, (int64_t[]){4, 4}, 7));
    return nc2zarr_publish(bridge, "own", own, "int32", 2, (int64_t[]){4, 4}, 7)
        || nc2zarr_publish(bridge, "other", other, "float32", 2, (int64_t[]){3, 3}, 7)
        || nc2zarr_publish(bridge, "time", &time, "float64", 0, NULL, 7)
        || nc2zarr_close(bridge);
}
"""
FORTRAN = """
use nc2zarr
type(nc2zarr_bridge) :: bridge
integer :: own(-1:2, 0:3), i, j, status
real :: other(0:5, 0:2)
character(200) :: scheduler
call get_command_argument(1, scheduler)
forall (i = -1:2, j = 0:3) own(i, j) = 10 * i + j
forall (i = 0:5, j = 0:2) other(i, j) = 5 * i + j
call nc2zarr_open(bridge, "test.yaml", scheduler, 0, 1, "n=3")
call nc2zarr_publish(bridge, "own", real(own), 7, status)
print *, status
call nc2zarr_publish(bridge, "own", own, 7)
call nc2zarr_publish(bridge, "other", other(::2, :), 7)
call nc2zarr_publish(bridge, "time", 2.5d0, 7)
call nc2zarr_close(bridge)
call nc2zarr_publish(bridge, "time", 2.5d0, 8)
print *, "not stopped"
end
"""


def run(client, built, source, text, other_order, compile_with):
    """Build and run a program, check the arrays that it sends, and return how it ended."""
    (built / source).write_text(text)
    (built / "test.yaml").write_text(DESCRIPTION % other_order)
    rule = f"--eval=test: ; {compile_with} $(NC2ZARR_CFLAGS) {source} nc2zarr.o $(NC2ZARR_LIBS)"
    output_of(run_program("make", f"PYTHON={sys.executable}", rule, "test", cwd=built))
    program = run_program("./a.out", client.scheduler.address, cwd=built)
    with Adapter(client, ["own", "other", "time"]) as adapter:
        expected = 10 * np.arange(3)[:, None] + np.arange(3)
        assert_array_equal(adapter["own"][7], expected)
        assert_array_equal(adapter["other"][7], expected.T)
        assert adapter["time"][7].compute() == 2.5
        return program.result()


def test_c_sends_either_order_and_is_told_what_is_wrong(client, built):
    done = run(client, built, "test.c", C, "F", "$(CC)")
    assert (done.returncode, done.stdout.split()) == (0, ["1", "1", "-1", "-1", "-1", "-1"])
    faults = ["absent.yaml", "'three'", "is float32", "it is 2 x 8", "null pointer", "not open"]
    for fault, line in zip(faults, done.stderr.splitlines(), strict=True):
        assert fault in line


def test_fortran_sends_either_order_and_stops_on_an_unchecked_failure(client, built):
    done = run(client, built, "test.f90", FORTRAN, "C", "$(FC) nc2zarr_fortran.o")
    assert (done.returncode, done.stdout.split()) == (1, ["-1"])
    assert "'own' is described as int32, but the block is float32" in done.stderr
