"""Incremental principal components, one batch of samples at a time."""

import dask
import numpy as np


def incremental_pca(batches, keep=3):
    """Return the leading singular values and components. A batch is a Dask array of rows.

    Between batches only the components and the mean are kept, so memory does not grow.
    """
    seen, mean, scatter = 0, 0.0, 0.0
    for batch in batches:
        count, centre = len(batch), batch.mean(axis=0)
        centre, spread = dask.compute(centre, (batch - centre).T @ (batch - centre))
        shift, seen = centre - mean, seen + count
        between = np.outer(shift, shift) * count * (seen - count) / seen
        mean = mean + shift * count / seen
        variances, axes = np.linalg.eigh(scatter + spread + between)
        variances, axes = variances[::-1][:keep], axes[:, ::-1][:, :keep]
        scatter = axes * variances @ axes.T
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), range(keep)])
    return np.sqrt(variances), (axes * signs).T
