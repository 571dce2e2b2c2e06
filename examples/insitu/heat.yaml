# What heat.c and heat.f90 send. They give ny and nx, and cut the plate into bands of rows.
version: 1
parameters:
  first: ny * rank // ranks
  rows: ny * (rank + 1) // ranks - first
arrays:
  temperature:
    dims: [y, x]
    order: C  # x varies fastest, so in Fortran this is cells(x, y)
    dtype: float64
    shape: [ny, nx]
    offset: [first, 0]
    size: [rows, nx]
    ghost: 1
    attrs: {units: degC}
    when: step % 2 == 0
coords:
  y: {start: 0, spacing: 1}
  x: {start: 0, spacing: 1}
