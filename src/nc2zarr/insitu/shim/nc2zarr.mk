# Include this from a Makefile. Compile with $(NC2ZARR_CFLAGS), and link nc2zarr.o and
# $(NC2ZARR_LIBS). A Fortran code also links nc2zarr_fortran.o.
PYTHON ?= python
NC2ZARR_SHIM := $(dir $(lastword $(MAKEFILE_LIST)))
nc2zarr_ask = $(shell $(PYTHON) -c 'import sys; from sysconfig import get_config_var as v; print($(1))')

NC2ZARR_CFLAGS := -I$(NC2ZARR_SHIM)
NC2ZARR_LIBDIR := $(call nc2zarr_ask,v("LIBDIR"))
NC2ZARR_LIBS := -L$(NC2ZARR_LIBDIR) -L$(call nc2zarr_ask,v("LIBPL")) -Wl,-rpath,$(NC2ZARR_LIBDIR) \
	$(call nc2zarr_ask,"-lpython" + v("LDVERSION") + " " + v("LINKFORSHARED")) \
	$(call nc2zarr_ask,v("LIBS") + " " + v("SYSLIBS"))

nc2zarr_goal := $(.DEFAULT_GOAL)

nc2zarr.o: $(NC2ZARR_SHIM)nc2zarr.c $(NC2ZARR_SHIM)nc2zarr.h
	$(CC) $(CFLAGS) -isystem $(call nc2zarr_ask,v("INCLUDEPY")) \
		-DNC2ZARR_PYTHON='"$(call nc2zarr_ask,sys.executable)"' -c $< -o $@

nc2zarr_fortran.o: $(NC2ZARR_SHIM)nc2zarr.f90
	$(FC) $(FFLAGS) -c $< -o $@

.DEFAULT_GOAL := $(nc2zarr_goal)
