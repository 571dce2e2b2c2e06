PYTHON ?= python
MPICC ?= mpicc
FC = gfortran
CFLAGS ?= -O2
FFLAGS ?= -O2

include $(shell $(PYTHON) -c 'import nc2zarr.insitu as m; print(*m.__path__)')/shim/nc2zarr.mk

all: heat_c heat_fortran

heat_c: heat.c nc2zarr.o
	$(MPICC) $(CFLAGS) $(NC2ZARR_CFLAGS) $^ $(NC2ZARR_LIBS) -o $@

heat_fortran: heat.f90 nc2zarr_fortran.o nc2zarr.o
	$(FC) $(FFLAGS) $^ $(NC2ZARR_LIBS) -o $@
